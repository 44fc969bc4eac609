//! How an image or a video stands in a prompt, and what the vision tower is shown of it.

use crate::types::{Digest, Image, Size};

/// Which of a family's ways of preprocessing an image gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// The checkpoint's own, for a picture.
    Picture,
    /// As a picture, but in one tile where the family would cut it into many.
    OneTile,
    /// The checkpoint's own, for a frame of a video.
    Video,
}

/// One input of the vision tower, and so one entry of the visual-token cache.
pub struct View {
    /// More than one where the tower takes consecutive frames together.
    pub frames: Vec<Image>,
    pub treatment: Treatment,
    /// What the frames are resized to.
    pub size: Size,
    /// The columns and rows of visual tokens that result.
    pub grid: Size,
    /// Set if it shares its rows and columns of positions with the view before it, and comes so many
    /// positions later in time.
    pub time_step: Option<u32>,
}

impl View {
    pub fn new(frames: &[Image], treatment: Treatment, size: Size, grid: Size) -> Self {
        Self {
            frames: frames.to_vec(),
            treatment,
            size,
            grid,
            time_step: None,
        }
    }

    pub fn tokens(&self) -> usize {
        self.grid.0 * self.grid.1
    }

    pub fn key(&self) -> Digest {
        let start = Digest::of(format!("{:?} at {:?}", self.treatment, self.size));
        self.frames
            .iter()
            .fold(start, |digest, frame| digest.and(frame.digest().0))
    }
}

/// What stands for an image or a video in a prompt.
pub struct Layout {
    /// Replaces the chat template's placeholder. It holds a token for each of the views' tokens.
    pub text: String,
    pub views: Vec<View>,
}

/// How a family marks images and videos in a prompt.
pub struct Markers {
    /// What the chat template writes for an image.
    pub image: String,
    /// What it may write for a video, the longest first.
    pub video: Vec<String>,
    /// The tokens whose embeddings visual tokens replace.
    pub visual_ids: Vec<u32>,
}

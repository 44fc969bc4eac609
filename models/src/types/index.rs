//! What the index of a video, a sound or a picture holds, and what a search of it finds.

use serde::{Deserialize, Serialize};

/// Where in a medium something was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Picture,
    Speech,
    Subtitle,
}

impl Channel {
    pub const ALL: [Self; 3] = [Self::Picture, Self::Speech, Self::Subtitle];

    pub fn name(self) -> &'static str {
        match self {
            Self::Picture => "picture",
            Self::Speech => "speech",
            Self::Subtitle => "subtitle",
        }
    }
}

/// A kept frame with the stretch that it stands for, or a passage. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub source: Channel,
    /// Which of the subtitle tracks has it, from 0.
    pub track: usize,
    pub start: f64,
    pub end: f64,
    /// Of the frame, or the middle of the passage.
    pub time: f64,
    /// Whether the picture changes abruptly at `start`.
    pub cut: bool,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Match {
    /// The position among the indexes that were searched.
    pub index: usize,
    #[serde(flatten)]
    pub entry: Entry,
    /// In standard deviations above what an unrelated query scores.
    pub score: f32,
}

/// What making an index took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndexWork {
    pub frames_computed: usize,
    pub frames_cached: usize,
    /// Where there is sound: how many words are said, and whether they were known already.
    pub speech: Option<(usize, bool)>,
}

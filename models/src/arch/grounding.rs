//! What an architecture supplies to find objects, or to outline them.

use crate::types::{Cue, Image, Mask, Object, Result};

/// Finds what a phrase names.
pub(crate) trait Detector: Send + Sync {
    /// The score above which its makers count a candidate as found.
    fn threshold(&self) -> f32;

    /// Whether its candidates come with masks.
    fn gives_masks(&self) -> bool;

    /// For each query, the candidates that `cut` keeps, in any order and with no suppression.
    /// Boxes are in the pixels of `image`, and the caller clips them to it.
    fn detect(&self, image: &Image, queries: &[String], cut: Cut) -> Result<Vec<Found>>;
}

/// Outlines what a box or points mark.
pub(crate) trait Segmenter: Send + Sync {
    /// For each cue, a mask of the image's size and its predicted IoU. Each cue has a box or a
    /// point, and lies inside the image.
    fn segment(&self, image: &Image, cues: &[Cue]) -> Result<Vec<(Mask, f32)>>;
}

/// A detector's answer to one query.
pub(crate) struct Found {
    /// How likely the picture is to hold the thing at all, from a model that says so.
    pub presence: Option<f32>,
    /// Their scores are without the presence.
    pub candidates: Vec<Object>,
}

/// Which candidates count.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Cut {
    pub threshold: f32,
    /// Whether scores are multiplied by the presence.
    pub presence: bool,
}

impl Cut {
    pub fn score(self, score: f32, presence: Option<f32>) -> f32 {
        score * presence.filter(|_| self.presence).unwrap_or(1.0)
    }

    pub fn keeps(self, score: f32, presence: Option<f32>) -> bool {
        self.score(score, presence) > self.threshold
    }
}

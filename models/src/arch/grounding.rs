//! What an architecture supplies to find objects, or to outline them.

use std::sync::Arc;

use super::promptable::Promptable;
use crate::types::{Mask, Object, Plane, Result, SegmentPrompt};

/// Finds what a phrase names.
pub trait DetectorFamily: Promptable<Prompt = Phrase, Answer = RawDetections> {
    /// The score above which its makers count a candidate as found.
    fn threshold(&self) -> f32;

    /// Whether its candidates come with masks.
    fn gives_masks(&self) -> bool;

    /// A query that is longer than the text tower's context loses its end.
    fn token_ids(&self, query: &str) -> Result<Vec<u32>>;

    /// The candidates that `filter` keeps, in any order and before NMS. Boxes are in the pixels of
    /// an image of `size`, and the caller clips them to it.
    fn postprocess(&self, raw: RawDetections, size: (u32, u32), filter: ScoreFilter) -> Detections;
}

/// Outlines what a box or points mark. Its network gives a mask's logits and predicted IoU.
pub trait SegmenterFamily: Promptable<Prompt = PlacedPrompt, Answer = (Plane, f32)> {
    /// The mask in the pixels of an image of `size`.
    fn postprocess(&self, logits: &Plane, size: (u32, u32)) -> Mask;
}

#[derive(Clone)]
pub struct Phrase {
    pub token_ids: Vec<u32>,
    /// Lets a network skip the masks of candidates that will be dropped.
    pub filter: ScoreFilter,
}

/// A prompt that has a box or a point, and the size of the image that it lies inside.
pub type PlacedPrompt = (SegmentPrompt, (u32, u32));

/// What a detector's heads give for one phrase: a value for each candidate, in the family's own terms.
pub struct RawDetections {
    pub presence: Option<f32>,
    pub scores: Vec<f32>,
    /// Phrases share these where the boxes do not depend on the phrase.
    pub boxes: Arc<[[f32; 4]]>,
    /// Empty if the family gives no masks.
    pub mask_logits: Vec<Plane>,
}

/// A detector's answer to one query.
pub struct Detections {
    /// How likely the picture is to hold the thing at all, from a model that says so.
    pub presence: Option<f32>,
    /// Their scores are without the presence.
    pub candidates: Vec<Object>,
}

/// Which candidates count.
#[derive(Clone, Copy, PartialEq)]
pub struct ScoreFilter {
    pub threshold: f32,
    /// Whether scores are multiplied by the presence.
    pub presence: bool,
}

impl ScoreFilter {
    pub fn score(self, score: f32, presence: Option<f32>) -> f32 {
        score * presence.filter(|_| self.presence).unwrap_or(1.0)
    }

    pub fn keeps(self, score: f32, presence: Option<f32>) -> bool {
        self.score(score, presence) > self.threshold
    }
}

//! What a model needs of a device's memory, as its `config.json` alone tells.
//!
//! Sizes are counts of values. The memory plan knows how wide a value is on the device.

use crate::nn::decoder::DecoderSpec;

#[derive(Clone)]
pub struct MemoryProfile {
    /// Exact to within a percent for the large models, and rounded up for the perception models.
    pub parameters: usize,
    /// The most activations that are alive at once in the tower or encoder, for each token.
    pub activations: usize,
    /// The tokens of one input: a window of speech, a picture or, for a VLM, its largest picture.
    pub input_tokens: usize,
    pub cache: CacheProfile,
}

/// What a model keeps on the device between passes.
#[derive(Clone)]
pub enum CacheProfile {
    None,
    /// The values of one encoded picture.
    Encodings(usize),
    /// The values of one window of speech while it is decoded.
    SpeechSlots(usize),
    Sequences(Box<VlmProfile>),
}

#[derive(Clone)]
pub struct VlmProfile {
    pub decoder: DecoderSpec,
    /// With its projector.
    pub tower_parameters: usize,
    /// The values of one visual token.
    pub visual_size: usize,
    pub frame_tokens: FrameTokens,
}

/// How many visual tokens a video's frame becomes.
#[derive(Clone, Copy)]
pub enum FrameTokens {
    Fixed(usize),
    /// One for each square with a side of this many pixels.
    PerSquare(usize),
}

impl MemoryProfile {
    pub fn vlm(&self) -> Option<&VlmProfile> {
        match &self.cache {
            CacheProfile::Sequences(vlm) => Some(vlm),
            _ => None,
        }
    }

    /// Zero for a model that is no VLM.
    pub fn frame_tokens(&self, (width, height): (u32, u32)) -> usize {
        match self.vlm().map(|vlm| vlm.frame_tokens) {
            None => 0,
            Some(FrameTokens::Fixed(tokens)) => tokens,
            Some(FrameTokens::PerSquare(side)) => {
                let squares = |pixels: u32| ((pixels as usize + side / 2) / side).max(1);
                (squares(width) * squares(height)).min(self.input_tokens)
            }
        }
    }
}

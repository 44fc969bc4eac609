//! The settings with which one token is sampled.

/// How to choose one token. Tokens that tie at a cut all stay.
#[derive(Clone, Copy, Debug)]
pub struct SamplingParams {
    /// 0 takes the first of the likeliest, as torch's argmax does.
    pub temperature: f32,
    /// 0 is off.
    pub top_k: usize,
    /// Within the top k; 1 is off.
    pub top_p: f32,
    /// In `0..1`: where the draw lands among the tokens that stay, in the order of their ids.
    pub uniform: f32,
}

impl SamplingParams {
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        uniform: 0.0,
    };
}

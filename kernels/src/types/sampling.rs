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

/// Lowers one token's logit before the draw. A row has at most one for each token.
#[derive(Clone, Copy, Debug)]
pub struct Penalty {
    pub token: u32,
    /// Divides a positive logit, and multiplies a negative one.
    pub repetition: f32,
    pub subtracted: f32,
}

impl Penalty {
    pub fn apply(&self, logits: &mut [f32]) {
        if let Some(logit) = logits.get_mut(self.token as usize) {
            *logit = match *logit < 0.0 {
                true => *logit * self.repetition,
                false => *logit / self.repetition,
            } - self.subtracted;
        }
    }
}

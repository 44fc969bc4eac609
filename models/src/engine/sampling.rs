//! Penalties, and the draw for each token.

use std::borrow::Cow;
use std::collections::BTreeMap;

use vlrig_kernels::{Penalty, SamplingParams};

use crate::types::{Digest, Sampling};

/// How often a sequence's reply has each token, kept up from step to step.
#[derive(Default)]
pub struct TokenCounts {
    /// Under a repetition penalty, the prompt's other tokens are here with a count of zero.
    counts: BTreeMap<u32, u32>,
    counted: usize,
}

impl TokenCounts {
    /// `tokens` is the prompt, then the `replied` tokens of the reply.
    pub fn penalties(
        &mut self,
        sampling: &Sampling,
        tokens: &[u32],
        replied: usize,
    ) -> Vec<Penalty> {
        let Sampling {
            repetition_penalty: repetition,
            presence_penalty: presence,
            frequency_penalty: frequency,
            ..
        } = *sampling;
        if (repetition, presence, frequency) == (1.0, 0.0, 0.0) {
            return Vec::new();
        }
        for (place, &token) in tokens.iter().enumerate().skip(self.counted) {
            let is_replied = place + replied >= tokens.len();
            if is_replied || repetition != 1.0 {
                *self.counts.entry(token).or_default() += u32::from(is_replied);
            }
        }
        self.counted = tokens.len();
        let penalty = |(&token, &count): (&u32, &u32)| Penalty {
            token,
            repetition,
            subtracted: presence * count.min(1) as f32 + frequency * count as f32,
        };
        self.counts.iter().map(penalty).collect()
    }
}

impl Sampling {
    /// For step `step` of the reply. It depends on the seed and the step alone.
    pub(crate) fn draw(&self, step: usize) -> SamplingParams {
        self.attempt(step, 0)
    }

    /// After a token that a constraint refused. It is independent of the first draw, so the two
    /// together give each allowed token the chance that it has under the mask.
    pub(super) fn redraw(&self, step: usize) -> SamplingParams {
        self.attempt(step, 1)
    }

    /// Whether `min_p` can change a draw, which then needs the whole row.
    pub(super) fn has_min_p(&self) -> bool {
        self.min_p > 0.0 && self.temperature > 0.0
    }

    /// The logits, with minus infinity for the tokens that `min_p` leaves out.
    pub(super) fn above_min_p<'a>(&self, logits: &'a [f32]) -> Cow<'a, [f32]> {
        if !self.has_min_p() {
            return logits.into();
        }
        let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let lowest = highest + self.temperature * self.min_p.ln();
        let kept = |&logit: &f32| {
            if logit < lowest {
                f32::NEG_INFINITY
            } else {
                logit
            }
        };
        logits.iter().map(kept).collect()
    }

    fn attempt(&self, step: usize, attempt: usize) -> SamplingParams {
        let bits = Digest::of(self.seed.to_le_bytes())
            .and((step as u64).to_le_bytes())
            .0;
        let uniform =
            (u32::from_le_bytes(bits.as_chunks().0[attempt]) >> 8) as f32 / (1 << 24) as f32;
        SamplingParams {
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            uniform,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Sampling {
        /// Step by step, and each step twice, as after a failure.
        fn penalise(&self, logits: &mut [f32], tokens: &[u32], replied: usize) {
            let mut counts = TokenCounts::default();
            for step in 0..=replied {
                counts.penalties(self, &tokens[..tokens.len() - replied + step], step);
            }
            let penalties = counts.penalties(self, tokens, replied);
            penalties.iter().for_each(|it| it.apply(logits));
        }
    }

    #[test]
    fn draws_are_spread_evenly() {
        let mut tenths = [0; 10];
        (0..10_000)
            .for_each(|step| tenths[(Sampling::default().draw(step).uniform * 10.0) as usize] += 1);
        assert!(
            tenths.iter().all(|count| (900..1100).contains(count)),
            "{tenths:?}"
        );
    }

    #[test]
    fn min_p_compares_chances_after_temperature() {
        let logits = [1.0f32, 0.3, 0.2].map(|share| 2.0 * share.ln() + 7.0);
        let sampling = Sampling {
            temperature: 2.0,
            min_p: 0.25,
            ..Sampling::default()
        };
        assert_eq!(
            *sampling.above_min_p(&logits),
            [logits[0], logits[1], f32::NEG_INFINITY]
        );
    }

    #[test]
    fn frequency_counts_each_use_in_the_reply() {
        let mut logits = [4.0; 3];
        Sampling {
            frequency_penalty: 0.5,
            ..Sampling::default()
        }
        .penalise(&mut logits, &[0, 2, 1, 2, 99, 2], 4);
        assert_eq!(logits, [4.0, 3.5, 3.0]);
    }

    #[test]
    fn repetition_covers_the_prompt_and_presence_only_the_reply() {
        let mut logits = [4.0, -4.0, 4.0, 4.0];
        Sampling {
            repetition_penalty: 2.0,
            presence_penalty: 0.5,
            ..Sampling::default()
        }
        .penalise(&mut logits, &[0, 1, 0, 99, 2, 2], 2);
        assert_eq!(logits, [2.0, -8.0, 1.5, 4.0]);
    }
}

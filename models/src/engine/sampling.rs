//! Penalties, and the draw for each token.

use std::collections::HashSet;

use vlrig_kernels::SamplingParams;

use crate::types::{Digest, Sampling};

impl Sampling {
    /// `tokens` is the prompt, then the `replied` tokens of the reply.
    pub(super) fn penalise(&self, logits: &mut [f32], tokens: &[u32], replied: usize) {
        let mut each_once = |tokens: &[u32], change: &dyn Fn(f32) -> f32| {
            for &token in HashSet::<&u32>::from_iter(tokens) {
                if let Some(logit) = logits.get_mut(token as usize) {
                    *logit = change(*logit);
                }
            }
        };
        if self.repetition_penalty != 1.0 {
            each_once(tokens, &|logit| {
                if logit < 0.0 {
                    logit * self.repetition_penalty
                } else {
                    logit / self.repetition_penalty
                }
            });
        }
        if self.presence_penalty != 0.0 {
            each_once(&tokens[tokens.len() - replied..], &|logit| {
                logit - self.presence_penalty
            });
        }
        for &token in &tokens[tokens.len() - replied..] {
            if let Some(logit) = logits.get_mut(token as usize) {
                *logit -= self.frequency_penalty;
            }
        }
    }

    /// For step `step` of the reply. It depends on the seed and the step alone.
    pub(crate) fn draw(&self, step: usize) -> SamplingParams {
        self.attempt(step, 0)
    }

    /// After a token that a constraint refused. It is independent of the first draw, so the two
    /// together give each allowed token the chance that it has under the mask.
    pub(super) fn redraw(&self, step: usize) -> SamplingParams {
        self.attempt(step, 1)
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

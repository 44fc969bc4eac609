//! From a row of logits to a token.

use std::collections::HashSet;

use super::Sampling;
use crate::Digest;

/// The first of the largest values, as torch's argmax picks.
fn argmax(values: &[f32]) -> usize {
    // Two passes that vectorise beat one that cannot.
    let best = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    values.iter().position(|&value| value == best).unwrap_or(0)
}

/// The `count` largest values with their ids, largest first and the earlier of equals first.
pub fn largest(values: &[f32], count: usize) -> Vec<(u32, f32)> {
    if count == 0 {
        return Vec::new();
    }
    keep_largest((0..).zip(values.iter().copied()).collect(), count)
}

fn keep_largest(mut candidates: Vec<(u32, f32)>, count: usize) -> Vec<(u32, f32)> {
    let order = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, order);
        candidates.truncate(count);
    }
    candidates.sort_unstable_by(order);
    candidates
}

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
    }

    /// The token for step `step` of the reply. The draw depends on the seed and the step alone.
    pub(super) fn choose(&self, logits: &[f32], step: usize) -> u32 {
        let best = argmax(logits);
        if self.temperature == 0.0 {
            return best as u32;
        }
        // Tokens this far below the best weigh less together than f32 can tell from nothing.
        const NEGLIGIBLE: f32 = -30.0;
        let scaled = (0..)
            .zip(logits)
            .map(|(id, logit)| (id, (logit - logits[best]) / self.temperature));
        let mut candidates: Vec<_> = scaled.filter(|(_, scaled)| *scaled > NEGLIGIBLE).collect();
        if self.top_k > 0 || self.top_p < 1.0 {
            candidates = keep_largest(
                candidates,
                if self.top_k > 0 {
                    self.top_k
                } else {
                    usize::MAX
                },
            );
        }
        let add = |total: &mut f64, &(_, scaled): &(u32, f32)| {
            *total += f64::from(scaled.exp());
            Some(*total)
        };
        let totals: Vec<_> = candidates.iter().scan(0.0, add).collect();
        let Some(&whole) = totals.last() else {
            return best as u32;
        };
        // The nucleus includes the token that reaches top_p.
        let last = totals.partition_point(|&total| total < whole * f64::from(self.top_p));
        let bits = Digest::of(self.seed.to_le_bytes())
            .and((step as u64).to_le_bytes())
            .0;
        let draw = (u64::from_le_bytes(bits.as_chunks().0[0]) >> 11) as f64 / (1u64 << 53) as f64
            * totals[last];
        candidates[totals[..last].partition_point(|&total| total <= draw)].0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frequencies(sampling: &Sampling) -> [f32; 5] {
        let logits = [0.1f32, 0.4, 0.0, 0.3, 0.2].map(f32::ln);
        let mut counts = [0.0; 5];
        (0..20_000)
            .for_each(|step| counts[sampling.choose(&logits, step) as usize] += 1.0 / 20_000.0);
        counts
    }

    #[test]
    fn draws_follow_the_distribution_that_the_settings_describe() {
        let warm = Sampling {
            temperature: 1.0,
            ..Sampling::default()
        };
        for (sampling, weights) in [
            (Sampling::default(), [0.0, 1.0, 0.0, 0.0, 0.0]),
            (warm.clone(), [1.0, 4.0, 0.0, 3.0, 2.0]),
            (
                Sampling {
                    temperature: 0.5,
                    ..warm.clone()
                },
                [1.0, 16.0, 0.0, 9.0, 4.0],
            ),
            (
                Sampling {
                    top_k: 2,
                    ..warm.clone()
                },
                [0.0, 4.0, 0.0, 3.0, 0.0],
            ),
            (
                Sampling {
                    top_p: 0.75,
                    ..warm.clone()
                },
                [0.0, 4.0, 0.0, 3.0, 2.0],
            ),
            // top_p counts within the top_k: 7 of 9 is past three quarters.
            (
                Sampling {
                    top_p: 0.75,
                    top_k: 3,
                    ..warm.clone()
                },
                [0.0, 4.0, 0.0, 3.0, 0.0],
            ),
            (
                Sampling {
                    top_p: 0.0,
                    ..warm.clone()
                },
                [0.0, 1.0, 0.0, 0.0, 0.0],
            ),
        ] {
            let (got, total) = (frequencies(&sampling), weights.iter().sum::<f32>());
            let close = got.iter().zip(weights).all(|(got, weight)| {
                (got - weight / total).abs() < 0.015 && (*got == 0.0) == (weight == 0.0)
            });
            assert!(close, "{sampling:?}: {got:?}");
        }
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

    #[test]
    fn the_largest_come_in_order_with_ties_to_the_earlier() {
        assert_eq!(
            largest(&[1.0, 3.0, 2.0, 3.0], 3),
            [(1, 3.0), (3, 3.0), (2, 2.0)]
        );
    }
}

//! Top-k selection and sampling from one row of f32 scores.

use crate::types::SamplingParams;

impl SamplingParams {
    pub fn choose(&self, logits: &[f32]) -> u32 {
        let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let best = || logits.iter().position(|&logit| logit == top).unwrap_or(0) as u32;
        if self.temperature == 0.0 {
            return best();
        }
        // Tokens this far below the best weigh less together than f32 can tell from nothing.
        const NEGLIGIBLE: f32 = -30.0;
        let scaled = (0..)
            .zip(logits)
            .map(|(id, logit)| (id, (logit - top) / self.temperature));
        let mut kept: Vec<(u32, f64)> = scaled
            .filter(|(_, scaled)| *scaled > NEGLIGIBLE)
            .map(|(id, scaled)| (id, scaled.exp().into()))
            .collect();
        if self.top_k > 0 || self.top_p < 1.0 {
            let mut weights: Vec<_> = kept.iter().map(|(_, weight)| *weight).collect();
            weights.sort_unstable_by(|a, b| b.total_cmp(a));
            if let Some(&cut) = self.top_k.checked_sub(1).and_then(|last| weights.get(last)) {
                weights.retain(|&weight| weight >= cut);
            }
            let cut = reaching(
                weights.iter().map(|&weight| (weight, weight)),
                weights.iter().sum::<f64>() * f64::from(self.top_p),
            );
            kept.retain(|(_, weight)| Some(*weight) >= cut);
        }
        let total: f64 = kept.iter().map(|(_, weight)| weight).sum();
        reaching(kept.into_iter(), total * f64::from(self.uniform)).unwrap_or_else(best)
    }
}

/// The item at which the weights add up to `goal`; the last if rounding leaves them short.
fn reaching<T>(weighted: impl Iterator<Item = (T, f64)>, goal: f64) -> Option<T> {
    let (mut reached, mut last) = (0.0, None);
    for (item, weight) in weighted {
        (reached, last) = (reached + weight, Some(item));
        if reached >= goal {
            break;
        }
    }
    last
}

/// The `count` largest values with their indices, largest first and the earlier of equals first.
pub fn top_k(values: &[f32], count: usize) -> Vec<(u32, f32)> {
    let mut ranked: Vec<_> = (0..).zip(values.iter().copied()).collect();
    // Adding zero makes the two zeros equal.
    let order =
        |a: &(u32, f32), b: &(u32, f32)| (b.1 + 0.0).total_cmp(&(a.1 + 0.0)).then(a.0.cmp(&b.0));
    if count < ranked.len() {
        ranked.select_nth_unstable_by(count, order);
        ranked.truncate(count);
    }
    ranked.sort_unstable_by(order);
    ranked
}

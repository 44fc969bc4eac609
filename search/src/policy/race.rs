//! Spends little on candidates that are behind: most proposals are no better than their parent.

use vlrig_eval::Result;

use super::{Contest, Evaluator, Verdicts, gains, mean, promote_best, standing};
use crate::record::Status;

const BATCH: usize = 50;
/// Lenient on purpose. Losing a good candidate costs its gain; keeping a bad one costs only time,
/// since no claim rests on the selection split.
const DROP_AT_Z: f64 = -0.5;

pub fn judge(contest: &Contest, evaluator: &mut dyn Evaluator) -> Result<Verdicts> {
    let all = evaluator.weights().len();
    let mut results = vec![Ok(0.0); contest.challengers.len()];
    // Batch by batch, so that the runners find the same frames in the engine's caches.
    for count in (BATCH..all).step_by(BATCH).chain([all]) {
        for (challenger, result) in contest
            .challengers
            .iter()
            .zip(&mut results)
            .filter(|(_, result)| result.is_ok())
        {
            let gains = gains(challenger, contest.leader, count, evaluator)?;
            let (gain, z) = (mean(&gains), paired_z(&gains));
            *result = if count < all && z <= DROP_AT_Z {
                Err((
                    Status::Dropped,
                    format!(
                        "{} after {count} items (z = {z:.2})",
                        standing(gain, contest.leader)
                    ),
                ))
            } else {
                Ok(gain)
            };
        }
    }
    Ok(promote_best(contest.leader, results))
}

/// With the variance under no difference; for right and wrong answers this is McNemar's z.
///
/// A batch has only a handful of disagreements, so the sum moves in coarse steps. Half a step is
/// added, the usual correction for a lower tail; without it too many good candidates are dropped.
fn paired_z(gains: &[f64]) -> f64 {
    let steps: Vec<_> = gains
        .iter()
        .map(|gain| gain.abs())
        .filter(|&step| step > 0.0)
        .collect();
    if steps.is_empty() {
        return 0.0;
    }
    let spread = steps.iter().map(|step| step * step).sum::<f64>().sqrt();
    (gains.iter().sum::<f64>() + mean(&steps) / 2.0) / spread
}

#[cfg(test)]
mod tests {
    #[test]
    fn z_counts_only_disagreements() {
        assert_eq!(super::paired_z(&[-1.0, 0.0, -1.0, 1.0, 0.0, -1.0]), -0.75);
        assert_eq!(super::paired_z(&[0.0; 50]), 0.0);
    }
}

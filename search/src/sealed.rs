//! The one test on the sealed split.

use vlrig_eval::{Resampling, Result, compare};

use crate::record::{Outcome, Sealed};
use crate::splits::Split;
use crate::trials::Trials;

const LEVEL: f64 = 0.05;

pub fn one_sided(two_sided: f64, is_gain: bool) -> f64 {
    if is_gain {
        two_sided / 2.0
    } else {
        1.0 - two_sided / 2.0
    }
}

pub fn is_significant(p: f64) -> bool {
    p <= LEVEL
}

pub fn test(outcome: &Outcome, split: &Split, trials: &mut Trials) -> Result<Sealed> {
    let (start, champion) = (&outcome.leaders[0], &outcome.champion);
    let (before, after) = (
        trials.run(start, split, split.order.len())?,
        trials.run(champion, split, split.order.len())?,
    );
    let mut resampling = Resampling::default();
    resampling.seed = trials.seed();
    let comparison = compare(&before, &[after], resampling)?.swap_remove(0);
    // The exact test holds for few items, and the bootstrap for items that share a video.
    let p = one_sided(comparison.mcnemar_p, comparison.only_b > comparison.only_a).max(one_sided(
        comparison.bootstrap_p,
        comparison.difference > 0.0,
    ));
    let selection = |name| {
        outcome
            .find(name)
            .and_then(|candidate| candidate.selection)
            .map_or(0.0, |measure| measure.score)
    };
    Ok(Sealed {
        n: comparison.n,
        start: comparison.score_a,
        champion: comparison.score_b,
        difference: comparison.difference,
        // A harness cannot differ from itself, on any sample.
        interval: if start == champion {
            [0.0; 2]
        } else {
            comparison.interval
        },
        p,
        confirmed: is_significant(p),
        selection_difference: selection(champion) - selection(start),
    })
}

//! VideoHarness-RSI's rule: every candidate answers every item, and a strictly higher score leads.

use vlrig_eval::Result;

use super::{Contest, Evaluator, Verdicts, gains, mean, promote_best};

pub fn judge(contest: &Contest, evaluator: &mut dyn Evaluator) -> Result<Verdicts> {
    let all = evaluator.weights().len();
    let gain = |challenger: &String| {
        Ok(Ok(mean(&gains(
            challenger,
            contest.leader,
            all,
            evaluator,
        )?)))
    };
    Ok(promote_best(
        contest.leader,
        contest
            .challengers
            .iter()
            .map(gain)
            .collect::<Result<_>>()?,
    ))
}

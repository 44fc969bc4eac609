//! Who leads next. A policy sees only numbers, so it runs the same on a simulated evaluator.

mod gated;
mod race;
#[cfg(test)]
mod simulation;
mod strict;

use vlrig_eval::Result;

use crate::record::Status;
use crate::settings::PolicyName;

/// The selection split, with its items in one order for every candidate.
pub trait Evaluator {
    /// Each item's weight in the headline score. They add up to the number of items.
    fn weights(&self) -> Vec<f64>;
    /// The scores on the first `count` items. Only those not asked before cost anything.
    fn scores(&mut self, candidate: &str, count: usize) -> Result<Vec<f64>>;
    /// The mean number of calls to the model for an item.
    fn calls(&mut self, candidate: &str) -> Result<f64>;
    /// The share of the steps of its explanations that a judge finds no fault with.
    fn reasoning(&mut self, candidate: &str) -> Result<f64>;
}

pub struct Contest<'a> {
    pub leader: &'a str,
    /// All who have led, the start and the leader among them.
    pub past_leaders: &'a [String],
    pub challengers: &'a [String],
}

/// One for each challenger, in order. At most one is promoted.
pub type Verdicts = Vec<(Status, String)>;

pub fn judge(
    policy: PolicyName,
    contest: &Contest,
    evaluator: &mut dyn Evaluator,
) -> Result<Verdicts> {
    match policy {
        PolicyName::Race => race::judge(contest, evaluator),
        PolicyName::Strict => strict::judge(contest, evaluator),
        PolicyName::Gated => gated::judge(contest, evaluator),
    }
}

/// Sums of weighted scores that tie can differ by rounding.
const TIE: f64 = 1e-9;

/// Each item's weighted score less the leader's, on the first `count`.
fn gains(
    challenger: &str,
    leader: &str,
    count: usize,
    evaluator: &mut dyn Evaluator,
) -> Result<Vec<f64>> {
    let (theirs, ours) = (
        evaluator.scores(leader, count)?,
        evaluator.scores(challenger, count)?,
    );
    let pairs = ours.into_iter().zip(theirs).zip(evaluator.weights());
    Ok(pairs
        .map(|((ours, theirs), weight)| weight * (ours - theirs))
        .collect())
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn standing(gain: f64, leader: &str) -> String {
    format!("{:+.1} points against {leader}", 100.0 * gain)
}

/// Promotes the finisher with the highest gain above zero, and the earlier of equals. A challenger
/// that is out already has its verdict as an `Err`.
fn promote_best(leader: &str, results: Vec<Result<f64, (Status, String)>>) -> Verdicts {
    let (mut best, mut highest) = (None, 0.0);
    for (index, result) in results.iter().enumerate() {
        if let Some(&gain) = result.as_ref().ok().filter(|&&gain| gain > highest + TIE) {
            (best, highest) = (Some(index), gain);
        }
    }
    let verdict = |(index, result): (usize, Result<f64, _>)| {
        let status = if Some(index) == best {
            Status::Promoted
        } else {
            Status::Outscored
        };
        result.map_or_else(|out| out, |gain| (status, standing(gain, leader)))
    };
    results.into_iter().enumerate().map(verdict).collect()
}

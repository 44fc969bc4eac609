//! Chooses one candidate in each frame, along the path that is strongest and jumps least.
//!
//! It is the Viterbi algorithm with a fixed lag: rival paths merge within a syllable or two, so a
//! frame is settled once two seconds have followed it.

use super::Frame;
use super::periodicity::{Analysis, Candidate, MAX_CANDIDATES};

pub const LAG: usize = 200;
/// For each octave between neighbouring frames.
const JUMP_COST: f32 = 0.5;
/// For starting or stopping the voice.
const SWITCH_COST: f32 = 0.2;

type PerCandidate<T> = [T; MAX_CANDIDATES + 1];

struct Step {
    analysis: Analysis,
    /// The strength of the best path to each candidate, relative to the best of them.
    totals: PerCandidate<f32>,
    /// Where in the previous frame that path comes from.
    origins: PerCandidate<usize>,
}

#[derive(Default)]
pub struct Tracker {
    unsettled: Vec<Step>,
}

impl Tracker {
    pub fn push(&mut self, analysis: Analysis, settled: &mut impl FnMut(Frame)) {
        let mut totals = PerCandidate::default().map(|()| f32::NEG_INFINITY);
        let mut origins = PerCandidate::default();
        for (index, candidate) in analysis.candidates.iter().enumerate() {
            let (origin, total) = self.unsettled.last().map_or((0, 0.0), |last| {
                let paths = last.analysis.candidates.iter().zip(last.totals);
                best(paths.map(|(from, total)| total - cost(from, candidate)))
            });
            (origins[index], totals[index]) = (origin, total + candidate.strength);
        }
        let (_, highest) = best(totals.into_iter());
        self.unsettled.push(Step {
            analysis,
            totals: totals.map(|total| total - highest),
            origins,
        });
        if self.unsettled.len() == 2 * LAG {
            self.settle(LAG, settled);
        }
    }

    pub fn finish(&mut self, settled: &mut impl FnMut(Frame)) {
        self.settle(self.unsettled.len(), settled);
    }

    fn settle(&mut self, count: usize, settled: &mut impl FnMut(Frame)) {
        let Some(last) = self.unsettled.last() else {
            return;
        };
        let (mut chosen, _) = best(last.totals.into_iter());
        let mut path = Vec::with_capacity(self.unsettled.len());
        for step in self.unsettled.iter().rev() {
            path.push(chosen);
            chosen = step.origins[chosen];
        }
        for (Step { analysis, .. }, chosen) in self.unsettled.drain(..count).zip(path.iter().rev())
        {
            settled(Frame {
                centre: analysis.centre,
                level: analysis.level,
                pitch: analysis.candidates[*chosen].pitch,
            });
        }
    }
}

fn cost(from: &Candidate, to: &Candidate) -> f32 {
    match (from.pitch, to.pitch) {
        (Some(from), Some(to)) => JUMP_COST * (from - to).abs() / 12.0,
        (None, None) => 0.0,
        _ => SWITCH_COST,
    }
}

/// The position and value of the highest.
fn best(values: impl Iterator<Item = f32>) -> (usize, f32) {
    let highest = values.enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
    highest.expect("every frame has the candidate \"unvoiced\"")
}

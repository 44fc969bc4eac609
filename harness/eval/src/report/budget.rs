//! Which frames get a thumbnail.
//!
//! Each item ranks its frames, and items take turns, so that a small budget shows the telling frames
//! of every wrong answer and not all frames of a few.

use std::collections::{HashMap, HashSet};

use crate::run::MediumResult;
use crate::scoring::EvidenceHits;

/// What one run showed for an item.
pub struct Shown<'a> {
    /// The question's media, of which the run may not have opened all.
    pub media: Vec<Option<&'a MediumResult>>,
    /// Each with its position among those.
    pub frames: Vec<(usize, f64)>,
    /// The digests of its steps' pictures.
    pub steps: Vec<&'a str>,
}

/// A medium's digest and a time in it. A picture's time is 0.
type Frame<'a> = (&'a str, f64);

#[derive(Default)]
pub struct Budget<'a> {
    wrong: Vec<Vec<Frame<'a>>>,
    right: Vec<Vec<Frame<'a>>>,
}

impl<'a> Budget<'a> {
    /// Ranks an item's pictures and the middles of its windows, then each run's frames and steps in
    /// turn.
    pub fn request(&mut self, is_right: bool, windows: &[[f64; 2]], runs: Vec<Shown<'a>>) {
        let (mut first, mut chosen) = (Vec::new(), Vec::new());
        for Shown {
            media,
            frames,
            steps,
        } in runs
        {
            chosen.push(steps.into_iter().map(|digest| (digest, 0.0)).collect());
            let opened =
                (media.into_iter().enumerate()).filter_map(|(place, it)| Some((place, it?)));
            let (videos, pictures): (Vec<_>, Vec<_>) =
                opened.partition(|(_, it)| it.duration.is_some());
            first.extend(
                pictures
                    .iter()
                    .map(|(_, it)| (it.picture.as_deref().unwrap_or(&it.digest), 0.0)),
            );
            for (nth, (place, video)) in videos.into_iter().enumerate() {
                // The evidence is in the first video.
                let (digest, windows) =
                    (video.digest.as_str(), if nth == 0 { windows } else { &[] });
                first.extend(
                    windows
                        .iter()
                        .map(|[start, end]| (digest, (start + end) / 2.0)),
                );
                let own = frames.iter().filter(|(medium, _)| *medium == place);
                let times = ranked(own.map(|(_, time)| *time).collect(), windows);
                chosen.push(times.into_iter().map(|time| (digest, time)).collect());
            }
        }
        first.extend(in_turns(&chosen));
        let mut met = HashSet::new();
        first.retain(|&(digest, time)| met.insert((digest, time.to_bits())));
        if is_right {
            &mut self.right
        } else {
            &mut self.wrong
        }
        .push(first);
    }

    /// The times to decode in each medium, ascending, and how many more were wanted.
    pub fn spend(
        self,
        limit: usize,
        is_at_hand: impl Fn(&str) -> bool,
    ) -> (HashMap<&'a str, Vec<f64>>, usize) {
        let (mut chosen, mut met) = (HashMap::<_, Vec<f64>>::new(), HashSet::new());
        for (digest, time) in in_turns(&self.wrong).chain(in_turns(&self.right)) {
            if is_at_hand(digest) && met.insert((digest, time.to_bits())) && met.len() <= limit {
                chosen.entry(digest).or_default().push(time);
            }
        }
        chosen
            .values_mut()
            .for_each(|times| times.sort_by(f64::total_cmp));
        (chosen, met.len().saturating_sub(limit))
    }
}

/// The frame nearest to a window, then the rest from coarse to fine, so that any first few are spread out.
fn ranked(mut times: Vec<f64>, windows: &[[f64; 2]]) -> Vec<f64> {
    times.sort_by(f64::total_cmp);
    times.dedup();
    let distances = times
        .iter()
        .filter_map(|&time| Some((time, EvidenceHits::of_frames(windows, &[time]).distance?)));
    let nearest = distances
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(time, _)| time);
    let mut order: Vec<_> = (0..times.len()).collect();
    order.sort_by_key(|&index| (Some(times[index]) != nearest, index.reverse_bits()));
    order.into_iter().map(|index| times[index]).collect()
}

/// The first of each list, then the second of each, and so on.
fn in_turns<T: Copy>(lists: &[Vec<T>]) -> impl Iterator<Item = T> {
    let longest = lists.iter().map(Vec::len).max().unwrap_or(0);
    (0..longest).flat_map(move |rank| lists.iter().filter_map(move |list| list.get(rank).copied()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_answers_take_turns_and_a_shared_frame_is_paid_for_once() {
        let video = MediumResult {
            name: "a.mp4".into(),
            path: "/a.mp4".into(),
            digest: "a".into(),
            excerpt: None,
            duration: Some(100.0),
            warnings: Vec::new(),
            cost: None,
            picture: None,
        };
        let spend = |limit| {
            let mut budget = Budget::default();
            for (is_right, window) in [
                (true, [0.0, 2.0]),
                (false, [31.0, 33.0]),
                (false, [76.0, 78.0]),
            ] {
                let frames = (1..=8).map(|step| (0, f64::from(step) * 10.0)).collect();
                budget.request(
                    is_right,
                    &[window],
                    vec![Shown {
                        media: vec![Some(&video)],
                        frames,
                        steps: Vec::new(),
                    }],
                );
            }
            let (mut chosen, left_out) = budget.spend(limit, |_| true);
            (chosen.remove("a").unwrap_or_default(), left_out)
        };
        assert_eq!(spend(0), (vec![], 11));
        assert_eq!(spend(2), (vec![32.0, 77.0], 9));
        assert_eq!(spend(6), (vec![10.0, 30.0, 32.0, 50.0, 77.0, 80.0], 5));
        assert!(!spend(10).0.contains(&1.0));
        assert_eq!((spend(11).0[0], spend(11).1), (1.0, 0));
    }
}

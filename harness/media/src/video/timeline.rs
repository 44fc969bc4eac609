//! Numbers a video's frames at a steady rate.
//!
//! A screen recording stores a frame only on change. Here a frame that is held counts as several,
//! as it does on a screen, so evenly spaced numbers are evenly spaced times for every caller.
//! Each stored frame keeps its own start time, and a constant-rate video its own numbers.

use std::ops::Range;
use std::sync::Arc;

use crate::limits::MAX_FRAMES;

/// Seconds by which a caller's arithmetic may miss the start of a frame.
const ROUNDING: f64 = 1e-6;
/// Frames nearer together than this many seconds share a timestamp, and tell nothing of the rate.
const MIN_PERIOD: f64 = 1e-3;

pub struct Timeline {
    /// Seconds at which each stored frame starts, and then at which the last ends.
    times: Arc<Vec<f64>>,
    /// The first number of each stored frame, and then the count. Empty at a constant rate.
    numbers: Vec<u32>,
}

impl Timeline {
    /// `times` rise strictly, and there are at least two.
    pub fn new(times: Arc<Vec<f64>>) -> Self {
        let numbers = match has_constant_rate(&times) {
            true => Vec::new(),
            false => steady_numbers(&times),
        };
        Self { times, numbers }
    }

    pub fn count(&self) -> usize {
        self.number(self.times.len() - 1)
    }

    pub fn duration(&self) -> f64 {
        self.times[self.times.len() - 1]
    }

    /// The stored frame that is shown under a number below the count.
    pub fn stored(&self, number: usize) -> usize {
        match self.numbers.is_empty() {
            true => number,
            false => self.numbers.partition_point(|&n| n as usize <= number) - 1,
        }
    }

    pub fn time_of(&self, number: usize) -> f64 {
        let number = number.min(self.count() - 1);
        let stored = self.stored(number);
        self.times[stored] + (number - self.number(stored)) as f64 * self.period(stored)
    }

    pub fn number_at(&self, seconds: f64) -> usize {
        let starts = &self.times[..self.times.len() - 1];
        let stored = starts
            .partition_point(|&start| start - seconds <= ROUNDING)
            .saturating_sub(1);
        let repeats = (seconds + ROUNDING - starts[stored]) / self.period(stored);
        (self.number(stored).saturating_add(repeats as usize)).min(self.number(stored + 1) - 1)
    }

    /// The numbers that are on show at some time in `seconds`. There is at least one.
    pub fn numbers_in(&self, seconds: &Range<f64>) -> Range<usize> {
        let first = self.number_at(seconds.start);
        first..self.number_at(seconds.end - 2.0 * ROUNDING).max(first) + 1
    }

    fn number(&self, stored: usize) -> usize {
        self.numbers.get(stored).map_or(stored, |&n| n as usize)
    }

    /// Seconds between the repeats of a stored frame.
    fn period(&self, stored: usize) -> f64 {
        let repeats = self.number(stored + 1) - self.number(stored);
        (self.times[stored + 1] - self.times[stored]) / repeats as f64
    }
}

/// Containers round their timestamps, and often guess how long the last frame lasts.
fn has_constant_rate(times: &[f64]) -> bool {
    let [first, .., last, end] = *times else {
        return true;
    };
    let period = (last - first) / (times.len() - 2) as f64;
    let is_on_time =
        |(at, time): (usize, &f64)| (time - first - at as f64 * period).abs() < period / 2.0;
    end - last < 2.5 * period && times[..times.len() - 1].iter().enumerate().all(is_on_time)
}

fn steady_numbers(times: &[f64]) -> Vec<u32> {
    let starts = &times[..times.len() - 1];
    let mut gaps: Vec<_> = starts.array_windows().map(|[a, b]| b - a).collect();
    // Not the very shortest gap, which may be a glitch. The frames that come closer than this
    // still get a number each, and so can push others out of place by a hundredth at most.
    let rank = gaps.len() / 100;
    let period = (gaps.select_nth_unstable_by(rank, f64::total_cmp).1)
        .max(MIN_PERIOD)
        .max((times[starts.len()] - times[0]) / MAX_FRAMES as f64);
    let mut free = 0;
    let number = |time: &f64| {
        let number = (((time - times[0]) / period).round() as u32).max(free);
        free = number + 1;
        number
    };
    times.iter().map(number).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline(times: impl IntoIterator<Item = f64>) -> Timeline {
        Timeline::new(Arc::new(times.into_iter().collect()))
    }

    #[test]
    fn rounded_timestamps_are_a_constant_rate() {
        for (rate, tick) in [(29.97, 1e-3), (59.94, 1e-3), (30.0, 1e-2), (0.25, 1.0)] {
            let times = (0..=5000).map(|n| (f64::from(n) / rate / tick).round() * tick);
            assert_eq!(timeline(times).count(), 5000, "{rate}");
        }
    }

    #[test]
    fn even_numbers_are_even_times_and_no_frame_is_lost() {
        let burst = |from: f64, count| (0..count).map(move |n| from + f64::from(n) / 60.0);
        let slides = |from, to| (from..=to).map(f64::from);
        let cases: [Vec<f64>; 5] = [
            burst(0.0, 600).chain(slides(10, 120).step_by(10)).collect(),
            slides(0, 119).chain(burst(119.5, 31)).collect(),
            burst(0.0, 60).chain([120.0]).collect(),
            vec![0.0, 1e-5, 100.0, 120.0],
            vec![0.0, 0.1, 119.9, 120.0],
        ];
        for times in cases {
            let line = timeline(times.clone());
            for eighth in 0..8 {
                let time = line.time_of(eighth * line.count() / 8);
                assert!((time - 15.0 * eighth as f64).abs() < 0.11, "{time}");
            }
            for (stored, &start) in times[..times.len() - 1].iter().enumerate() {
                let number = line.number_at(start);
                assert_eq!((line.stored(number), line.time_of(number)), (stored, start));
            }
            assert!((0..line.count()).all(|n| line.number_at(line.time_of(n)) == n));
        }
    }
}

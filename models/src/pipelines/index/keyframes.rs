//! Chooses the frames that stand for a video, where its picture changes.
//!
//! It sees two samples a second. A sample that differs from the one before by much more than has
//! been usual is a cut, or something that pops up. Slower change adds up: the more the picture
//! differs from the last one kept, the sooner another is.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use vlrig_media::RgbImage;

pub const SAMPLE_SECONDS: f64 = 0.5;
/// Cells along each side of a signature.
const CELLS: u32 = 12;
/// Pixels along each side of a cell that go into its mean.
const TAPS: u32 = 16;
/// Less than this many levels of 255 is an encoder's noise.
const NOISE: f32 = 1.5;
/// An abrupt change is this many times the usual one, of the last few samples.
const ABRUPT: f32 = 3.0;
const RECENT_SAMPLES: usize = 8;
/// Without a cut, a frame is kept once levels of change times seconds reach this.
const DRIFT: f32 = 80.0;
const MIN_DRIFT_SECONDS: f64 = 2.0;

/// The mean colour of each cell of a picture.
#[derive(Clone, Serialize, Deserialize)]
pub struct Signature(Vec<u8>);

impl Signature {
    pub fn of(picture: &RgbImage) -> Self {
        let taps =
            |side: u32| (0..CELLS * TAPS).map(move |at| (at / TAPS, at * side / (CELLS * TAPS)));
        let mut sums = vec![[0; 3]; (CELLS * CELLS) as usize];
        for (row, y) in taps(picture.height()) {
            for (column, x) in taps(picture.width()) {
                let cell = &mut sums[(row * CELLS + column) as usize];
                for (sum, value) in cell.iter_mut().zip(picture.get_pixel(x, y).0) {
                    *sum += u32::from(value);
                }
            }
        }
        let mean = |sum: &u32| (sum / (TAPS * TAPS)) as u8;
        Self(sums.as_flattened().iter().map(mean).collect())
    }

    /// The root mean square, in which a large change in one place outweighs a faint one everywhere.
    fn distance(&self, other: &Self) -> f32 {
        let gaps = self.0.iter().zip(&other.0).map(|(a, b)| a.abs_diff(*b));
        let squares: f32 = gaps.map(|gap| f32::from(gap).powi(2)).sum();
        (squares / self.0.len() as f32).sqrt()
    }
}

/// The stretch that a kept frame stands for begins here.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Onset {
    pub start: f64,
    pub cut: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Selector {
    previous: Option<Signature>,
    kept: Option<(Signature, f64)>,
    recent_changes: VecDeque<f32>,
    /// The sample at a cut may be half of a dissolve, so the one after it is kept.
    waiting_cut: Option<f64>,
}

impl Selector {
    /// Takes the next sample, and says whether to keep it.
    pub fn push(&mut self, time: f64, signature: Signature, is_last: bool) -> Option<Onset> {
        let is_abrupt = self.is_abrupt(&signature);
        let cut = match self.waiting_cut.take() {
            None if is_abrupt && !is_last => {
                self.waiting_cut = Some(time);
                return None;
            }
            waiting => waiting.or(is_abrupt.then_some(time)),
        };
        let onset = match (&self.kept, cut) {
            (None, _) => Onset {
                start: 0.0,
                cut: true,
            },
            // A flash has come and gone.
            (Some((kept, _)), _) if kept.distance(&signature) <= NOISE => return None,
            (_, Some(start)) => Onset { start, cut: true },
            (Some((kept, then)), None) => {
                let drift = kept.distance(&signature) * (time - then) as f32;
                if time - then < MIN_DRIFT_SECONDS || drift < DRIFT {
                    return None;
                }
                Onset {
                    start: time.midpoint(*then),
                    cut: false,
                }
            }
        };
        // In a dissolve, or after a shot of one sample, the picture has not settled yet.
        if is_abrupt && cut != Some(time) {
            self.waiting_cut = Some(time);
        }
        self.kept = Some((signature, time));
        Some(onset)
    }

    fn is_abrupt(&mut self, signature: &Signature) -> bool {
        let Some(previous) = self.previous.replace(signature.clone()) else {
            return true;
        };
        let change = previous.distance(signature);
        let mut recent = Vec::from(self.recent_changes.clone());
        recent.sort_by(f32::total_cmp);
        // The lower median, since every other sample of a slide show may be a cut.
        let usual = recent.get(recent.len().saturating_sub(1) / 2);
        if self.recent_changes.len() == RECENT_SAMPLES {
            self.recent_changes.pop_front();
        }
        self.recent_changes.push_back(change);
        change > NOISE + ABRUPT * usual.unwrap_or(&0.0)
    }
}

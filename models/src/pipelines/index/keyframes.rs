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
/// More counts as no more, so that constant motion keeps a frame every two seconds.
const MAX_CHANGE: f32 = 40.0;
const MIN_SPACING: f64 = 1.0;
/// What pops up is the box of cells that change by more than the mean, and than this.
const MIN_CELL_CHANGE: f32 = 8.0;
/// It is at least this many cells wide and high, at most this share of the picture, and holds at
/// least this share of all the squared change.
const MIN_PART_CELLS: usize = 2;
const MAX_PART_AREA: f32 = 0.45;
const MIN_PART_SHARE: f32 = 0.7;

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

    /// The box around all that differs from `before`, in shares of the sides, if that is a small
    /// part of the picture.
    fn changed_part(&self, before: &Self) -> Option<[f32; 4]> {
        const SIDE: usize = CELLS as usize;
        let cells = self.0.chunks(3).zip(before.0.chunks(3));
        let changes = Vec::from_iter(cells.map(|(now, then)| distance(now, then)));
        let usual = (changes.iter().sum::<f32>() / changes.len() as f32).max(MIN_CELL_CHANGE);
        let within = |[x1, y1, x2, y2]: [usize; 4]| {
            let rows = changes[y1 * SIDE..y2 * SIDE].chunks(SIDE);
            rows.flat_map(move |row| &row[x1..x2])
        };
        let ranges =
            || (0..SIDE).flat_map(|from| (from + MIN_PART_CELLS..=SIDE).map(move |to| (from, to)));
        let boxes = ranges().flat_map(|(y1, y2)| ranges().map(move |(x1, x2)| [x1, y1, x2, y2]));
        let excess = |part| (within(part).map(|change| change - usual).sum::<f32>(), part);
        let (excess, part) = boxes.map(excess).max_by(|a, b| a.0.total_cmp(&b.0))?;
        let energy = |part| within(part).map(|change| change * change).sum::<f32>();
        let area = within(part).count() as f32 / changes.len() as f32;
        let is_local =
            area <= MAX_PART_AREA && energy(part) >= MIN_PART_SHARE * energy([0, 0, SIDE, SIDE]);
        (excess > 0.0 && is_local).then(|| part.map(|edge| edge as f32 / SIDE as f32))
    }
}

/// The root mean square, in which a large change in one place outweighs a faint one everywhere.
fn distance(levels: &[u8], others: &[u8]) -> f32 {
    let gaps = levels.iter().zip(others).map(|(a, b)| a.abs_diff(*b));
    let squares: f32 = gaps.map(|gap| f32::from(gap).powi(2)).sum();
    (squares / levels.len() as f32).sqrt()
}

/// The stretch that a kept frame stands for begins here.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Onset {
    pub start: f64,
    pub cut: bool,
}

pub struct Keyframe {
    pub onset: Onset,
    /// Left, top, right and bottom of what has popped up, in shares of the sides. It is embedded
    /// too, because the vector of the whole frame is mostly about the scene around it.
    pub part: Option<[f32; 4]>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Selector {
    previous: Option<Signature>,
    kept: Option<(Signature, f64)>,
    recent_changes: VecDeque<f32>,
    /// The sample at a cut may be half of a dissolve, so one after it is kept.
    waiting: Option<Onset>,
}

impl Selector {
    /// Takes the next sample, and says whether to keep it.
    pub fn push(&mut self, time: f64, signature: Signature, is_last: bool) -> Option<Keyframe> {
        let is_abrupt = self.is_abrupt(&signature);
        if is_abrupt && self.waiting.is_none() {
            self.waiting = Some(Onset {
                start: time,
                cut: true,
            });
            if !is_last {
                return None;
            }
        }
        let onset = match &self.kept {
            None => self.waiting.take()?,
            Some((_, then)) if time - then < MIN_SPACING && !is_last => return None,
            Some((kept, then)) => match (self.waiting.take(), distance(&kept.0, &signature.0)) {
                // Nothing has changed, or a flash has come and gone.
                (_, ..=NOISE) => return None,
                (Some(onset), _) => onset,
                (None, change) if change.min(MAX_CHANGE) * (time - then) as f32 >= DRIFT => Onset {
                    start: time.midpoint(*then),
                    cut: false,
                },
                _ => return None,
            },
        };
        // In a dissolve, or as something rushes by, the picture has not settled yet.
        let start = time + SAMPLE_SECONDS;
        self.waiting = is_abrupt.then_some(Onset { start, cut: false });
        let before = self.kept.take().filter(|_| onset.cut || is_abrupt);
        let part = before.and_then(|(before, _)| signature.changed_part(&before));
        self.kept = Some((signature, time));
        Some(Keyframe { onset, part })
    }

    fn is_abrupt(&mut self, signature: &Signature) -> bool {
        let Some(previous) = self.previous.replace(signature.clone()) else {
            return true;
        };
        let change = distance(&previous.0, &signature.0);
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

#[cfg(test)]
mod tests {
    use image::Rgb;

    use super::*;

    /// The time of each frame that is kept of a grey video with a square of another grey.
    fn kept(seconds: usize, greys: impl Fn(f64) -> (u8, u8)) -> Vec<(f64, bool)> {
        let mut selector = Selector::default();
        let keep = |sample| {
            let time = sample as f64 * SAMPLE_SECONDS;
            let (ground, square) = greys(time);
            let pixel = |x, y| Rgb([if x < 8 && y < 8 { square } else { ground }; 3]);
            let signature = Signature::of(&RgbImage::from_fn(24, 24, pixel));
            let kept = selector.push(time, signature, sample + 1 == 2 * seconds)?;
            Some((time, kept.onset.cut))
        };
        (0..2 * seconds).filter_map(keep).collect()
    }

    #[test]
    fn a_still_picture_is_kept_once_and_a_flash_not_at_all() {
        let flash = |time| if time == 50.0 { (255, 255) } else { (90, 90) };
        assert_eq!(kept(300, flash), [(0.5, true)]);
    }

    #[test]
    fn something_that_pops_up_in_a_long_take_is_kept() {
        let flicker = |time: f64| 90 + (2.0 * time) as u8 % 2;
        let square = |time| {
            if (20.0..23.0).contains(&time) {
                200
            } else {
                90
            }
        };
        let frames = kept(40, |time| (flicker(time), square(time)));
        assert_eq!(frames, [(0.5, true), (20.5, true), (23.5, true)]);
    }

    #[test]
    fn only_a_change_in_one_place_has_a_part() {
        let picture = |ground: u8, square: u8| {
            let is_inside = |x, y| (6..12).contains(&x) && y < 12;
            let pixel = |x, y| Rgb([if is_inside(x, y) { square } else { ground }; 3]);
            Signature::of(&RgbImage::from_fn(24, 24, pixel))
        };
        let before = picture(90, 90);
        assert_eq!(
            picture(93, 200).changed_part(&before),
            Some([0.25, 0.0, 0.5, 0.5])
        );
        assert_eq!(picture(20, 200).changed_part(&before), None);
        assert_eq!(picture(90, 93).changed_part(&before), None);
    }

    #[test]
    fn slow_change_adds_up() {
        let frames = kept(40, |time| ((2.0 * time) as u8, (2.0 * time) as u8));
        let times = Vec::from_iter(frames.iter().map(|(time, _)| *time));
        assert_eq!(times, [0.5, 7.0, 13.5, 20.0, 26.5, 33.0, 39.5]);
    }

    #[test]
    fn each_page_of_a_slide_show_is_kept_and_turmoil_has_a_floor() {
        let pages = kept(6, |time| (40 * time as u8, 0));
        assert_eq!(
            pages,
            [0.5, 1.5, 2.5, 3.5, 4.5, 5.5].map(|time| (time, true))
        );
        let turmoil = kept(100, |time| ((((2.0 * time) as usize * 97) % 256) as u8, 0));
        assert!((45..=55).contains(&turmoil.len()), "{turmoil:?}");
    }
}

//! A set of an image's pixels, held as runs so that its cost follows its outline and not its area.

use serde::{Deserialize, Serialize};

use super::{Mapping, PixelBox};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mask {
    size: (u32, u32),
    /// `[y, first x, last x + 1]`, in reading order, neither empty nor touching.
    runs: Vec<[u32; 3]>,
}

impl Mask {
    /// With no pixel set.
    pub fn empty(size: (u32, u32)) -> Self {
        Self {
            size,
            runs: Vec::new(),
        }
    }

    pub fn from_fn(size: (u32, u32), mut is_set: impl FnMut(u32, u32) -> bool) -> Self {
        let mut mask = Self::empty(size);
        for y in 0..size.1 {
            mask.add_row(y, 0, (0..size.0).map(|x| is_set(x, y)));
        }
        mask
    }

    /// Sets the pixels of row `y` from column `first` on. Rows must come in reading order.
    pub(crate) fn add_row(&mut self, y: u32, first: u32, pixels: impl IntoIterator<Item = bool>) {
        let (mut x, mut start) = (first, None);
        for is_set in pixels.into_iter().chain([false]) {
            match (is_set, start) {
                (true, None) => start = Some(x),
                (false, Some(from)) => {
                    self.add_run(y, from, x);
                    start = None;
                }
                _ => {}
            }
            x += 1;
        }
    }

    fn add_run(&mut self, y: u32, from: u32, to: u32) {
        match self.runs.last_mut() {
            _ if from >= to => {}
            Some([row, _, end]) if *row == y && *end >= from => *end = to.max(*end),
            _ => self.runs.push([y, from, to]),
        }
    }

    /// The width and height of its image.
    pub fn size(&self) -> (u32, u32) {
        self.size
    }

    /// Each stretch of set pixels as `[y, first x, last x + 1]`, in reading order.
    pub fn runs(&self) -> &[[u32; 3]] {
        &self.runs
    }

    /// In pixels.
    pub fn area(&self) -> u64 {
        let lengths = self.runs.iter().map(|[_, from, to]| u64::from(to - from));
        lengths.sum()
    }

    pub fn contains(&self, x: u32, y: u32) -> bool {
        let after = self.runs.partition_point(|run| (run[0], run[1]) <= (y, x));
        self.runs[..after]
            .last()
            .is_some_and(|&[row, _, end]| row == y && x < end)
    }

    /// The smallest box around it; `None` if it is empty.
    pub fn bounds(&self) -> Option<PixelBox> {
        let left = self.runs.iter().map(|run| run[1]).min()?;
        let right = self.runs.iter().map(|run| run[2]).max()?;
        let corners = [left, self.runs.first()?[0], right, self.runs.last()?[0] + 1];
        Some(corners.map(|at| at as f32).into())
    }

    /// The mean of its pixels' centres; `None` if it is empty.
    pub fn centroid(&self) -> Option<[f64; 2]> {
        let sums = self.runs.iter().fold([0.0; 2], |[x, y], run| {
            let [row, from, to] = run.map(f64::from);
            let length = to - from;
            [x + length * (from + to) / 2.0, y + length * (row + 0.5)]
        });
        let area = self.area();
        (area > 0).then(|| sums.map(|sum| sum / area as f64))
    }

    /// How many pixels it shares with another mask of the same image.
    pub fn shared_area(&self, other: &Self) -> u64 {
        let (mut ours, mut theirs, mut shared) = (&self.runs[..], &other.runs[..], 0);
        while let ([a, our_rest @ ..], [b, their_rest @ ..]) = (ours, theirs) {
            if a[0] == b[0] {
                shared += u64::from(a[2].min(b[2]).saturating_sub(a[1].max(b[1])));
            }
            match (a[0], a[2]) <= (b[0], b[2]) {
                true => ours = our_rest,
                false => theirs = their_rest,
            }
        }
        shared
    }

    /// Intersection over union; 0 if both are empty.
    pub fn iou(&self, other: &Self) -> f64 {
        let shared = self.shared_area(other);
        shared as f64 / (self.area() + other.area() - shared).max(1) as f64
    }

    /// The mask on another view of its picture, which has `size`. A pixel is set if its centre is.
    pub fn mapped(&self, mapping: Mapping, size: (u32, u32)) -> Self {
        let first_pixel = |at: u32, axis: usize, most: u32| {
            let edge = f64::from(at) * mapping.scale[axis] + mapping.offset[axis];
            ((edge - 0.5).ceil() as u32).min(most)
        };
        let mut mapped = Self::empty(size);
        for row in self.runs.chunk_by(|a, b| a[0] == b[0]) {
            for y in first_pixel(row[0][0], 1, size.1)..first_pixel(row[0][0] + 1, 1, size.1) {
                for &[_, from, to] in row {
                    mapped.add_run(y, first_pixel(from, 0, size.0), first_pixel(to, 0, size.0));
                }
            }
        }
        mapped
    }

    /// A byte a pixel, row by row: 255 where it is set and 0 elsewhere.
    pub fn bytes(&self) -> Vec<u8> {
        let width = self.size.0 as usize;
        let mut bytes = vec![0; width * self.size.1 as usize];
        for run in &self.runs {
            let [y, from, to] = run.map(|at| at as usize);
            bytes[y * width..][from..to].fill(255);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: (u32, u32) = (23, 11);

    fn speckled(seed: u32) -> impl Fn(u32, u32) -> bool {
        move |x, y| (x / 2 * 7 + y * 13 + seed).wrapping_mul(2_654_435_761) >> 30 < 2
    }

    fn pixels() -> impl Iterator<Item = (u32, u32)> {
        (0..SIZE.1).flat_map(|y| (0..SIZE.0).map(move |x| (x, y)))
    }

    #[test]
    fn runs_agree_with_counting_pixels() {
        for seed in 0..20 {
            let (a, b) = (speckled(seed), speckled(seed * 5 + 1));
            let (first, second) = (Mask::from_fn(SIZE, &a), Mask::from_fn(SIZE, &b));
            let both = pixels().filter(|&(x, y)| a(x, y) && b(x, y)).count();
            assert_eq!(first.shared_area(&second), both as u64);
            for ((x, y), byte) in pixels().zip(first.bytes()) {
                assert_eq!((first.contains(x, y), byte == 255), (a(x, y), a(x, y)));
            }
        }
    }

    #[test]
    fn a_rectangle_is_measured_and_mapped_exactly() {
        let mask = Mask::from_fn(SIZE, |x, y| (4..10).contains(&x) && (2..5).contains(&y));
        assert_eq!((mask.area(), mask.centroid()), (18, Some([7.0, 3.5])));
        let mapping = Mapping {
            scale: [2.0, 3.0],
            offset: [-10.0, 1.0],
        };
        let mapped = mask.mapped(mapping, (40, 14));
        assert_eq!(mapped.bounds(), Some([0.0, 7.0, 10.0, 14.0].into()));
        assert_eq!(mapped.area(), 70);
        assert_eq!(Mask::empty(SIZE).bounds(), None);
    }
}

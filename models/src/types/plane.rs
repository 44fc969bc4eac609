//! A grid of numbers on the host, such as a mask's logits, resampled as torch's bilinear
//! `interpolate` does without aligned corners or anti-aliasing.

use super::{Mask, Size};

#[derive(Clone)]
pub struct Plane {
    pub size: Size,
    /// Row by row.
    pub values: Vec<f32>,
}

/// The inputs of one output along an axis, with their weights. The first and last are the outermost.
type Taps<const N: usize> = [(usize, f32); N];

fn taps(from: usize, to: usize) -> Vec<Taps<2>> {
    let scale = from as f32 / to as f32;
    let taps = |output: usize| {
        let at = (scale * (output as f32 + 0.5) - 0.5).max(0.0);
        let first = (at as usize).min(from - 1);
        let share = at - first as f32;
        [(first, 1.0 - share), ((first + 1).min(from - 1), share)]
    };
    (0..to).map(taps).collect()
}

/// From `from` to `via`, and from the first `kept` of those to `to`.
fn taps_after_cut(from: usize, via: usize, kept: usize, to: usize) -> Vec<Taps<4>> {
    let earlier = taps(from, via);
    let through = |later: Taps<2>| {
        let [[a, b], [c, d]] =
            later.map(|(at, share)| earlier[at].map(|(input, weight)| (input, weight * share)));
        [a, b, c, d]
    };
    taps(kept, to).into_iter().map(through).collect()
}

fn blend<const N: usize>(row: &[f32], taps: &Taps<N>) -> f32 {
    taps.iter().map(|&(at, weight)| row[at] * weight).sum()
}

impl Plane {
    pub fn resized(&self, size: Size) -> Self {
        let columns = taps(self.size.0, size.0);
        let (mut values, mut row) = (Vec::with_capacity(size.0 * size.1), Vec::new());
        for taps in taps(self.size.1, size.1) {
            self.blend_rows(&taps, &mut row);
            values.extend(columns.iter().map(|taps| blend(&row, taps)));
        }
        Self { size, values }
    }

    /// Where the plane, resized to `size`, is above `threshold`. The large plane is never held,
    /// and only the stretch of each row that can be above it is computed.
    pub fn above(&self, threshold: f32, size: (u32, u32)) -> Mask {
        let columns = taps(self.size.0, size.0 as usize);
        self.sampled_above(threshold, &columns, &taps(self.size.1, size.1 as usize))
    }

    /// [`Self::above`], of the top left `kept` of the plane resized to `via`.
    pub fn above_after_cut(&self, threshold: f32, via: Size, kept: Size, size: (u32, u32)) -> Mask {
        let columns = taps_after_cut(self.size.0, via.0, kept.0, size.0 as usize);
        let rows = taps_after_cut(self.size.1, via.1, kept.1, size.1 as usize);
        self.sampled_above(threshold, &columns, &rows)
    }

    fn sampled_above<const N: usize>(
        &self,
        threshold: f32,
        columns: &[Taps<N>],
        rows: &[Taps<N>],
    ) -> Mask {
        let mut mask = Mask::empty((columns.len() as u32, rows.len() as u32));
        let mut row = Vec::new();
        for (y, taps) in (0..).zip(rows) {
            self.blend_rows(taps, &mut row);
            let is_above = |&value: &f32| value > threshold;
            let (first, last) = (
                row.iter().position(is_above),
                row.iter().rposition(is_above),
            );
            let Some((first, last)) = first.zip(last) else {
                continue;
            };
            let start = columns.partition_point(|taps| taps[N - 1].0 < first);
            let end = columns.partition_point(|taps| taps[0].0 <= last);
            let stretch = columns[start..end].iter();
            let pixels = stretch.map(|taps| blend(&row, taps) > threshold);
            mask.add_row(y, start as u32, pixels);
        }
        mask
    }

    fn blend_rows<const N: usize>(&self, taps: &Taps<N>, row: &mut Vec<f32>) {
        row.clear();
        row.resize(self.size.0, 0.0);
        for &(y, weight) in taps {
            let pairs = row.iter_mut().zip(&self.values[y * self.size.0..]);
            pairs.for_each(|(sum, value)| *sum += value * weight);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholding_by_stretches_equals_thresholding_the_resized_plane() {
        let values = (0..9 * 7).map(|at| (at as f32 * 1.7).sin() - 0.6).collect();
        let plane = Plane {
            size: (9, 7),
            values,
        };
        for (width, height) in [(1, 1), (4, 3), (9, 7), (50, 31)] {
            let large = plane.resized((width as usize, height as usize)).values;
            let is_set = |x, y| large[(y * width + x) as usize] > 0.0;
            let size = (width, height);
            assert_eq!(plane.above(0.0, size), Mask::from_fn(size, is_set));

            let padded = plane.resized((36, 28)).values;
            let rows = padded.chunks(36).take(22);
            let cut = Plane {
                size: (33, 22),
                values: rows.flat_map(|row| &row[..33]).copied().collect(),
            };
            let at_once = plane.above_after_cut(0.0, (36, 28), cut.size, size);
            assert_eq!(at_once, cut.above(0.0, size));
        }
    }
}

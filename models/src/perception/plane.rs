//! A grid of numbers on the host, such as a mask's logits, resampled as torch's bilinear
//! `interpolate` does without aligned corners or anti-aliasing.

use super::Mask;
use crate::patches::Size;

#[derive(Clone)]
pub struct Plane {
    pub size: Size,
    /// Row by row.
    pub values: Vec<f32>,
}

/// Two neighbouring inputs, and the weight of the second.
type Tap = (usize, usize, f32);

fn taps(from: usize, to: usize) -> Vec<Tap> {
    let scale = from as f32 / to as f32;
    let tap = |output: usize| {
        let at = (scale * (output as f32 + 0.5) - 0.5).max(0.0);
        let first = (at as usize).min(from - 1);
        (first, (first + 1).min(from - 1), at - first as f32)
    };
    (0..to).map(tap).collect()
}

fn blend(a: f32, b: f32, weight: f32) -> f32 {
    a * (1.0 - weight) + b * weight
}

impl Plane {
    pub fn resized(&self, size: Size) -> Self {
        let columns = taps(self.size.0, size.0);
        let (mut values, mut row) = (Vec::with_capacity(size.0 * size.1), Vec::new());
        for tap in taps(self.size.1, size.1) {
            self.blend_rows(tap, &mut row);
            values.extend(columns.iter().map(|&(a, b, t)| blend(row[a], row[b], t)));
        }
        Self { size, values }
    }

    /// Where the plane, resized to `size`, is above `threshold`. The large plane is never held,
    /// and only the stretch of each row that can be above it is computed.
    pub fn above(&self, threshold: f32, size: (u32, u32)) -> Mask {
        let columns = taps(self.size.0, size.0 as usize);
        let (mut mask, mut row) = (Mask::empty(size), Vec::new());
        for (y, tap) in (0..).zip(taps(self.size.1, size.1 as usize)) {
            self.blend_rows(tap, &mut row);
            let is_above = |&value: &f32| value > threshold;
            let (first, last) = (
                row.iter().position(is_above),
                row.iter().rposition(is_above),
            );
            let Some((first, last)) = first.zip(last) else {
                continue;
            };
            let start = columns.partition_point(|tap| tap.1 < first);
            let end = columns.partition_point(|tap| tap.0 <= last);
            let stretch = columns[start..end].iter();
            let pixels = stretch.map(|&(a, b, t)| blend(row[a], row[b], t) > threshold);
            mask.add_row(y, start as u32, pixels);
        }
        mask
    }

    fn blend_rows(&self, (first, second, weight): Tap, row: &mut Vec<f32>) {
        let line = |y: usize| &self.values[y * self.size.0..][..self.size.0];
        row.clear();
        let pairs = line(first).iter().zip(line(second));
        row.extend(pairs.map(|(&a, &b)| blend(a, b, weight)));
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
        }
    }
}

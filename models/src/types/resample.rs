//! Separable resampling on the host, with the filters of torch's `interpolate` and of OpenCV.
//! Only [`area`] antialiases.

use rayon::prelude::*;

/// The inputs of one output on one axis, with their weights.
pub type Taps = Vec<(usize, f32)>;

#[derive(Clone, Copy)]
pub enum Interpolation {
    Linear,
    /// Keys' cubic with a = -0.75, which is sharper than Pillow's.
    Cubic,
}

impl Interpolation {
    /// For the point `at` among `len` samples, the first of which covers 0 to 1.
    pub fn taps(self, at: f64, len: usize) -> Taps {
        let (reach, weight): (isize, fn(f64) -> f64) = match self {
            Self::Linear => (1, |x| 1.0 - x),
            Self::Cubic => (2, |x| match x <= 1.0 {
                true => (1.25 * x - 2.25) * x * x + 1.0,
                false => ((-0.75 * x + 3.75) * x - 6.0) * x + 3.0,
            }),
        };
        let (centre, last) = (at - 0.5, len as isize - 1);
        let below = centre.floor() as isize;
        let tap = |input: isize| {
            let weight = weight((input as f64 - centre).abs());
            (input.clamp(0, last) as usize, weight as f32)
        };
        (below + 1 - reach..=below + reach).map(tap).collect()
    }

    /// `to` outputs, each `step` inputs wide.
    pub fn stepping(self, from: usize, to: usize, step: f64) -> Vec<Taps> {
        let centres = (0..to).map(|output| (output as f64 + 0.5) * step);
        centres.map(|at| self.taps(at, from)).collect()
    }

    pub fn resizing(self, from: usize, to: usize) -> Vec<Taps> {
        self.stepping(from, to, from as f64 / to as f64)
    }
}

/// Shrinks by the mean of what each output covers.
pub fn area(from: usize, to: usize) -> Vec<Taps> {
    // In units of which an input has `to` and an output `from`, all edges are whole.
    let taps = |output: usize| {
        let (start, end) = (output * from, (output + 1) * from);
        let tap = |input: usize| {
            let covered = end.min((input + 1) * to) - start.max(input * to);
            (input, (covered as f64 / from as f64) as f32)
        };
        (start / to..end.div_ceil(to)).map(tap).collect()
    };
    (0..to).map(taps).collect()
}

/// Resamples rows of `width` pixels of `channels` values each, across and then down.
pub fn resample<T: Copy + Into<f32> + Sync>(
    values: &[T],
    (width, channels): (usize, usize),
    across: &[Taps],
    down: &[Taps],
) -> Vec<f32> {
    let row_len = across.len() * channels;
    let mut rows = vec![0.0; values.len() / (width * channels) * row_len];
    rows.par_chunks_mut(row_len)
        .zip(values.par_chunks(width * channels))
        .for_each(|(row, inputs)| {
            for (pixel, taps) in row.chunks_mut(channels).zip(across) {
                accumulate(pixel, inputs, taps);
            }
        });
    let mut out = vec![0.0; down.len() * row_len];
    out.par_chunks_mut(row_len)
        .zip(down)
        .for_each(|(row, taps)| accumulate(row, &rows, taps));
    out
}

/// Adds to `sums` the runs of `inputs`, each as long as itself, that `taps` name.
fn accumulate<T: Copy + Into<f32>>(sums: &mut [f32], inputs: &[T], taps: &Taps) {
    for &(input, weight) in taps {
        let run = &inputs[input * sums.len()..];
        for (sum, &value) in sums.iter_mut().zip(run) {
            *sum += value.into() * weight;
        }
    }
}

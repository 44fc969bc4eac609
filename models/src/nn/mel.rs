//! Power spectra, and log-mel features as Whisper defines them.

use std::f64::consts::TAU;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};
use vlrig_media::SAMPLE_RATE;

pub const HOP: usize = 160;
const FRAME: usize = 400;
const MIN_POWER: f32 = 1e-10;
/// How many powers of ten below a window's loudest cell still count.
const DYNAMIC_RANGE: f32 = 8.0;

/// The power spectra of Hann-windowed frames.
pub struct Spectrum {
    transform: Arc<dyn RealToComplex<f32>>,
    hann: Vec<f32>,
    frame: Vec<f32>,
    bins: Vec<realfft::num_complex::Complex32>,
    scratch: Vec<realfft::num_complex::Complex32>,
    power: Vec<f32>,
}

impl Spectrum {
    pub fn new(len: usize) -> Self {
        let transform = RealFftPlanner::new().plan_fft_forward(len);
        Self {
            hann: (0..len)
                .map(|at| (0.5 - 0.5 * (TAU * at as f64 / len as f64).cos()) as f32)
                .collect(),
            frame: transform.make_input_vec(),
            bins: transform.make_output_vec(),
            scratch: transform.make_scratch_vec(),
            power: Vec::new(),
            transform,
        }
    }

    /// Of the frame whose samples `sample` gives by index.
    pub fn power(&mut self, sample: impl Fn(usize) -> f32) -> &[f32] {
        for (at, (cell, weight)) in self.frame.iter_mut().zip(&self.hann).enumerate() {
            *cell = sample(at) * weight;
        }
        self.transform
            .process_with_scratch(&mut self.frame, &mut self.bins, &mut self.scratch)
            .expect("the transform made these buffers");
        self.power.clear();
        self.power
            .extend(self.bins.iter().map(|bin| bin.norm_sqr()));
        &self.power
    }
}

/// Slaney's scale: linear up to 1 kHz, which is mel 15, and logarithmic above.
fn hertz(mel: f64) -> f64 {
    if mel < 15.0 {
        mel * 200.0 / 3.0
    } else {
        1000.0 * 6.4f64.powf((mel - 15.0) / 27.0)
    }
}

/// Triangles of equal area, each as its first frequency bin and its weights from there on.
fn filters(count: usize) -> Vec<(usize, Vec<f32>)> {
    let rate = f64::from(SAMPLE_RATE);
    let highest = 15.0 + 27.0 * (rate / 2000.0).log(6.4);
    let filter = |index: usize| {
        let [low, peak, high] =
            [0, 1, 2].map(|edge| hertz(highest * (index + edge) as f64 / (count + 1) as f64));
        let bin_width = rate / FRAME as f64;
        let first = (low / bin_width).ceil() as usize;
        let weights = (first..=(high / bin_width) as usize).map(|bin| {
            let at = bin as f64 * bin_width;
            let height = ((at - low) / (peak - low)).min((high - at) / (high - peak));
            (height * 2.0 / (high - low)) as f32
        });
        (first, weights.collect())
    };
    (0..count).map(filter).collect()
}

/// `[frames, bins]` for `samples` times `gain`, followed by silence up to `frames` hops.
pub fn log_mel(samples: &[f32], gain: f32, frames: usize, bins: usize) -> Vec<f32> {
    let (filters, mut spectrum) = (filters(bins), Spectrum::new(FRAME));
    let last = frames * HOP - 1;
    let sounding = (samples.len() + FRAME / 2).div_ceil(HOP);
    let mut cells = vec![MIN_POWER.log10(); frames * bins];
    for (frame, row) in cells.chunks_exact_mut(bins).enumerate().take(sounding) {
        // Frames are centred, and the window is mirrored at both of its ends.
        let power = spectrum.power(|at| {
            let mirrored = last.abs_diff(last.abs_diff((frame * HOP + at).abs_diff(FRAME / 2)));
            samples.get(mirrored).map_or(0.0, |sample| sample * gain)
        });
        for (cell, (first, weights)) in row.iter_mut().zip(&filters) {
            let weighted = power[*first..].iter().zip(weights).map(|(a, b)| a * b);
            *cell = weighted.sum::<f32>().max(MIN_POWER).log10();
        }
    }
    let floor = cells.iter().copied().fold(f32::MIN, f32::max) - DYNAMIC_RANGE;
    for cell in &mut cells {
        *cell = (cell.max(floor) + 4.0) / 4.0;
    }
    cells
}

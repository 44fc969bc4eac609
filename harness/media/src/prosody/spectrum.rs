//! The power spectrum of one windowed frame.

use std::f32::consts::TAU;
use std::sync::Arc;

use realfft::num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};

use crate::libav::SAMPLE_RATE;

pub struct Spectrum {
    window: Vec<f32>,
    fft: Arc<dyn RealToComplex<f32>>,
    frame: Vec<f32>,
    bins: Vec<Complex32>,
    scratch: Vec<Complex32>,
}

impl Spectrum {
    /// A raised-cosine window of `length` samples, whose ends have the height `edge`, padded with
    /// zeros to `size`.
    pub fn new(length: usize, edge: f32, size: usize) -> Self {
        let height = |at: usize| {
            let hann = 0.5 - 0.5 * (TAU * (at as f32 + 0.5) / length as f32).cos();
            edge + (1.0 - edge) * hann
        };
        let fft = RealFftPlanner::new().plan_fft_forward(size);
        Self {
            window: (0..length).map(height).collect(),
            frame: fft.make_input_vec(),
            bins: fft.make_output_vec(),
            scratch: fft.make_scratch_vec(),
            fft,
        }
    }

    pub fn window(&self) -> &[f32] {
        &self.window
    }

    /// Each bin's frequency in hertz.
    pub fn frequencies(&self) -> impl Iterator<Item = f32> + use<> {
        let step = SAMPLE_RATE as f32 / self.frame.len() as f32;
        (0..self.bins.len()).map(move |bin| bin as f32 * step)
    }

    /// The frame around `centre`, without its mean. The bins add up to its mean square.
    pub fn power(&mut self, samples: &[f32], centre: usize) -> impl Iterator<Item = f32> {
        let half = self.window.len() / 2;
        let present = &samples[centre.saturating_sub(half)..samples.len().min(centre + half)];
        let mean = present.iter().copied().map(tame).sum::<f32>() / present.len() as f32;
        self.frame.fill(0.0);
        let slots = self.frame.iter_mut().zip(&self.window);
        for ((slot, weight), &sample) in slots.skip(half.saturating_sub(centre)).zip(present) {
            *slot = (tame(sample) - mean) * weight;
        }
        self.fft
            .process_with_scratch(&mut self.frame, &mut self.bins, &mut self.scratch)
            .expect("the plan made these buffers");
        let energy: f32 = self.window.iter().map(|weight| weight * weight).sum();
        let scale = 2.0 / (energy * self.frame.len() as f32);
        self.bins.iter().map(move |bin| bin.norm_sqr() * scale)
    }
}

/// A file of floats can hold anything. The bound is far above full scale, and keeps squares finite.
pub fn tame(sample: f32) -> f32 {
    if sample.abs() < 1e6 { sample } else { 0.0 }
}

//! The pitches that one frame might have.
//!
//! This is Boersma's method: the frame's autocorrelation, divided by that of its window, is near 1
//! at each multiple of the period, however few periods the window holds.

use std::sync::Arc;

use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner};

use super::spectrum::{Spectrum, tame};
use crate::audio::Samples;
use crate::error::Result;
use crate::libav::SAMPLE_RATE;

const LOWEST_HZ: usize = 55;
const HIGHEST_HZ: usize = 1000;
const MIN_LAG: usize = SAMPLE_RATE as usize / HIGHEST_HZ;
const MAX_LAG: usize = SAMPLE_RATE as usize / LOWEST_HZ + 1;
/// 60 ms, which holds three periods of the lowest pitch.
const WINDOW: usize = 960;
/// Leaves room for the longest lag, so that the correlation does not wrap around.
const SIZE: usize = 1280;
/// Above this lie hiss and harmonics whose peaks are too sharp to find between two lags.
const LOW_PASS_HZ: f32 = 1500.0;
/// Below this lies rumble.
const HIGH_PASS_HZ: f32 = 60.0;

/// The correlation at which voiced and unvoiced are equally likely.
const VOICING: f32 = 0.45;
/// Twice the period correlates as well as the period, so each octave down costs this much.
const OCTAVE_COST: f32 = 0.02;
/// Breath through a resonance, as in "sh", looks like a high pitch, but not for this many samples.
const RINGING: f32 = 110.0;
/// The correlation that a voice keeps that long. Lower, hiss gets a pitch; higher, screams lose theirs.
const STILL_PERIODIC: f32 = 0.33;
/// Frames this far below the clip's own level are background, however periodic.
const BACKGROUND_DB: f32 = 24.0;
const SILENCE_DB: f32 = -60.0;
/// Over this many decibels above the background, "unvoiced" loses its head start.
const FADE_DB: f32 = 6.0;
pub const MAX_CANDIDATES: usize = 6;

#[derive(Clone, Copy)]
pub struct Candidate {
    /// In semitones above 27.5 Hz; `None` is the candidate "unvoiced".
    pub pitch: Option<f32>,
    pub strength: f32,
}

pub struct Analysis {
    pub centre: usize,
    /// In decibels below full scale.
    pub level: f32,
    /// "Unvoiced", then at most [`MAX_CANDIDATES`] pitches.
    pub candidates: Vec<Candidate>,
}

pub struct Periodicity {
    background: f32,
    spectrum: Spectrum,
    band: Vec<f32>,
    window_correlation: Vec<f32>,
    inverse: Arc<dyn ComplexToReal<f32>>,
    power: Vec<Complex32>,
    correlation: Vec<f32>,
    scratch: Vec<Complex32>,
}

impl Periodicity {
    pub fn new(samples: &Samples) -> Result<Self> {
        let spectrum = Spectrum::new(WINDOW, 0.0, SIZE);
        let passed = |hz: f32| {
            1.0 / ((1.0 + (hz / LOW_PASS_HZ).powi(4)) * (1.0 + (HIGH_PASS_HZ / hz).powi(8)))
        };
        let window = spectrum.window();
        let overlap = |lag: usize| window.iter().zip(&window[lag..]).map(|(a, b)| a * b).sum();
        let inverse = RealFftPlanner::new().plan_fft_inverse(SIZE);
        Ok(Self {
            background: (decibels(variance(samples)?) - BACKGROUND_DB).max(SILENCE_DB),
            band: spectrum.frequencies().map(passed).collect(),
            window_correlation: (0..=MAX_LAG + 1).map(overlap).collect(),
            power: inverse.make_input_vec(),
            correlation: inverse.make_output_vec(),
            scratch: inverse.make_scratch_vec(),
            spectrum,
            inverse,
        })
    }

    /// `near` holds the samples from number `first` on.
    pub fn at(&mut self, near: &[f32], first: usize, centre: usize) -> Analysis {
        let power = self.spectrum.power(near, centre - first);
        for ((slot, power), passed) in self.power.iter_mut().zip(power).zip(&self.band) {
            *slot = Complex32::from(power * passed);
        }
        let level = decibels(self.power.iter().map(|bin| bin.re).sum());
        let faintness = 1.0 - (level - self.background) / FADE_DB;
        let mut candidates = vec![Candidate {
            pitch: None,
            strength: VOICING + (1.0 - VOICING) * faintness.clamp(0.0, 1.0),
        }];
        if level > self.background {
            candidates.extend(self.peaks());
        }
        Analysis {
            centre,
            level,
            candidates,
        }
    }

    /// The best peaks of the correlation, each placed between lags by a parabola.
    fn peaks(&mut self) -> Vec<Candidate> {
        self.inverse
            .process_with_scratch(&mut self.power, &mut self.correlation, &mut self.scratch)
            .expect("the plan made these buffers, and a power spectrum is real");
        let scale = self.window_correlation[0] / self.correlation[0];
        for (value, window) in self.correlation.iter_mut().zip(&self.window_correlation) {
            *value *= scale / window;
        }
        let peak = |lag: usize| {
            let [before, here, after] = [lag - 1, lag, lag + 1].map(|at| self.correlation[at]);
            (here > before && here >= after && here > VOICING / 2.0).then(|| {
                let shift = 0.5 * (after - before) / ((here - before) + (here - after));
                let height = here + 0.25 * (after - before) * shift;
                let period = lag as f32 + shift;
                let hz = SAMPLE_RATE as f32 / period;
                // A changing level can push the ratio past 1, which is no sign of periodicity.
                let height = height.min(1.0 / height);
                // Only a veto. A gliding voice fades over several periods too, and if that lowered
                // its strength the octave below would win.
                let lasting = self.lasting(period);
                let height = if lasting > STILL_PERIODIC {
                    height
                } else {
                    height.min(lasting)
                };
                Candidate {
                    pitch: Some(12.0 * (hz / 27.5).log2()),
                    strength: height + OCTAVE_COST * (hz / LOWEST_HZ as f32).log2(),
                }
            })
        };
        let mut peaks: Vec<_> = (MIN_LAG..=MAX_LAG).filter_map(peak).collect();
        peaks.sort_by(|a, b| b.strength.total_cmp(&a.strength));
        peaks.truncate(MAX_CANDIDATES);
        peaks
    }

    /// The correlation after as many periods as fit into [`RINGING`].
    fn lasting(&self, period: f32) -> f32 {
        let periods = (RINGING / period).floor();
        if periods < 2.0 {
            return 1.0;
        }
        let lag = (periods * period).round() as usize;
        let near = self.correlation[lag - 1..=lag + 1].iter();
        near.copied().fold(f32::MIN, f32::max)
    }
}

fn decibels(power: f32) -> f32 {
    10.0 * power.max(1e-12).log10()
}

fn variance(samples: &Samples) -> Result<f32> {
    let mean_of = |term: &dyn Fn(f64) -> f64| -> Result<f64> {
        let mut sum = 0.0;
        for block in Samples::blocks(samples.len()) {
            for sample in samples.read(block)? {
                sum += term(f64::from(tame(sample)));
            }
        }
        Ok(sum / samples.len().max(1) as f64)
    };
    let mean = mean_of(&|value| value)?;
    Ok(mean_of(&|value| (value - mean).powi(2))? as f32)
}

//! Mixes sound to mono without letting two channels cancel.
//!
//! A miswired cable inverts one channel of a stereo pair. Speakers still play it, but the sum of
//! the two is silence. Wherever the difference is much the louder, it takes the sum's place.

use ffmpeg_next::frame;

use crate::error::Fault;
use crate::libav::{Resampler, SAMPLE_RATE};

/// Wide but sound stereo has a difference about as strong as its sum.
const INVERTED_FROM: f32 = 3.0;
/// Energy is remembered for about a quarter of a second.
const DECAY: f32 = 1.0 - 4.0 / SAMPLE_RATE as f32;
/// Keeps the decay of a silence away from subnormal numbers, which are slow.
const FLOOR: f32 = 1e-12;

pub struct Downmix {
    sum: Resampler,
    difference: Option<Resampler>,
    /// Of the sum and of the difference.
    energies: [f32; 2],
    is_inverted: bool,
}

impl Downmix {
    pub fn for_frame(frame: &frame::Audio) -> Result<Self, Fault> {
        Ok(Self {
            sum: Resampler::for_frame(frame)?,
            difference: Resampler::for_difference(frame),
            energies: [0.0; 2],
            is_inverted: false,
        })
    }

    pub fn accepts(&self, frame: &frame::Audio) -> bool {
        self.sum.accepts(frame)
    }

    /// As [`Resampler::convert`].
    pub fn convert(&mut self, frame: Option<&frame::Audio>) -> Result<Vec<f32>, Fault> {
        let mut samples = self.sum.convert(frame)?;
        let Some(resampler) = &mut self.difference else {
            return Ok(samples);
        };
        let difference = resampler.convert(frame)?;
        for (sample, other) in samples.iter_mut().zip(difference) {
            for (energy, value) in self.energies.iter_mut().zip([*sample, other]) {
                // This also turns a sample that is not a number into one.
                *energy = *energy * DECAY + (value * value).min(1.0) + FLOOR;
            }
            let [sum, difference] = self.energies;
            self.is_inverted =
                difference > sum * if self.is_inverted { 1.0 } else { INVERTED_FROM };
            if self.is_inverted {
                *sample = other;
            }
        }
        Ok(samples)
    }
}

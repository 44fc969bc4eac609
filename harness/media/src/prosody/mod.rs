//! How a voice sounds: pitch, loudness and timing, and the phrases that put them into words.
//!
//! Sound is analysed every 10 ms, and each frame is added to running totals as soon as its pitch is
//! settled, so memory does not grow with the length. `docs/reference/prosody.md` defines the features.

mod loudness;
mod norms;
mod periodicity;
mod spectrum;
mod tally;
mod tracker;

use serde::{Deserialize, Serialize};

pub use norms::ProsodyNorms;

use crate::audio::Samples;
use crate::error::Result;
use crate::libav::SAMPLE_RATE;
use loudness::Loudness;
use periodicity::Periodicity;
use tally::Tally;
use tracker::Tracker;

/// Samples from one frame to the next.
const HOP: usize = SAMPLE_RATE as usize / 100;
/// Samples that are read on either side of a block. They cover the window of any frame that is
/// still unsettled.
const MARGIN: usize = (2 * tracker::LAG + 10) * HOP;
const FRAME_SECONDS: f64 = HOP as f64 / SAMPLE_RATE as f64;

/// Five measures of the voice in a clip. Each is `None` where there is nothing to measure it on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Prosody {
    /// The mean, in semitones above 27.5 Hz.
    pub pitch: Option<f64>,
    /// The standard deviation, in semitones.
    pub pitch_variation: Option<f64>,
    /// The mean over voiced frames, on a scale that doubles with every 9 dB.
    pub loudness: Option<f64>,
    /// Voiced segments, which are roughly syllables, in a second of speaking.
    pub rate: Option<f64>,
    /// The mean gap between stretches of voice, in seconds.
    pub pause: Option<f64>,
    /// Whether enough of the sound is pitched, and changes as a voice does and a tone does not.
    pub voice: bool,
}

impl Prosody {
    /// Belongs in the key of a cached measurement. Raised whenever the same samples would give another.
    pub const VERSION: u32 = 1;

    /// Measures mono sound at [`SAMPLE_RATE`].
    pub fn measure(samples: &[f32]) -> Self {
        Self::of(&samples.to_vec().into()).expect("samples in memory can be read")
    }

    /// As [`Prosody::measure`], reading a minute at a time.
    pub fn of(samples: &Samples) -> Result<Self> {
        let (mut loudness, mut tally) = (Loudness::new(), Tally::default());
        track(samples, |frame, near, centre| match frame.pitch {
            Some(pitch) => tally.voiced(pitch, frame.level, loudness.at(near, centre)),
            None => tally.unvoiced(),
        })?;
        Ok(tally.finish())
    }
}

/// A frame whose pitch is settled.
struct Frame {
    /// The sample in its middle.
    centre: usize,
    /// In decibels.
    level: f32,
    /// In semitones above 27.5 Hz, if it is voiced.
    pitch: Option<f32>,
}

/// Gives `settled` every frame, in order, with the samples near it and its centre among them.
fn track(samples: &Samples, mut settled: impl FnMut(Frame, &[f32], usize)) -> Result<()> {
    let (mut periodicity, mut tracker) = (Periodicity::new(samples)?, Tracker::default());
    for block in Samples::blocks(samples.len()) {
        let first = block.start.saturating_sub(MARGIN);
        let near = samples.read(first..block.end + MARGIN)?;
        let mut settled = |frame: Frame| {
            let centre = frame.centre - first;
            settled(frame, &near, centre);
        };
        for centre in block.clone().step_by(HOP) {
            tracker.push(periodicity.at(&near, first, centre), &mut settled);
        }
        if block.end == samples.len() {
            tracker.finish(&mut settled);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;

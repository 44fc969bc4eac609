//! Decides which of a file's sound tracks are heard.
//!
//! A recorder puts the microphone and the desktop, or each speaker, on a track of its own, and all
//! of them belong together. A film's tracks are alternatives, and mixing them would garble it.

use std::num::NonZeroU16;
use std::ops::Range;

use super::{Clock, Samples};
use crate::error::Fault;
use crate::libav::{SAMPLE_RATE, StreamInfo};
use crate::source::{Source, Warning};

/// Loudness is measured over 20 ms, which is well within a syllable.
const WINDOW: usize = SAMPLE_RATE as usize / 50;
/// The mean square of sound at -60 dB.
const AUDIBLE: f32 = 1e-6;
/// The shares of a second's power that lie below about 60 Hz and above about 2 kHz.
type Extremes = [f32; 2];
/// A voice has less. Bass drums have more of the first, and snares and cymbals of the second.
const MAX_VOICE_EXTREMES: Extremes = [0.1, 0.5];

#[derive(Clone, Debug)]
pub struct Tracks {
    /// In the file's order, by which users number them.
    all: Vec<Track>,
    /// The stream that a player starts with.
    default: usize,
    pub clock: Clock,
}

#[derive(Clone, Debug)]
struct Track {
    stream: usize,
    /// The file marks it as a commentary or as in another language than the default.
    is_alternative: bool,
}

impl Tracks {
    /// `default` is missing from `streams` if it began too late to be noticed on opening.
    pub fn new(streams: &[StreamInfo], default: usize, clock: Clock) -> Self {
        let known = streams.iter().find(|stream| stream.index == default);
        let language = known.and_then(|stream| stream.language.as_ref());
        let track = |stream: &StreamInfo| Track {
            stream: stream.index,
            is_alternative: stream.is_commentary
                || (stream.language.as_ref().zip(language)).is_some_and(|(a, b)| a != b),
        };
        let late = known.is_none().then_some(Track {
            stream: default,
            is_alternative: false,
        });
        Self {
            all: streams.iter().map(track).chain(late).collect(),
            default,
            clock,
        }
    }

    /// The same tracks, of which only these seconds of the file are heard.
    pub fn trimmed(&self, stretch: Range<f64>) -> Self {
        let mut tracks = self.clone();
        tracks.clock.stretch = Some(stretch);
        tracks
    }

    pub fn decode(
        &self,
        source: &Source,
        chosen: Option<NonZeroU16>,
        blank: Samples,
    ) -> Result<Samples, Fault> {
        let Some(number) = chosen.map(NonZeroU16::get) else {
            return self.mix(source, blank);
        };
        let count = self.all.len();
        let track = self.all.get(usize::from(number) - 1);
        let track = track.ok_or(Fault::NoSuchTrack { number, count })?;
        self.clock.decode(source, track.stream, blank)
    }

    /// The first track that can be decoded, trying the default first, with each other that has a
    /// voice where the mix so far has none.
    fn mix(&self, source: &Source, blank: Samples) -> Result<Samples, Fault> {
        let mut order: Vec<_> = self.all.iter().zip(1..).collect();
        order.sort_by_key(|(track, _)| track.stream != self.default);
        // `measured` is of the mix as it stands. A single track is never measured.
        let (mut mix, mut measured, mut unreadable) = (None, None, Vec::new());
        for (track, number) in order {
            if let (Some(mix), None) = (&mix, &measured) {
                measured = Some(spoken_seconds(mix)?);
            }
            let taken = measured.as_deref().unwrap_or_default();
            let has_voice = taken.iter().any(Option::is_some);
            if track.is_alternative && has_voice {
                continue;
            }
            let samples = match self.clock.decode(source, track.stream, blank.blank()) {
                Err(fault @ (Fault::Damaged(_) | Fault::Unsupported(_))) => {
                    unreadable.push((number, fault));
                    continue;
                }
                decoded => decoded?,
            };
            let Some(so_far) = &mix else {
                mix = Some(samples);
                continue;
            };
            let spoken = spoken_seconds(&samples)?;
            let own = spoken.iter().flatten().count();
            let shared = (spoken.iter().zip(taken))
                .filter_map(|(own, taken)| own.zip(*taken))
                .filter(|(own, taken)| !is_percussion(taken, own));
            if !has_voice || 2 * shared.count() < own {
                (mix, measured) = (Some(add(so_far, &samples)?), None);
            } else if own > 0 {
                source.warn(
                    Warning::TrackLeftOut,
                    format_args!("its sound track {number} talks over another and is left out; hear it with --audio-track {number}"),
                );
            }
        }
        match (mix, unreadable.into_iter().next()) {
            (None, Some((_, fault))) => Err(fault),
            (Some(mix), Some((number, _))) => {
                source.warn(
                    Warning::UnreadableTrack,
                    format_args!("its sound track {number} cannot be decoded and is left out; convert it to AAC"),
                );
                Ok(mix)
            }
            (mix, None) => Ok(mix.unwrap_or(blank)),
        }
    }
}

/// Drums come and go as syllables do. A dub has the same music as its original, so only drums that
/// the `other` track lacks show that nobody speaks.
fn is_percussion(second: &Extremes, other: &Extremes) -> bool {
    (0..2).any(|band| second[band] > MAX_VOICE_EXTREMES[band].max(2.0 * other[band]))
}

/// `Some` for each second that comes and goes as syllables do. Most music, noise and hum is steadier.
fn spoken_seconds(samples: &Samples) -> Result<Vec<Option<Extremes>>, Fault> {
    let mean = |values: &[f32]| values.iter().sum::<f32>() / values.len() as f32;
    let power = |window: &[f32]| window.iter().map(|x| x * x).sum::<f32>() / WINDOW as f32;
    let if_spoken = |second: &[f32]| {
        let powers: Vec<_> = second.chunks(WINDOW).map(power).collect();
        let usual = mean(&powers);
        // A dip counts once the sound comes back, so that a mere start or stop is not speech.
        let (mut onsets, mut has_dipped) = (0, false);
        for power in powers {
            if power < usual / 10.0 {
                has_dipped = true;
            } else if power > usual / 2.0 && std::mem::take(&mut has_dipped) {
                onsets += 1;
            }
        }
        // A mean over a stretch keeps what lies below half its rate.
        let share_below = |hertz: u32| {
            let stretches = second.chunks((SAMPLE_RATE / hertz / 2) as usize);
            mean(&Vec::from_iter(stretches.map(|it| mean(it).powi(2)))) / usual
        };
        (usual > AUDIBLE && onsets >= 2).then(|| [share_below(60), 1.0 - share_below(2000)])
    };
    let mut seconds = Vec::new();
    for block in Samples::blocks(samples.len()) {
        seconds.extend(
            samples
                .fetch(block)?
                .chunks(SAMPLE_RATE as usize)
                .map(if_spoken),
        );
    }
    Ok(seconds)
}

/// The sum, turned down as far as keeps it within full scale.
fn add(mix: &Samples, track: &Samples) -> Result<Samples, Fault> {
    let blocks = || Samples::blocks(mix.len().max(track.len()));
    let sum = |block: Range<usize>| -> Result<Vec<f32>, Fault> {
        let mut sums = mix.fetch(block.clone())?;
        sums.resize(block.len(), 0.0);
        (sums.iter_mut().zip(track.fetch(block)?)).for_each(|(sum, x)| *sum += x);
        Ok(sums)
    };
    let (mut peak, mut both) = (1.0, mix.blank());
    for block in blocks() {
        peak = sum(block)?.iter().fold(peak, |peak, x| x.abs().max(peak));
    }
    for block in blocks() {
        both.extend(sum(block)?.iter().map(|x| x / peak))?;
    }
    Ok(both)
}

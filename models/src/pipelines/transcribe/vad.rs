//! Voice activity detection (VAD): where a recording could hold speech, and how to cut it into
//! stretches that decode apart.
//!
//! Whisper invents words for sound that has none, so it is shown only sound that behaves like
//! speech: it rises and falls within a second, in several frequency bands at once. Silence, hum,
//! tones and steady noise do not, however loud, and a voice does, however quiet. Music passes too,
//! and is left to the model's own judgement.

use std::ops::Range;

use vlrig_media::Samples;

use crate::arch::speech::{self, TICK_SAMPLES, TICKS_PER_SECOND};
use crate::nn::mel::Spectrum;
use crate::types::Result;

const FRAME: usize = 512;
/// In bins of 31.25 Hz: bands of 250 Hz from 125 Hz up, and four wide ones for hissed sounds.
const EDGES: [usize; BANDS + 1] = [
    4, 12, 20, 28, 36, 44, 52, 60, 68, 76, 84, 92, 100, 108, 116, 124, 132, 162, 192, 222, 252,
];
const BANDS: usize = 20;
/// The power in a bin of noise at about half a step of 16-bit sound.
const MIN_POWER: f32 = 5e-8;
/// A median over twice this many ticks and one more evens out noise, and removes clicks.
const SMOOTHING: usize = 2;
/// A band's background is the level that it keeps up for twice this many ticks.
const BACKGROUND: usize = TICKS_PER_SECOND / 2;
/// 6 dB above the background.
const RISE: f32 = 4.0;
/// A band 40 dB under the strongest that rises may only be its leakage.
const LEAKAGE: f32 = 1e-4;
/// A tone on the edge of a band fills two.
const MIN_BANDS: usize = 3;
const MIN_TICKS: usize = 3;
/// Ticks added at both ends of a sound, for its soft edges.
const FRINGE: usize = 2;
/// Ticks analysed at once, so that memory does not grow with the recording.
const BLOCK: usize = 60 * TICKS_PER_SECOND;

/// Whisper's first timestamp lies within a second, so a longer wait is cut to half of that.
const MAX_LEAD: usize = TICKS_PER_SECOND;
const TAIL: usize = TICKS_PER_SECOND;
/// Whisper's times drift across a longer pause, and it may stop there.
const MAX_PAUSE: usize = 4 * TICKS_PER_SECOND;
/// A shorter gap may be inside a word.
const MIN_PAUSE: usize = TICKS_PER_SECOND / 6;
/// Less sound than this says too little of its language.
const MIN_PASSAGE: usize = TICKS_PER_SECOND;

type Bands = [f32; BANDS];

/// The parts of a recording that could be speech.
pub struct Voice {
    /// In ticks, in order and apart.
    sounds: Vec<Range<usize>>,
    ticks: usize,
}

impl Voice {
    pub fn find(samples: &Samples) -> Result<Self> {
        let ticks = samples.len() / TICK_SAMPLES;
        let (mut spectrum, mut runs) = (Spectrum::new(FRAME), Vec::<Range<usize>>::new());
        for start in (0..ticks).step_by(BLOCK) {
            let context = 2 * BACKGROUND + SMOOTHING;
            let seen = start.saturating_sub(context)..ticks.min(start + BLOCK + context);
            let first = frame_of(seen.start, samples.len()).start;
            let near = samples.read(first..frame_of(seen.end - 1, samples.len()).end)?;
            let powers: Vec<_> = (seen.clone().map(|tick| frame_of(tick, samples.len())))
                .map(|it| band_powers(&mut spectrum, &near[it.start - first..it.end - first]))
                .collect();
            let levels = around(&powers, SMOOTHING, median);
            let lowest = around(&levels, BACKGROUND, |near| extreme(near, f32::min));
            let backgrounds = around(&lowest, BACKGROUND, |near| extreme(near, f32::max));
            for tick in start..ticks.min(start + BLOCK) {
                if stands_out(&levels[tick - seen.start], &backgrounds[tick - seen.start]) {
                    join(&mut runs, tick..tick + 1);
                }
            }
        }
        let mut sounds = Vec::new();
        for run in runs.into_iter().filter(|run| run.len() >= MIN_TICKS) {
            let fringed = run.start.saturating_sub(FRINGE)..ticks.min(run.end + FRINGE);
            join(&mut sounds, fringed);
        }
        Ok(Self { sounds, ticks })
    }

    fn within(&self, span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = self.sounds.partition_point(|sound| sound.end <= span.start);
        self.sounds[first..]
            .iter()
            .take_while(move |sound| sound.start < span.end)
            .map(move |sound| sound.start.max(span.start)..sound.end.min(span.end))
    }

    /// How many of the ticks in `span` could be speech.
    pub fn amount(&self, span: Range<usize>) -> usize {
        self.within(span).map(|sound| sound.len()).sum()
    }

    /// A word's `span` without the pauses at its ends. Alignment hands every tick to some word, so
    /// if a pause divides the span, the word is the side with more sound.
    pub fn tighten(&self, span: Range<usize>) -> Range<usize> {
        let sounds: Vec<_> = self.within(span.clone()).collect();
        sounds
            .chunk_by(|a, b| b.start - a.end < 2 * MIN_PAUSE)
            .max_by_key(|side| side.iter().map(Range::len).sum::<usize>())
            .map_or(span, |side| side[0].start..side[side.len() - 1].end)
    }

    /// `span` cut at its pauses, the longest first, into parts that could each have a language.
    pub fn passages(&self, span: Range<usize>) -> Vec<Range<usize>> {
        let sounds: Vec<_> = self.within(span.clone()).collect();
        let pauses = sounds.windows(2).map(|pair| pair[0].end..pair[1].start);
        let divides = |pause: &Range<usize>| {
            pause.len() >= 2 * MIN_PAUSE
                && pause.start - sounds[0].start >= MIN_PASSAGE
                && sounds[sounds.len() - 1].end - pause.end >= MIN_PASSAGE
        };
        let Some(pause) = pauses.filter(divides).max_by_key(Range::len) else {
            return vec![span];
        };
        let cut = pause.end - pause.len().min(MAX_LEAD) / 2;
        [self.passages(span.start..cut), self.passages(cut..span.end)].concat()
    }

    /// Spans that hold all the sounds, and end in pauses. One is longer than `window` only if it
    /// has no pause to be cut at.
    pub fn stretches(&self, window: usize) -> Vec<Range<usize>> {
        let (mut stretches, mut first, mut free_from) = (Vec::new(), 0, 0);
        let pause_after = |index: usize| {
            let next = self.sounds.get(index + 1);
            next.map_or(usize::MAX, |next| next.start - self.sounds[index].end)
        };
        while let Some(opening) = self.sounds.get(first) {
            let start = match opening.start - free_from > MAX_LEAD {
                true => opening.start - MAX_LEAD / 2,
                false => free_from,
            };
            // The longest pause in the window's second half, or else the nearest to that half.
            let mut last = None::<usize>;
            for index in (first..self.sounds.len()).filter(|&at| pause_after(at) >= MIN_PAUSE) {
                if self.sounds[index].end > start + window && last.is_some() {
                    break;
                }
                let is_better = |best: usize| {
                    self.sounds[best].end < start + window / 2
                        || pause_after(index) >= pause_after(best)
                };
                if last.is_none_or(is_better) {
                    last = Some(index);
                }
                if pause_after(index) > MAX_PAUSE {
                    break;
                }
            }
            let last = last.unwrap_or(self.sounds.len() - 1);
            let sound_end = self.sounds[last].end;
            free_from = (sound_end + TAIL.min(pause_after(last) / 2))
                .min(self.ticks)
                .min(sound_end.max(start + window));
            stretches.push(start..free_from);
            first = last + 1;
        }
        stretches
    }
}

fn join(spans: &mut Vec<Range<usize>>, next: Range<usize>) {
    match spans.last_mut() {
        Some(last) if last.end >= next.start => last.end = next.end,
        _ => spans.push(next),
    }
}

/// The samples that stand for a tick, in a recording of `length` samples.
fn frame_of(tick: usize, length: usize) -> Range<usize> {
    // Kept inside the recording, whose edges would otherwise look like a rise and a fall.
    let start = (tick * TICK_SAMPLES)
        .saturating_sub((FRAME - TICK_SAMPLES) / 2)
        .min(length.saturating_sub(FRAME));
    start..length.min(start + FRAME)
}

fn band_powers(spectrum: &mut Spectrum, frame: &[f32]) -> Bands {
    if frame.iter().all(|&sample| sample == 0.0) {
        return [MIN_POWER; BANDS];
    }
    let power = spectrum.power(|at| frame.get(at).copied().unwrap_or(0.0));
    std::array::from_fn(|band| {
        let bins = &power[EDGES[band]..EDGES[band + 1]];
        (bins.iter().sum::<f32>() / bins.len() as f32).max(MIN_POWER)
    })
}

/// For each tick, a summary of the ticks within `reach` of it.
fn around(ticks: &[Bands], reach: usize, summary: impl Fn(&[Bands]) -> Bands) -> Vec<Bands> {
    (0..ticks.len())
        .map(|at| summary(&ticks[at.saturating_sub(reach)..ticks.len().min(at + reach + 1)]))
        .collect()
}

fn extreme(ticks: &[Bands], pick: impl Fn(f32, f32) -> f32) -> Bands {
    ticks.iter().fold(ticks[0], |best, tick| {
        std::array::from_fn(|band| pick(best[band], tick[band]))
    })
}

fn median(ticks: &[Bands]) -> Bands {
    std::array::from_fn(|band| {
        speech::median::<{ 2 * SMOOTHING + 1 }>(std::array::from_fn(|at| {
            ticks[at % ticks.len()][band]
        }))
    })
}

fn stands_out(levels: &Bands, backgrounds: &Bands) -> bool {
    let risen = || {
        let bands = levels.iter().zip(backgrounds);
        bands.filter_map(|(&level, background)| (level > RISE * background).then_some(level))
    };
    let strongest = risen().fold(0.0, f32::max);
    risen().filter(|&level| level > LEAKAGE * strongest).count() >= MIN_BANDS
}

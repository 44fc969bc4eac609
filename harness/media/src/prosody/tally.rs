//! Running totals over frames, from which the features follow.

use super::{FRAME_SECONDS, Prosody};

/// A fall and then a rise of this many decibels part two syllables with no break in the voice.
const DIP_DB: f32 = 2.5;
/// A gap counts as speaking time up to this many frames, so that pauses do not slow the rate.
const MAX_SPOKEN_GAP: usize = 25;
/// Fewer voiced frames are a click or a chance.
const MIN_VOICED: usize = 20;
/// A frame is steady if its pitch, in semitones, and its level, in decibels, moved less than this.
const STEADY: (f32, f32) = (0.05, 0.2);
/// No speaker holds still for a larger share of the voiced frames...
const MAX_STEADY: f64 = 0.6;
/// ...or keeps to one pitch more closely than this, in semitones.
const LEAST_VARIATION: f64 = 0.15;

/// Where the level stands within a stretch of voice, with its extreme since it last turned.
#[derive(Clone, Copy)]
enum Slope {
    Rising(f32),
    Falling(f32),
}

#[derive(Default)]
pub struct Tally {
    voiced: usize,
    steady: usize,
    pitch: f64,
    pitch_squares: f64,
    loudness: f64,
    segments: usize,
    gaps: usize,
    gap_frames: usize,
    spoken_gap_frames: usize,
    /// Unvoiced frames since the last voiced one.
    open_gap: usize,
    /// The pitch, level and slope of the previous frame, if it was voiced.
    previous: Option<(f32, f32, Slope)>,
}

impl Tally {
    pub fn unvoiced(&mut self) {
        self.previous = None;
        self.open_gap += 1;
    }

    pub fn voiced(&mut self, pitch: f32, level: f32, loudness: f32) {
        let slope = match self.previous {
            Some((last_pitch, last_level, slope)) => {
                let moved = ((pitch - last_pitch).abs(), (level - last_level).abs());
                self.steady += usize::from(moved.0 < STEADY.0 && moved.1 < STEADY.1);
                self.follow(slope, level)
            }
            None => {
                self.close_gap();
                self.segments += 1;
                Slope::Rising(level)
            }
        };
        self.previous = Some((pitch, level, slope));
        self.voiced += 1;
        self.pitch += f64::from(pitch);
        self.pitch_squares += f64::from(pitch).powi(2);
        self.loudness += f64::from(loudness);
    }

    fn follow(&mut self, slope: Slope, level: f32) -> Slope {
        match slope {
            Slope::Rising(peak) if level < peak - DIP_DB => Slope::Falling(level),
            Slope::Rising(peak) => Slope::Rising(peak.max(level)),
            Slope::Falling(trough) if level > trough + DIP_DB => {
                self.segments += 1;
                Slope::Rising(level)
            }
            Slope::Falling(trough) => Slope::Falling(trough.min(level)),
        }
    }

    /// What comes before the first voice, like what follows the last, is no pause.
    fn close_gap(&mut self) {
        let frames = std::mem::take(&mut self.open_gap);
        if self.voiced > 0 {
            self.gaps += 1;
            self.gap_frames += frames;
            self.spoken_gap_frames += frames.min(MAX_SPOKEN_GAP);
        }
    }

    pub fn finish(self) -> Prosody {
        if self.voiced == 0 {
            return Prosody::default();
        }
        let voiced = self.voiced as f64;
        let pitch = self.pitch / voiced;
        let variation = (self.pitch_squares / voiced - pitch * pitch)
            .max(0.0)
            .sqrt();
        let speaking = (self.voiced + self.spoken_gap_frames) as f64 * FRAME_SECONDS;
        let gap_seconds = self.gap_frames as f64 * FRAME_SECONDS;
        Prosody {
            pitch: Some(pitch),
            pitch_variation: Some(variation),
            loudness: Some(self.loudness / voiced),
            rate: Some(self.segments as f64 / speaking),
            pause: (self.gaps > 0).then(|| gap_seconds / self.gaps as f64),
            voice: self.voiced >= MIN_VOICED
                && self.steady as f64 <= MAX_STEADY * voiced
                && variation >= LEAST_VARIATION,
        }
    }
}

//! Decodes a sound track and lays it out by its timestamps.

mod downmix;
mod samples;
mod sound;
mod tracks;

pub use samples::Samples;
pub use sound::Sound;
pub(crate) use tracks::Tracks;

use std::ops::Range;

use ffmpeg_next::{Discard, frame};

use crate::error::Fault;
use crate::libav::{Decoder, Demuxer, SAMPLE_RATE};
use crate::limits::MAX_AUDIO_HOURS;
use crate::source::{Source, Warning};
use downmix::Downmix;

/// Timestamps wobble by this many seconds in sound that is in fact continuous.
const JITTER: f64 = 0.08;
/// Sound that steps back by more seconds than this has a restarted clock, not an overlap.
pub const MAX_OVERLAP: f64 = 1.0;
/// Sound that would resume this many seconds after the end has a broken clock, not a gap.
const MAX_OVERSHOOT: f64 = 10.0;
/// A packet torn at either end of a recording is usual, and not worth a warning.
const TORN_PACKETS: usize = 2;
/// Seconds that are decoded ahead of a stretch, since a packet may draw on those before it.
const RUN_UP: f64 = 5.0;
const MAX_SAMPLES: usize = MAX_AUDIO_HOURS * 3600 * SAMPLE_RATE as usize;

/// From byte `position` on, the container's clock needs `seconds` added to stay continuous.
#[derive(Clone, Copy, Debug)]
pub struct Splice {
    pub position: i64,
    pub seconds: f64,
}

/// The clock to put a file's sound on.
#[derive(Clone, Debug)]
pub struct Clock {
    /// The container's time at the start of the video. Without one, the sound starts the clock.
    pub origin: Option<f64>,
    pub splices: Vec<Splice>,
    /// Seconds that the video or, without one, the sound is known to last.
    pub duration: f64,
    /// The seconds to keep, if not all.
    pub stretch: Option<Range<f64>>,
}

impl Clock {
    /// The seconds of the file that are heard.
    pub fn span(&self) -> Range<f64> {
        self.stretch.clone().unwrap_or(0.0..self.duration)
    }

    pub fn decode(&self, source: &Source, stream: usize, blank: Samples) -> Result<Samples, Fault> {
        let span = self.span();
        if span.end - span.start > (MAX_AUDIO_HOURS * 3600) as f64 {
            return Err(Fault::TooMuchSound);
        }
        let length = sample_at(span.end) - sample_at(span.start);
        let mut tape = Tape {
            samples: blank,
            duration: self.duration,
            first: sample_at(span.start),
            room: self.stretch.as_ref().map_or(i64::MAX, |_| length),
            resampler: None,
            head: 0,
            clock: None,
        };
        let mut demuxer = Demuxer::open(source)?;
        demuxer.select(stream);
        // A track that starts late is described only once its first packet has been read.
        let mut packet = demuxer.read()?;
        // A broadcast may announce a track that it never carries.
        if packet.is_none() {
            return tape.finish(length);
        }
        let stream = demuxer.selected_stream()?;
        let mut decoder = Decoder::new(&stream)?;
        let mut frame = frame::Audio::empty();
        let (mut origin, mut shift) = (self.origin, 0.0);
        let mut is_skipping = span.start > RUN_UP;
        while !tape.is_full() {
            // Where several packets share a container's packet, only the first has a position.
            if let Some(position) = packet.as_ref().map(|packet| packet.position() as i64)
                && position >= 0
            {
                let passed = self
                    .splices
                    .partition_point(|splice| splice.position <= position);
                shift = self.splices[..passed]
                    .last()
                    .map_or(0.0, |splice| splice.seconds);
            }
            // Only reading every packet tells whether the clock has restarted, so this does not
            // seek. After a restart, only decoding tells the time.
            if is_skipping && let (Some(origin), Some(_)) = (origin, tape.clock) {
                let end = packet.as_ref().and_then(|packet| {
                    let start = stream.seconds(packet.pts()? as f64) + shift - origin;
                    let seconds = stream.seconds(packet.duration().max(0) as f64);
                    tape.is_credible(start).then_some(start + seconds)
                });
                is_skipping = end.is_some_and(|end| end < span.start - RUN_UP);
                if is_skipping {
                    if tape.resampler.take().is_some() {
                        decoder.flush();
                    }
                    (tape.clock, packet) = (end, demuxer.read()?);
                    continue;
                }
            }
            decoder.send(packet.as_ref(), Discard::Default)?;
            while decoder.receive(&mut frame)? {
                let time = frame.pts().map(|pts| stream.seconds(pts as f64) + shift);
                tape.record(&frame, time.map(|time| time - *origin.get_or_insert(time)))?;
            }
            if packet.is_none() {
                break;
            }
            packet = demuxer.read()?;
        }
        if decoder.failures() > 0 && tape.clock.is_none() {
            return Err(Fault::damaged("none of its sound can be decoded"));
        }
        if decoder.failures() > TORN_PACKETS {
            source.warn(
                Warning::DamagedSound,
                "some of its sound is damaged and left silent; get a fresh copy",
            );
        }
        let has_set_length = self.origin.is_some() || self.stretch.is_some();
        tape.finish(if has_set_length { length } else { 0 })
    }
}

fn sample_at(seconds: f64) -> i64 {
    (seconds * f64::from(SAMPLE_RATE)).round() as i64
}

/// Output that frames are recorded on at their times. Gaps stay silent; what is there stays.
struct Tape {
    samples: Samples,
    duration: f64,
    /// The file's sample that the tape starts with, and the most that it takes.
    first: i64,
    room: i64,
    resampler: Option<Downmix>,
    /// Where the resampler's next output belongs; negative before the tape starts.
    head: i64,
    /// The time at which the frames recorded so far end.
    clock: Option<f64>,
}

impl Tape {
    fn record(&mut self, frame: &frame::Audio, time: Option<f64>) -> Result<(), Fault> {
        let jump = time.filter(|&time| self.is_jump(time));
        let start = jump.or(self.clock).unwrap_or(0.0);
        let resampler = match &mut self.resampler {
            Some(resampler) if jump.is_none() && resampler.accepts(frame) => resampler,
            _ => {
                self.drain()?;
                self.head = sample_at(start).saturating_sub(self.first);
                self.resampler.insert(Downmix::for_frame(frame)?)
            }
        };
        let samples = resampler.convert(Some(frame))?;
        self.clock = Some(start + frame.samples() as f64 / f64::from(frame.rate()));
        self.write(&samples)
    }

    /// Whether to believe a timestamp over the running count of samples.
    fn is_jump(&self, time: f64) -> bool {
        let counted = self.clock.filter(|_| self.resampler.is_some());
        self.is_credible(time) && counted.is_none_or(|clock| (time - clock).abs() > JITTER)
    }

    fn is_credible(&self, time: f64) -> bool {
        time <= self.duration + MAX_OVERSHOOT
            && self.clock.is_none_or(|clock| time > clock - MAX_OVERLAP)
    }

    fn is_full(&self) -> bool {
        self.samples.len() as i64 >= self.room
    }

    fn write(&mut self, samples: &[f32]) -> Result<(), Fault> {
        let start = self.head;
        self.head = start.saturating_add(samples.len() as i64);
        let end = self.head.min(self.room);
        if end > MAX_SAMPLES as i64 {
            return Err(Fault::TooMuchSound);
        }
        self.samples.pad_to(start.min(end).max(0) as usize)?;
        let offset = |at: i64| at.saturating_sub(start).max(0) as usize;
        let fresh = (samples.iter().take(offset(end))).skip(offset(self.samples.len() as i64));
        self.samples
            .extend(fresh.map(|&sample| if sample.is_finite() { sample } else { 0.0 }))
    }

    fn drain(&mut self) -> Result<(), Fault> {
        match self.resampler.take() {
            Some(mut resampler) => self.write(&resampler.convert(None)?),
            None => Ok(()),
        }
    }

    /// Gives at least `length` samples.
    fn finish(mut self, length: i64) -> Result<Samples, Fault> {
        self.drain()?;
        self.samples.pad_to(length as usize)?;
        Ok(self.samples)
    }
}

//! Decodes a sound track and lays it out by its timestamps.

mod downmix;
mod sound;
mod tracks;

pub use sound::Sound;
pub(crate) use tracks::Tracks;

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
const MAX_SAMPLES: usize = MAX_AUDIO_HOURS * 3600 * SAMPLE_RATE as usize;

/// From byte `position` on, the container's clock needs `seconds` added to stay continuous.
#[derive(Clone, Copy, Debug)]
pub struct Splice {
    pub position: i64,
    pub seconds: f64,
}

/// The clock to put a file's sound on.
#[derive(Debug)]
pub struct Clock {
    /// The container's time at the start of the video. Without one, the sound starts the clock.
    pub origin: Option<f64>,
    pub splices: Vec<Splice>,
    /// Seconds that the video or, without one, the sound is known to last.
    pub duration: f64,
}

impl Clock {
    pub fn decode(&self, source: &Source, stream: usize) -> Result<Vec<f32>, Fault> {
        if self.duration > (MAX_AUDIO_HOURS * 3600) as f64 {
            return Err(Fault::TooMuchSound);
        }
        let mut demuxer = Demuxer::open(source)?;
        demuxer.select(stream);
        // A track that starts late is described only once its first packet has been read.
        let mut packet = demuxer.read()?;
        // A broadcast may announce a track that it never carries.
        if packet.is_none() {
            return Ok(vec![0.0; sample_at(self.duration) as usize]);
        }
        let stream = demuxer.selected_stream()?;
        let mut decoder = Decoder::new(&stream)?;
        let mut tape = Tape::new(self.duration)?;
        let mut frame = frame::Audio::empty();
        let (mut origin, mut shift) = (self.origin, 0.0);
        loop {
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
        let mut samples = tape.finish()?;
        if self.origin.is_some() {
            samples.resize(samples.len().max(sample_at(self.duration) as usize), 0.0);
        }
        Ok(samples)
    }
}

fn sample_at(seconds: f64) -> i64 {
    (seconds * f64::from(SAMPLE_RATE)).round() as i64
}

/// Output that frames are recorded on at their times. Gaps stay silent; what is there stays.
struct Tape {
    samples: Vec<f32>,
    duration: f64,
    resampler: Option<Downmix>,
    /// Where the resampler's next output belongs; negative before time zero.
    head: i64,
    /// The time at which the frames recorded so far end.
    clock: Option<f64>,
}

impl Tape {
    fn new(duration: f64) -> Result<Self, Fault> {
        // Growing by doubling would waste hundreds of megabytes on a long film.
        let mut samples = Vec::new();
        samples
            .try_reserve_exact(sample_at(duration + 1.0) as usize)
            .map_err(|_| Fault::OutOfMemory)?;
        Ok(Self {
            samples,
            duration,
            resampler: None,
            head: 0,
            clock: None,
        })
    }

    fn record(&mut self, frame: &frame::Audio, time: Option<f64>) -> Result<(), Fault> {
        let jump = time.filter(|&time| self.is_jump(time));
        let start = jump.or(self.clock).unwrap_or(0.0);
        let resampler = match &mut self.resampler {
            Some(resampler) if jump.is_none() && resampler.accepts(frame) => resampler,
            _ => {
                self.drain()?;
                self.head = sample_at(start);
                self.resampler.insert(Downmix::for_frame(frame)?)
            }
        };
        let samples = resampler.convert(Some(frame))?;
        self.clock = Some(start + frame.samples() as f64 / f64::from(frame.rate()));
        self.write(&samples)
    }

    /// Whether to believe a timestamp over the running count of samples.
    fn is_jump(&self, time: f64) -> bool {
        time <= self.duration + MAX_OVERSHOOT
            && self
                .clock
                .is_none_or(|clock| (time - clock).abs() > JITTER && time > clock - MAX_OVERLAP)
    }

    fn write(&mut self, samples: &[f32]) -> Result<(), Fault> {
        let start = self.head;
        self.head = start.saturating_add(samples.len() as i64);
        if self.head > MAX_SAMPLES as i64 {
            return Err(Fault::TooMuchSound);
        }
        let length = self.samples.len() as i64;
        self.samples.resize(start.max(length) as usize, 0.0);
        let fresh = samples
            .iter()
            .skip(length.saturating_sub(start).max(0) as usize);
        self.samples
            .extend(fresh.map(|&sample| if sample.is_finite() { sample } else { 0.0 }));
        Ok(())
    }

    fn drain(&mut self) -> Result<(), Fault> {
        match self.resampler.take() {
            Some(mut resampler) => self.write(&resampler.convert(None)?),
            None => Ok(()),
        }
    }

    fn finish(mut self) -> Result<Vec<f32>, Fault> {
        self.drain()?;
        Ok(self.samples)
    }
}

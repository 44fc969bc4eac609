//! Files that hold sound and no moving picture.

use std::ops::Range;

use ffmpeg_next::{Discard, frame};

use super::tracks::Tracks;
use super::{Clock, MAX_OVERLAP};
use crate::error::Fault;
use crate::libav::{Decoder, Demuxer, StreamInfo};
use crate::source::Source;

/// A stream that gives no sound in this many packets is not going to.
const MAX_SILENT_PACKETS: usize = 500;
/// Headers round their durations and count encoder padding, up to this many seconds.
const HEADER_SLACK: f64 = 0.5;

/// A file with sound and no moving picture. [`Media::audio`](crate::Media::audio) decodes it.
#[derive(Debug)]
pub struct Sound {
    source: Source,
    tracks: Tracks,
    /// The container's time at the first sample.
    origin: f64,
}

impl Sound {
    /// Seconds of sound in the file, measured from its packets rather than taken from its header.
    pub fn duration(&self) -> f64 {
        let span = self.tracks.clock.span();
        span.end - span.start
    }

    /// If the `default` track gives no sound, the first that does takes its place.
    pub(crate) fn open(
        source: Source,
        demuxer: Demuxer,
        default: &StreamInfo,
        cut_short: bool,
    ) -> Result<Self, Fault> {
        let mut others = demuxer
            .sounds()
            .into_iter()
            .filter(|it| it.index != default.index);
        let mut measured = Self::measure(&source, demuxer, default, cut_short);
        while let Err(Fault::Damaged(_) | Fault::Unsupported(_)) = measured
            && let Some(other) = others.next()
        {
            measured =
                Self::measure(&source, Demuxer::open(&source)?, &other, cut_short).or(measured);
        }
        let (tracks, origin) = measured?;
        Ok(Self {
            source,
            tracks,
            origin,
        })
    }

    /// Gives the tracks on the clock of `stream`, and that one's origin.
    fn measure(
        source: &Source,
        mut demuxer: Demuxer,
        stream: &StreamInfo,
        cut_short: bool,
    ) -> Result<(Tracks, f64), Fault> {
        demuxer.select(stream.index);
        let mut decoder = Decoder::new(stream)?;
        let mut frame = frame::Audio::empty();
        let (mut packets, mut has_decoded) = (0, false);
        // Both in seconds on the container's clock; `start` moves when that clock restarts.
        let (mut start, mut end) = (0.0, 0.0_f64);
        let mut origin = 0.0;
        while let Some(packet) = demuxer.read()? {
            let time = packet.pts().map_or(end, |pts| stream.seconds(pts as f64));
            if !has_decoded {
                packets += 1;
                if packets > MAX_SILENT_PACKETS {
                    break;
                }
                decoder.send(Some(&packet), Discard::Default)?;
                has_decoded = decoder.receive(&mut frame)?;
                // The decoder drops an encoder's lead-in and moves the timestamp to match.
                start = frame.pts().map_or(time, |pts| stream.seconds(pts as f64));
                origin = start;
            } else if time < end - MAX_OVERLAP {
                start -= end - time;
            }
            end = time + stream.seconds(packet.duration().max(0) as f64);
        }
        if !has_decoded {
            return Err(Fault::damaged("none of its sound can be decoded"));
        }
        let duration = (end - start).max(frame.samples() as f64 / f64::from(frame.rate().max(1)));
        let promised = demuxer.declared_duration(cut_short).unwrap_or(0.0);
        if cut_short || promised > duration.max(end) + HEADER_SLACK {
            source.warn_cut_short(duration, promised - duration.max(end));
        }
        let clock = Clock {
            origin: None,
            splices: Vec::new(),
            duration,
            stretch: None,
        };
        Ok((Tracks::new(&demuxer.sounds(), stream.index, clock), origin))
    }

    /// `stretch` is on the whole file's clock.
    pub(crate) fn trimmed(&self, stretch: Range<f64>) -> Self {
        Self {
            source: self.source.for_stretch(),
            tracks: self.tracks.trimmed(stretch),
            origin: self.origin,
        }
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    pub(crate) fn origin(&self) -> f64 {
        self.origin
    }

    pub(crate) fn tracks(&self) -> &Tracks {
        &self.tracks
    }
}

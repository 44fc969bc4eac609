//! The sound of a clip, encoded a little at a time so that it is stored beside its picture.

use std::iter::repeat_n;
use std::ops::Range;

use ffmpeg_next::{Discard, Packet, frame};

use crate::audio::{MAX_OVERLAP, Splice};
use crate::error::Fault;
use crate::libav::{AacEncoder, Decoder, Demuxer, Muxer, StreamInfo};
use crate::media::Media;
use crate::source::Warning;

/// Seconds that are decoded before the start, since a packet builds on those before it.
const PRE_ROLL: f64 = 0.5;
/// Seconds by which sound may be stored ahead of its picture.
const INTERLEAVING: f64 = 2.0;
/// Timestamps wobble by this many seconds in sound that is in fact continuous.
const JITTER: f64 = 0.08;

/// Where the clock of a joined recording jumps.
pub fn splices(media: &Media) -> &[Splice] {
    match media {
        Media::Video(video) => video.tracks().map_or(&[], |tracks| &tracks.clock.splices),
        _ => &[],
    }
}

/// The default track, and then each other that is not marked as an alternative to it.
pub struct Soundtrack<'a> {
    tracks: Vec<Track<'a>>,
    seconds: Range<f64>,
}

impl<'a> Soundtrack<'a> {
    pub fn open(media: &'a Media, seconds: &Range<f64>, muxer: &mut Muxer) -> Result<Self, Fault> {
        let (seconds, mut tracks) = (seconds.clone(), Vec::new());
        if matches!(media, Media::Video(video) if !video.has_audio()) {
            return Ok(Self { tracks, seconds });
        }
        let mut demuxer = Demuxer::open(media.source())?;
        // A track that starts late may be missing from the header.
        demuxer.select(demuxer.best_video().map_or(0, |video| video.index));
        while demuxer.sounds().is_empty() && demuxer.read()?.is_some() {}
        let (default, mut streams) = (demuxer.best_sound(), demuxer.sounds());
        if let Some(default) = default {
            streams.retain(|it| it.index != default.index && it.accompanies(&default));
            streams.insert(0, default);
        }
        for stream in &streams {
            if stream.is_decodable() {
                tracks.extend(Track::open(media, stream.index, &seconds, muxer)?);
            } else {
                media.source().warn(
                    Warning::UnreadableTrack,
                    format_args!(
                        "its {} sound cannot be decoded and is left out; convert it to AAC",
                        stream.codec().name()
                    ),
                );
            }
        }
        Ok(Self { tracks, seconds })
    }

    pub fn is_empty(&self) -> bool {
        self.tracks.is_empty()
    }

    /// Writes the sound up to about this second of the file.
    pub fn write_until(&mut self, seconds: f64, muxer: &mut Muxer) -> Result<(), Fault> {
        (self.tracks.iter_mut()).try_for_each(|track| track.write_until(seconds, muxer))
    }

    /// Writes the rest, and says whether there was any sound at all.
    pub fn finish(mut self, muxer: &mut Muxer) -> Result<bool, Fault> {
        self.write_until(self.seconds.end + PRE_ROLL, muxer)?;
        let has_sound = self.tracks.iter().any(|it| it.encoder.written() > 0);
        for track in self.tracks {
            track.encoder.finish(muxer).map_err(Fault::Unwritable)?;
        }
        Ok(has_sound)
    }
}

struct Track<'a> {
    demuxer: Demuxer,
    stream: StreamInfo,
    next: Option<Packet>,
    decoder: Decoder,
    encoder: AacEncoder,
    seconds: Range<f64>,
    splices: &'a [Splice],
    origin: f64,
    /// What to add to the container's clock, for the jumps so far.
    shift: f64,
    /// The second of the file at which the packets so far end.
    reached: Option<f64>,
    /// The sample of the clip at which the frames so far end; negative before its start.
    head: Option<i64>,
}

impl<'a> Track<'a> {
    /// Gives `None` for a track that is announced but never carried.
    fn open(
        media: &'a Media,
        index: usize,
        seconds: &Range<f64>,
        muxer: &mut Muxer,
    ) -> Result<Option<Self>, Fault> {
        let (demuxer, next) = match seek(media, index, seconds.start - PRE_ROLL)? {
            Some(found) => found,
            None => {
                let mut demuxer = Demuxer::open(media.source())?;
                demuxer.select(index);
                let Some(packet) = demuxer.read()? else {
                    return Ok(None);
                };
                (demuxer, packet)
            }
        };
        let stream = demuxer.selected_stream()?;
        Ok(Some(Self {
            decoder: Decoder::new(&stream)?,
            encoder: AacEncoder::new(stream.channels == 1, muxer).map_err(Fault::Unwritable)?,
            demuxer,
            stream,
            next: Some(next),
            seconds: seconds.clone(),
            splices: splices(media),
            origin: media.origin(),
            shift: 0.0,
            reached: None,
            head: None,
        }))
    }

    fn write_until(&mut self, seconds: f64, muxer: &mut Muxer) -> Result<(), Fault> {
        let mut frame = frame::Audio::empty();
        while self.reached.is_none_or(|reached| reached < seconds)
            && let Some(packet) = self.next.take()
        {
            self.next = self.demuxer.read()?;
            if self.pass(&packet) < self.seconds.start - PRE_ROLL {
                continue;
            }
            for packet in std::iter::once(Some(&packet)).chain(self.next.is_none().then_some(None))
            {
                self.decoder.send(packet, Discard::Default)?;
                while self.decoder.receive(&mut frame)? {
                    self.record(&mut frame, muxer)?;
                }
            }
        }
        Ok(())
    }

    fn time_of(&self, ticks: Option<i64>) -> Option<f64> {
        Some(self.stream.seconds(ticks? as f64) + self.shift - self.origin)
    }

    /// Moves the clock past a packet, and gives the second at which it ends.
    fn pass(&mut self, packet: &Packet) -> f64 {
        // Where several packets share a container's packet, only the first has a position.
        let position = packet.position() as i64;
        if let Some(splice) = self.splices.iter().rfind(|it| it.position <= position) {
            self.shift = splice.seconds;
        }
        let due = self.reached.unwrap_or(0.0);
        let mut time = self.time_of(packet.pts()).unwrap_or(due);
        // Joined sound files restart their clock, and have no picture to tell of it.
        if self.splices.is_empty() && self.reached.is_some() && time < due - MAX_OVERLAP {
            self.shift += due - time;
            time = due;
        }
        *(self.reached).insert(time + self.stream.seconds(packet.duration().max(0) as f64))
    }

    /// Writes what of a frame lies in the clip, after silence for any gap before it.
    fn record(&mut self, frame: &mut frame::Audio, muxer: &mut Muxer) -> Result<(), Fault> {
        let rate = f64::from(AacEncoder::RATE);
        let sample_at = |seconds: f64| ((seconds - self.seconds.start) * rate).round() as i64;
        let is_jump = |&at: &i64| {
            self.head
                .is_none_or(|head| at.abs_diff(head) as f64 > JITTER * rate)
        };
        let stated = self.time_of(frame.pts()).map(sample_at).filter(is_jump);
        let (start, end) = (
            stated.or(self.head).unwrap_or(0),
            sample_at(self.seconds.end),
        );

        let samples = self.encoder.convert(frame)?;
        self.head = Some(start.saturating_add(samples.len() as i64));
        if start >= end {
            return Ok(());
        }
        let written = self.encoder.written();
        let count = |from: i64, to: i64| to.saturating_sub(from).max(0) as usize;
        let fresh = samples.into_iter().skip(count(start, written));
        let all = repeat_n([0.0; 2], count(written, start)).chain(fresh);
        (self.encoder.write(all.take(count(written, end)), muxer)).map_err(Fault::Unwritable)
    }
}

/// A track's first packet after a seek, if that comes no later than a second of the file.
fn seek(media: &Media, index: usize, seconds: f64) -> Result<Option<(Demuxer, Packet)>, Fault> {
    let aim = seconds - INTERLEAVING;
    if aim <= 0.0 || !splices(media).is_empty() {
        return Ok(None);
    }
    let mut demuxer = Demuxer::open(media.source())?;
    // Containers index their video.
    let video = demuxer.best_video();
    let Some(video) = video.filter(|_| demuxer.container().has_presentation_times()) else {
        return Ok(None);
    };
    demuxer.select(video.index);
    demuxer.seek_to_time(video.ticks(media.origin() + aim) as i64);
    demuxer.select(index);
    let (packet, stream) = (demuxer.read()?, demuxer.selected_stream()?);
    let is_in_time = |ticks| stream.seconds(ticks as f64) - media.origin() <= seconds;
    let packet = packet.filter(|packet| packet.pts().is_some_and(is_in_time));
    Ok(packet.map(|packet| (demuxer, packet)))
}

//! Copies a stretch of video without decoding it, from the keyframe before.
//!
//! The packets are read twice: once to choose and time them, and once to write them.

use std::ops::Range;

use ffmpeg_next::codec::Id;

use super::sound::{Soundtrack, splices};
use crate::error::Fault;
use crate::libav::{Container, Demuxer, Muxer, Setting, StreamInfo, is_edited_out};
use crate::media::Media;

/// How many seconds early to aim, in turn, when a seek lands after the keyframe.
const RUN_UPS: [f64; 3] = [0.0, 15.0, f64::INFINITY];
/// No codec stores a frame more packets than this away from its place.
const MAX_REORDERING: usize = 64;
/// Seconds between a broadcast's frames that may be a jump of its clock.
const MAX_BROADCAST_GAP: f64 = 1.0;
/// Seconds past its end that a copy may run, for the later frames that its last ones refer to.
const MAX_OVERRUN: f64 = 0.5;

pub struct Plan<'a> {
    media: &'a Media,
    seconds: &'a Range<f64>,
    stream: StreamInfo,
    /// The container's time to seek to, and the packets from there to the keyframe.
    aim: f64,
    skipped: usize,
    /// The tick at which each packet is shown in the clip, in decoding order.
    times: Vec<i64>,
    /// The tick at which the clip ends.
    end: i64,
}

impl<'a> Plan<'a> {
    /// `shown` is the time of the first frame. Gives `None` if the video cannot be copied, or if
    /// browsers would not play it.
    pub fn new(
        media: &'a Media,
        shown: f64,
        seconds: &'a Range<f64>,
    ) -> Result<Option<Self>, Fault> {
        let demuxer = Demuxer::open(media.source())?;
        let container = demuxer.container();
        let Some(stream) = demuxer.best_video().filter(|stream| {
            matches!(stream.codec(), Id::H264 | Id::HEVC | Id::VP9 | Id::AV1)
                && container.has_presentation_times()
                && splices(media).is_empty()
        }) else {
            return Ok(None);
        };
        let tick = |seconds: f64| stream.ticks(media.origin() + seconds).round() as i64;
        let (zero, first, end) = (tick(seconds.start), tick(shown), tick(seconds.end));
        for run_up in RUN_UPS {
            let aim = shown - run_up;
            let demuxer = open_at(media, &stream, aim)?;
            let Some((skipped, mut times)) = list(demuxer, first..end)? else {
                continue;
            };
            let mut sorted = times.clone();
            sorted.sort_unstable();
            let longest = match container {
                Container::Broadcast => stream.ticks(MAX_BROADCAST_GAP) as u64,
                // What an MP4's tables can hold.
                _ => i32::MAX as u64,
            };
            if !(sorted.array_windows()).all(|&[a, b]| (1..longest).contains(&b.abs_diff(a))) {
                return Ok(None);
            }
            if stream.seconds(sorted[sorted.len() - 1].saturating_sub(end) as f64) > MAX_OVERRUN {
                return Ok(None);
            }
            // A frame that is held from before the start would be hidden with those before it.
            let held = sorted[sorted.partition_point(|&time| time <= first) - 1];
            for time in &mut times {
                *time = if *time == held { first } else { *time }.saturating_sub(zero);
            }
            let end = end.saturating_sub(zero);
            return Ok(Some(Self {
                media,
                seconds,
                stream,
                aim,
                skipped,
                times,
                end,
            }));
        }
        Ok(None)
    }

    pub fn write(&self, mut muxer: Muxer) -> Result<(), Fault> {
        let track = muxer.add_copied(&self.stream).map_err(Fault::Unwritable)?;
        let mut sound = Soundtrack::open(self.media, self.seconds, &mut muxer)?;
        muxer.start().map_err(Fault::Unwritable)?;

        // Matroska stores no decoding times. These are the same steps, just early enough.
        let mut sorted = self.times.clone();
        sorted.sort_unstable();
        let delays = sorted
            .iter()
            .zip(&self.times)
            .map(|(slot, time)| slot - time);
        let delay = delays.max().unwrap_or(0);

        let mut demuxer = open_at(self.media, &self.stream, self.aim)?;
        for _ in 0..self.skipped {
            demuxer.read()?;
        }
        for (&time, slot) in self.times.iter().zip(&sorted) {
            let mut packet = demuxer.read()?.ok_or(Fault::Changed)?;
            // The muxer ends the track by the last packet, even if that is not the last one shown.
            let from = if sorted.last() == Some(slot) {
                *slot
            } else {
                time
            };
            let next = sorted.get(sorted.partition_point(|&other| other <= from));
            let duration = match next.unwrap_or(&self.end) - from {
                ..=0 => self.stream.ticks(self.stream.frame_rate.recip()).ceil() as i64,
                ticks => ticks,
            };
            packet.set_pts(Some(time));
            packet.set_dts(Some(slot - delay));
            packet.set_duration(duration);
            muxer.write(track, packet).map_err(Fault::Unwritable)?;
            let reached = self.seconds.start + self.stream.seconds((slot - delay) as f64);
            sound.write_until(reached, &mut muxer)?;
        }
        sound.finish(&mut muxer)?;
        muxer.finish().map_err(Fault::Unwritable)
    }
}

/// Opens the file near a second of its video.
fn open_at(media: &Media, stream: &StreamInfo, seconds: f64) -> Result<Demuxer, Fault> {
    let mut demuxer = Demuxer::open(media.source())?;
    demuxer.select(stream.index);
    if seconds > 0.0 {
        demuxer.seek_to_time(stream.ticks(media.origin() + seconds).round() as i64);
    }
    Ok(demuxer)
}

/// The number of packets before the keyframe that `ticks` start from, and the times of all that
/// they need. Gives `None` if that keyframe is not met, or a packet cannot be copied.
fn list(mut demuxer: Demuxer, ticks: Range<i64>) -> Result<Option<(usize, Vec<i64>)>, Fault> {
    let (mut skipped, mut times) = (0, Vec::new());
    let (mut has_keyframe, mut beyond) = (false, 0);
    while beyond < MAX_REORDERING
        && let Some(packet) = demuxer.read()?
    {
        let is_early = packet.pts().is_some_and(|time| time <= ticks.start);
        if packet.is_key() && is_early {
            skipped += times.len();
            times.clear();
            has_keyframe = true;
        }
        if !has_keyframe {
            if packet.is_key() {
                return Ok(None);
            }
            skipped += 1;
            continue;
        }
        let is_cut_out =
            is_edited_out(&packet) && packet.pts().is_some_and(|it| ticks.contains(&it));
        let is_plain = !is_cut_out && Setting::carried_by(&packet).is_none();
        let time = packet.pts().filter(|_| is_plain);
        beyond = if time.is_some_and(|time| time >= ticks.end) {
            beyond + 1
        } else {
            beyond
        };
        times.push(time);
    }
    let Some(mut times) = times.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    // A frame may need one that is shown later, and then those between them must not be missing.
    let mut latest = ticks.start.max(ticks.end.saturating_sub(1));
    while let Some(last) = times.iter().rposition(|&time| time <= latest) {
        match times[..=last].iter().max() {
            Some(&time) if time > latest => latest = time,
            _ => {
                times.truncate(last + 1);
                return Ok(Some((skipped, times)));
            }
        }
    }
    Ok(None)
}

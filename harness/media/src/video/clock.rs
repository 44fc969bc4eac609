//! Makes a video's timestamps continuous across the joins of a spliced recording.

use crate::audio::Splice;
use crate::libav::{Container, StreamInfo};

/// A longer silence in a broadcast is a new clock rather than a pause, as ffmpeg also assumes.
const MAX_PAUSE_SECONDS: f64 = 10.0;
/// In a slide show, only a step this many times the usual one is suspect.
const MAX_PAUSE_FRAMES: f64 = 10.0;

/// A packet's times in ticks. Floats hold any real timestamp exactly and cannot overflow.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub pts: Option<f64>,
    pub dts: Option<f64>,
    pub duration: f64,
}

pub struct Clock<'a> {
    stream: &'a StreamInfo,
    is_broadcast: bool,
    shift: f64,
    /// The latest presentation time so far, and when that frame ends.
    latest: Option<(f64, f64)>,
    /// The last decoding time, and when the next packet is due.
    previous: Option<(f64, f64)>,
    pub splices: Vec<Splice>,
}

impl<'a> Clock<'a> {
    pub fn new(stream: &'a StreamInfo, container: Container) -> Self {
        let is_broadcast = container == Container::Broadcast;
        Self {
            stream,
            is_broadcast,
            shift: 0.0,
            latest: None,
            previous: None,
            splices: Vec::new(),
        }
    }

    /// Corrects the times of the next shown packet, in decoding order.
    pub fn correct(&mut self, stored: Times, is_key: bool, position: i64) -> Times {
        if let Some(step) = self.jump(self.shifted(stored), is_key) {
            self.shift += step;
            self.splices.push(Splice {
                position,
                seconds: self.stream.seconds(self.shift),
            });
        }
        let times = self.shifted(stored);
        if let Some(pts) = times.pts
            && self.latest.is_none_or(|(latest, _)| pts > latest)
        {
            self.latest = Some((pts, pts + times.duration));
        }
        self.previous = match times.dts {
            Some(dts) => Some((dts, dts + times.duration)),
            None => self.previous.map(|(dts, due)| (dts, due + times.duration)),
        };
        times
    }

    fn shifted(&self, times: Times) -> Times {
        let shift = |time: f64| time + self.shift;
        Times {
            pts: times.pts.map(shift),
            dts: times.dts.map(shift),
            ..times
        }
    }

    /// If the clock jumped at this packet, the ticks that put it just after those before it.
    fn jump(&self, times: Times, is_key: bool) -> Option<f64> {
        let shown = times.pts.zip(self.latest);
        let decoded = times.dts.zip(self.previous).filter(|_| self.is_broadcast);
        let pause = self
            .stream
            .ticks(MAX_PAUSE_SECONDS)
            .max(MAX_PAUSE_FRAMES * times.duration);
        // Other frames may be shown before those stored ahead of them, but a keyframe may not.
        let has_jumped = shown.is_some_and(|(pts, (latest, _))| is_key && pts < latest)
            || decoded.is_some_and(|(dts, (_, due))| {
                dts - due > pause || due - dts > self.stream.ticks(1.0) + times.duration
            });
        let steps = [shown, decoded]
            .into_iter()
            .flatten()
            .map(|(time, (_, due))| due - time);
        steps.reduce(f64::max).filter(|_| has_jumped)
    }
}

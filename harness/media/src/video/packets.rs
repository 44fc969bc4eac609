//! Reads a video's packets by number, from any keyframe.
//!
//! Demuxers seek approximately, and what they say of times after a seek can differ from what they
//! said on the first pass. So a seek counts only once a known packet has been recognised.

use ffmpeg_next::Packet;

use super::index::{Entry, Index};
use crate::error::Fault;
use crate::libav::{Container, Demuxer, StreamInfo};
use crate::source::Source;

/// How many seconds early to aim, in turn, when a seek by time lands too late.
const RUN_UPS: [f64; 3] = [0.0, 1.0, 15.0];

/// A packet that can be recognised after a seek: the first to start at its byte position.
#[derive(Clone, Copy, Debug)]
pub struct Landmark {
    packet: u32,
    size: u32,
    position: i64,
    /// The landmark before. A parser that resumes there has recovered by the time it gets here.
    run_up: i64,
    timestamp: Option<i64>,
}

impl Landmark {
    /// The beginning of the file, reached by opening it afresh.
    pub const START: Self = Self {
        packet: 0,
        size: 0,
        position: -1,
        run_up: 0,
        timestamp: None,
    };

    /// Moves to this packet, if it can serve.
    pub fn advance(&mut self, number: u32, packet: &Packet) {
        let position = packet.position() as i64;
        if position >= 0 && position != self.position {
            *self = Self {
                packet: number,
                size: packet.size() as u32,
                position,
                run_up: self.position.max(0),
                timestamp: packet.pts().or(packet.dts()),
            };
        }
    }

    pub fn position(&self) -> i64 {
        self.position
    }
}

pub struct Packets<'a> {
    source: &'a Source,
    index: &'a Index,
    demuxer: Demuxer,
    stream: StreamInfo,
    /// The number of the next packet, and that packet if it has been read already.
    next: u32,
    held: Option<Packet>,
}

impl<'a> Packets<'a> {
    pub fn open(source: &'a Source, index: &'a Index) -> Result<Self, Fault> {
        let mut demuxer = Demuxer::open(source)?;
        demuxer.select(index.stream);
        let stream = demuxer.selected_stream()?;
        Ok(Self {
            source,
            index,
            demuxer,
            stream,
            next: 0,
            held: None,
        })
    }

    pub fn stream(&self) -> &StreamInfo {
        &self.stream
    }

    pub fn next_number(&self) -> u32 {
        self.next
    }

    pub fn peek(&mut self) -> Result<Option<&mut Packet>, Fault> {
        if self.held.is_none() && self.next < self.index.packet_count() {
            self.held = self.demuxer.read()?;
        }
        Ok(self.held.as_mut())
    }

    pub fn read(&mut self) -> Result<Option<(u32, Packet)>, Fault> {
        self.peek()?;
        let numbered = self.held.take().map(|packet| (self.next, packet));
        self.next += u32::from(numbered.is_some());
        Ok(numbered)
    }

    /// Makes the entry's keyframe the next packet.
    pub fn seek(&mut self, entry: Entry) -> Result<(), Fault> {
        let is_at_hand = (entry.landmark.packet..=entry.packet).contains(&self.next);
        if !is_at_hand && !self.seek_to_landmark(entry.landmark)? {
            // Counting from the start is slow, but works in any container.
            *self = Self::open(self.source, self.index)?;
        }
        while self.next < entry.packet {
            self.read()?.ok_or(Fault::Changed)?;
        }
        if let Some(setting) = self.index.setting_at(entry.packet)
            && let Some(packet) = self.peek()?
        {
            setting.attach_to(packet);
        }
        Ok(())
    }

    fn seek_to_landmark(&mut self, landmark: Landmark) -> Result<bool, Fault> {
        // Until the landmark is found, the place in the file is unknown.
        (self.next, self.held) = (u32::MAX, None);
        let container = self.demuxer.container();
        if container == Container::Animation || landmark.position < 0 {
            return Ok(false);
        }
        if container.seeks_by_byte() {
            return Ok(self.demuxer.seek_to_byte(landmark.run_up) && self.find(landmark)?);
        }
        let Some(timestamp) = landmark.timestamp else {
            return Ok(false);
        };
        for seconds in RUN_UPS {
            let target = timestamp.saturating_sub(self.stream.ticks(seconds) as i64);
            if self.demuxer.seek_to_time(target) && self.find(landmark)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads on to the landmark, or until it is clear that the seek overshot.
    fn find(&mut self, landmark: Landmark) -> Result<bool, Fault> {
        // An edit list can play the same bytes twice; an MP4's times tell the two apart.
        let times_differ = self.demuxer.container() == Container::Mp4;
        while let Some(packet) = self.demuxer.read()? {
            let position = packet.position() as i64;
            if position < landmark.position {
                continue;
            }
            let is_landmark = (position, packet.size())
                == (landmark.position, landmark.size as usize)
                && (!times_differ || packet.pts() == landmark.timestamp);
            if is_landmark {
                (self.next, self.held) = (landmark.packet, Some(packet));
            }
            return Ok(is_landmark);
        }
        Ok(false)
    }
}

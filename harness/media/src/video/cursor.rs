//! Drives a decoder to a wanted frame with as little work as the keyframes allow.

use ffmpeg_next::{Discard, Packet, frame, picture};

use super::codec;
use super::index::Index;
use super::packets::Packets;
use crate::error::Fault;
use crate::libav::Decoder;
use crate::read_ahead::CORES;
use crate::source::{Source, Warning};

/// Decoding this many packets costs about as much as seeking past them and refilling the threads.
const SEEK_COST: u32 = 4;
/// A stream that yields nothing in this many shown frames is encrypted or not what it claims.
const MAX_UNDECODABLE_START: usize = 1000;

/// A decoded frame and its index.
type Numbered = (usize, frame::Video);

/// An unbroken stretch of decoding that began at a keyframe.
struct Run {
    entry: usize,
    /// The last frame asked for. Earlier ones are gone, or were never decoded.
    wanted: usize,
    /// The run began early and skips nothing, so a frame that it lacks is truly lost.
    is_thorough: bool,
    /// A frame that needs no other has been decoded. Containers do mark false keyframes.
    is_grounded: bool,
    is_finished: bool,
    skip: Discard,
    /// The last frame decoded up to the wanted one, and the first beyond it.
    current: Option<Numbered>,
    ahead: Option<Numbered>,
}

pub struct Cursor<'a> {
    source: &'a Source,
    index: &'a Index,
    packets: Packets<'a>,
    first_packet: Option<Packet>,
    can_skip: bool,
    pub threads: usize,
    decoder: Option<Decoder>,
    run: Option<Run>,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Source, index: &'a Index) -> Result<Self, Fault> {
        let mut packets = Packets::open(source, index)?;
        let can_skip = codec::can_skip_frames(packets.stream());
        let first_packet = match codec::learns_from_first_packet(packets.stream().codec()) {
            true => packets.peek()?.cloned(),
            false => None,
        };
        Ok(Self {
            source,
            index,
            packets,
            first_packet,
            can_skip,
            threads: *CORES,
            decoder: None,
            run: None,
        })
    }

    /// Decodes the first frame that can be decoded.
    pub fn into_first_frame(mut self) -> Result<Numbered, Fault> {
        let entry = self.index.entry_for(0);
        let mut run = self.start(entry, true)?;
        let mut patience = MAX_UNDECODABLE_START;
        while patience > 0 {
            if let Some(first) = self.receive(&mut run)? {
                return Ok(first);
            }
            if run.is_finished {
                break;
            }
            patience -= usize::from(self.index.frame_in(self.packets.next_number()).is_some());
            self.feed(&mut run)?;
        }
        Err(Fault::damaged(
            "its video cannot be decoded, and may be encrypted",
        ))
    }

    pub fn frame(&mut self, wanted: usize) -> Result<&frame::Video, Fault> {
        let mut entry = self.index.entry_for(wanted);
        let is_near =
            self.index.entry(entry).packet <= self.packets.next_number().saturating_add(SEEK_COST);
        // The run is taken out while it works, so that an error does not leave half of one behind.
        let mut run = match self.run.take() {
            Some(run) if is_near && run.wanted <= wanted => run,
            _ => self.start(entry, false)?,
        };
        let mut step = 1;
        loop {
            self.advance(&mut run, wanted)?;
            let found = run.current.as_ref().map(|(index, _)| *index);
            if found == Some(wanted) {
                break;
            }
            if run.is_thorough && (found.is_some() || run.entry == 0) {
                self.warn_of_damage(wanted);
                break;
            }
            // The keyframe was not a full one, or the frame is lost and the one before must do.
            entry = entry.saturating_sub(step);
            step *= 2;
            run = self.start(entry, true)?;
        }
        let run = self.run.insert(run);
        let nearest = run.current.as_ref().or(run.ahead.as_ref());
        nearest.map(|(_, frame)| frame).ok_or(Fault::Changed)
    }

    fn start(&mut self, entry: usize, is_thorough: bool) -> Result<Run, Fault> {
        let target = self.index.entry(entry);
        // Headers met later in the stream must not colour the frames before them.
        if target.packet < self.packets.next_number() {
            self.decoder = None;
        }
        self.packets.seek(target)?;
        self.decoder()?.flush();
        Ok(Run {
            entry,
            wanted: 0,
            is_thorough,
            is_grounded: entry == 0
                || codec::withholds_incomplete_frames(self.packets.stream().codec()),
            is_finished: false,
            skip: Discard::Default,
            current: None,
            ahead: None,
        })
    }

    fn decoder(&mut self) -> Result<&mut Decoder, Fault> {
        let decoder = match self.decoder.take() {
            Some(decoder) => decoder,
            None => {
                let mut decoder = Decoder::with_threads(self.packets.stream(), self.threads)?;
                if let Some(packet) = &self.first_packet {
                    decoder.send(Some(packet), Discard::All)?;
                }
                decoder
            }
        };
        Ok(self.decoder.insert(decoder))
    }

    /// Decodes until the wanted frame or a later one appears, or the stream ends.
    fn advance(&mut self, run: &mut Run, wanted: usize) -> Result<(), Fault> {
        run.wanted = wanted;
        loop {
            if let Some(reached) = run.ahead.take_if(|(index, _)| *index <= wanted) {
                run.current = Some(reached);
            }
            if run.ahead.is_some()
                || run
                    .current
                    .as_ref()
                    .is_some_and(|(index, _)| *index == wanted)
            {
                return Ok(());
            }
            run.ahead = self.receive(run)?;
            if run.ahead.is_none() {
                if run.is_finished {
                    return Ok(());
                }
                self.feed(run)?;
            }
        }
    }

    /// Takes the next ready frame that is shown and that this run can vouch for.
    fn receive(&mut self, run: &mut Run) -> Result<Option<Numbered>, Fault> {
        let vouched = self.index.entry(run.entry).first_frame as usize..self.index.frame_count();
        let mut frame = frame::Video::empty();
        while self.decoder()?.receive_picture(&mut frame)? {
            run.is_grounded |=
                frame.is_key() || matches!(frame.kind(), picture::Type::I | picture::Type::None);
            let index = frame.pts().and_then(|stamp| usize::try_from(stamp).ok());
            if let Some(index) = index.filter(|index| run.is_grounded && vouched.contains(index)) {
                if frame.is_corrupt() || frame.has_decode_errors() {
                    self.warn_of_damage(index);
                }
                return Ok(Some((index, frame)));
            }
        }
        Ok(None)
    }

    /// Sends the next packet, stamped with the index of its frame.
    fn feed(&mut self, run: &mut Run) -> Result<(), Fault> {
        let Some((number, mut packet)) = self.packets.read()? else {
            run.is_finished = true;
            return self.decoder()?.send(None, Discard::Default);
        };
        let frame = self.index.frame_in(number);
        packet.set_pts(Some(frame.map_or(-1, |index| index as i64)));
        packet.set_dts(None);
        // This clears the edit list's mark, for which libav would drop even a keyframe unseen.
        packet.set_flags(packet.flags());
        // A packet without a frame may be a second field, which must share the fate of the first.
        if let Some(index) = frame {
            let is_unwanted = index < run.wanted && self.can_skip && !run.is_thorough;
            run.skip = if is_unwanted {
                Discard::NonReference
            } else {
                Discard::Default
            };
        }
        self.decoder()?.send(Some(&packet), run.skip)
    }

    fn warn_of_damage(&self, frame: usize) {
        let time = self.index.time_of(frame);
        self.source.warn(
            Warning::DamagedVideo,
            format_args!("its video is damaged near {time:.1} s, so frames may be blemished or repeated; get a fresh copy"),
        );
    }
}

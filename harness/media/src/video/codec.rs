//! What particular codecs do that breaks the rule of one packet, one frame, in order.

use ffmpeg_next::{Packet, codec::Id};

use crate::libav::{Field, Header, Parser, StreamInfo};

/// The part a packet plays, as far as its picture header tells.
#[derive(Clone, Copy, Debug, Default)]
pub struct Role {
    /// The packet yields no frame of its own.
    pub is_frameless: bool,
    pub is_b_frame: bool,
    /// Sorts frames into the order of showing.
    pub order: (u32, i32),
}

/// Follows a stream's picture headers in decoding order.
pub struct Inspector {
    codec: Id,
    parser: Option<Parser>,
    /// Frames of one period are all shown before those of the next.
    period: u32,
    highest_count: i32,
    unpaired_field: Option<Field>,
    holds_packed_frame: bool,
}

impl Inspector {
    pub fn new(stream: &StreamInfo) -> Self {
        Self {
            codec: stream.codec(),
            parser: Parser::new(stream),
            period: 0,
            highest_count: i32::MIN,
            unpaired_field: None,
            holds_packed_frame: false,
        }
    }

    pub fn inspect(&mut self, packet: &Packet) -> Role {
        let data = packet.data().unwrap_or_default();
        let mut header = self
            .parser
            .as_mut()
            .map(|parser| parser.parse(packet))
            .unwrap_or_default();
        if self.codec == Id::MPEG4 {
            header.is_b_frame = self.unpack(header.is_b_frame, data);
        }
        let is_vp8_reference =
            self.codec == Id::VP8 && data.first().is_some_and(|tag| tag & 0x10 == 0);
        if is_vp8_reference || self.completes_frame(header.field) {
            return Role {
                is_frameless: true,
                ..Role::default()
            };
        }
        Role {
            is_frameless: false,
            is_b_frame: header.is_b_frame,
            order: self.order(header, packet.is_key()),
        }
    }

    fn order(&mut self, header: Header, is_key: bool) -> (u32, i32) {
        let Some(count) = header.order_count else {
            // In the older codecs, B-frames are shown just before the other frame that they follow.
            self.period += u32::from(!header.is_b_frame);
            return (self.period, i32::from(!header.is_b_frame));
        };
        // A keyframe is shown after all that precede it, so a lower count means a restart.
        if is_key && count <= self.highest_count {
            self.period += 1;
            self.highest_count = count;
        }
        self.highest_count = self.highest_count.max(count);
        (self.period, count)
    }

    /// Broadcast H.264 may send the two fields of a frame as two packets.
    fn completes_frame(&mut self, field: Option<Field>) -> bool {
        let is_second = field.is_some()
            && self
                .unpaired_field
                .is_some_and(|first| Some(first) != field);
        self.unpaired_field = field.filter(|_| !is_second);
        is_second
    }

    /// Whether decoding this MPEG-4 packet yields a B-frame.
    ///
    /// DivX and Xvid pack a B-frame into the packet before its turn. The decoder then runs one
    /// picture behind until a placeholder, which looks like a P-frame, lets it catch up.
    fn unpack(&mut self, is_b_frame: bool, data: &[u8]) -> bool {
        if self.holds_packed_frame {
            self.holds_packed_frame = is_b_frame;
            return true;
        }
        self.holds_packed_frame = data
            .windows(4)
            .filter(|code| code == &[0, 0, 1, 0xb6])
            .nth(1)
            .is_some();
        is_b_frame
    }
}

/// Whether the frames that libav calls non-reference can be left out without changing the others.
pub fn can_skip_frames(stream: &StreamInfo) -> bool {
    match stream.codec() {
        Id::H264 | Id::MPEG1VIDEO | Id::MPEG2VIDEO => true,
        // In HEVC the term only means that the frame's own temporal layer does not refer to it.
        Id::HEVC => hevc_temporal_layers(stream.extradata()) == Some(1),
        _ => false,
    }
}

fn hevc_temporal_layers(extradata: &[u8]) -> Option<u8> {
    const VIDEO_PARAMETER_SET: [u8; 5] = [0, 0, 1, 0x40, 1];
    if extradata.first() == Some(&1) {
        return extradata.get(21).map(|byte| byte >> 3 & 7);
    }
    let set = extradata
        .windows(7)
        .find(|bytes| bytes.starts_with(&VIDEO_PARAMETER_SET))?;
    Some((set[6] >> 1 & 7) + 1)
}

/// Whether the first packet may name the encoder, whose known bugs the decoder then works around.
pub fn learns_from_first_packet(codec: Id) -> bool {
    matches!(codec, Id::H264 | Id::MPEG4)
}

/// Whether the decoder, started at a false keyframe, withholds frames until they are right.
pub fn withholds_incomplete_frames(codec: Id) -> bool {
    codec == Id::H264
}

//! WebM keeps transparency as a second VP8 or VP9 stream in its packets' side data, which libav's
//! own decoders ignore.

use std::collections::VecDeque;

use ffmpeg_next::codec::{Context, Id, packet::side_data};
use ffmpeg_next::{Packet, decoder, ffi, format::Pixel, frame};

/// Opens the side data that holds the second stream.
const BLOCK_ADD_ID: [u8; 8] = 1_u64.to_be_bytes();

pub struct AlphaStream {
    /// On one thread, so that a plane is ready before its frame.
    decoder: decoder::Opened,
    planes: VecDeque<frame::Video>,
}

impl AlphaStream {
    /// The packet of the second stream that `packet` carries.
    pub fn packet_in(packet: &Packet, codec: Id) -> Option<Packet> {
        let mut all = (packet.side_data()).filter(|_| matches!(codec, Id::VP8 | Id::VP9));
        let data = all.find(|it| it.kind() == side_data::Type::MatroskaBlockAdditional)?;
        let mut inner = Packet::copy(data.data().strip_prefix(&BLOCK_ADD_ID)?);
        inner.set_pts(packet.pts());
        Some(inner)
    }

    pub fn new(codec: Id, options: ffmpeg_next::Dictionary) -> Option<Self> {
        let decoder = Context::new().decoder();
        Some(Self {
            decoder: decoder.open_as_with(decoder::find(codec)?, options).ok()?,
            planes: VecDeque::new(),
        })
    }

    /// A plane that cannot be decoded leaves its frame opaque.
    pub fn send(&mut self, packet: &Packet, max_waiting: usize) {
        let mut plane = frame::Video::empty();
        if self.decoder.send_packet(packet).is_ok()
            && self.decoder.receive_frame(&mut plane).is_ok()
        {
            self.planes
                .drain(..self.planes.len().saturating_sub(max_waiting));
            self.planes.push_back(plane);
        }
    }

    /// `frame` with its transparency, if it has any.
    pub fn join(&self, frame: &frame::Video) -> Option<frame::Video> {
        let shape = |it: &frame::Video| (it.format(), it.width(), it.height());
        let alpha = self.planes.iter().rfind(|it| it.pts() == frame.pts())?;
        if frame.format() != Pixel::YUV420P || shape(alpha) != shape(frame) {
            return None;
        }
        let mut joined = frame::Video::new(Pixel::YUVA420P, frame.width(), frame.height());
        // SAFETY: both frames are live.
        unsafe { ffi::av_frame_copy_props(joined.as_mut_ptr(), frame.as_ptr()) };
        let sources = [(frame, 0), (frame, 1), (frame, 2), (alpha, 0)];
        for (plane, (source, from)) in sources.into_iter().enumerate() {
            let (width, stride) = (source.plane_width(from) as usize, joined.stride(plane));
            let rows = source.data(from).chunks(source.stride(from));
            for (to, row) in joined.data_mut(plane).chunks_mut(stride).zip(rows) {
                to[..width].copy_from_slice(&row[..width]);
            }
        }
        Some(joined)
    }
}

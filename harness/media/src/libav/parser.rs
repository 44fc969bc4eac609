//! Reads a video packet's picture header without decoding the picture.

use std::ptr::{self, NonNull};

use ffmpeg_next::codec::{Context, Id};
use ffmpeg_next::ffi::{self, AVPictureStructure, AVPictureType};

use super::StreamInfo;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Top,
    Bottom,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub is_b_frame: bool,
    /// H.264 and HEVC only: rises in the order of showing, and restarts at some keyframes.
    pub order_count: Option<i32>,
    /// H.264 only: the packet begins with this half of an interlaced frame.
    pub field: Option<Field>,
}

pub struct Parser {
    parser: NonNull<ffi::AVCodecParserContext>,
    context: Context,
    codec: Id,
}

impl Parser {
    /// Gives `None` for codecs whose packets are always in the order of showing.
    pub fn new(stream: &StreamInfo) -> Option<Self> {
        let codec = stream.codec();
        if !matches!(
            codec,
            Id::H264 | Id::HEVC | Id::MPEG1VIDEO | Id::MPEG2VIDEO | Id::MPEG4 | Id::VC1
        ) {
            return None;
        }
        let context = Context::from_parameters(stream.parameters.clone()).ok()?;
        // SAFETY: any codec id may be asked for, and the result is checked for null before use.
        let parser = unsafe {
            let mut parser = NonNull::new(ffi::av_parser_init(ffi::AVCodecID::from(codec) as i32))?;
            parser.as_mut().flags |= ffi::PARSER_FLAG_COMPLETE_FRAMES;
            parser
        };
        Some(Self {
            parser,
            context,
            codec,
        })
    }

    /// Packets must come in decoding order, since order counts build on one another.
    pub fn parse(&mut self, packet: &ffmpeg_next::Packet) -> Header {
        let Some(data) = packet.data() else {
            return Header::default();
        };
        let (mut output, mut output_size) = (ptr::null_mut(), 0);
        // SAFETY: both contexts are live, and a packet's data has the padding that parsers need.
        let parsed = unsafe {
            ffi::av_parser_parse2(
                self.parser.as_ptr(),
                self.context.as_mut_ptr(),
                &mut output,
                &mut output_size,
                data.as_ptr(),
                data.len() as i32,
                ffi::AV_NOPTS_VALUE,
                ffi::AV_NOPTS_VALUE,
                -1,
            );
            self.parser.as_ref()
        };
        Header {
            is_b_frame: parsed.pict_type == AVPictureType::AV_PICTURE_TYPE_B as i32,
            order_count: matches!(self.codec, Id::H264 | Id::HEVC)
                .then_some(parsed.output_picture_number),
            field: match (self.codec, parsed.picture_structure) {
                (Id::H264, AVPictureStructure::AV_PICTURE_STRUCTURE_TOP_FIELD) => Some(Field::Top),
                (Id::H264, AVPictureStructure::AV_PICTURE_STRUCTURE_BOTTOM_FIELD) => {
                    Some(Field::Bottom)
                }
                _ => None,
            },
        }
    }
}

impl Drop for Parser {
    fn drop(&mut self) {
        // SAFETY: the parser came from `av_parser_init` and is closed once.
        unsafe { ffi::av_parser_close(self.parser.as_ptr()) }
    }
}

//! The edge of libav. All of the crate's `unsafe` is below this module.
#![allow(unsafe_code)]

mod aac;
mod alpha;
mod decoder;
mod deinterlace;
mod demuxer;
mod encoder;
mod muxer;
mod parser;
mod payload;
mod resampler;
mod scaler;
mod stream;

pub use aac::AacEncoder;
pub use decoder::{Decoder, Setting};
pub use deinterlace::deinterlace;
pub use demuxer::{Container, Demuxer, is_edited_out};
pub use encoder::{VideoEncoder, VideoWriter};
pub use muxer::Muxer;
pub use parser::{Field, Header, Parser};
pub use resampler::{Resampler, SAMPLE_RATE};
pub use scaler::{Colour, Primaries, Scaler, Tags, Transfer, has_alpha};
pub use stream::{StreamInfo, orientation_of};

use ffmpeg_next as av;

use crate::error::Fault;

/// Silences libav for the whole process: what it has to say reaches users as errors and warnings.
fn initialise() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        av::log::set_level(av::log::Level::Quiet);
        // This only fills the table of error texts, and has no failing path.
        let _ = av::init();
    });
}

/// Turns one of libav's return codes into a result.
fn check(code: i32) -> Result<i32, av::Error> {
    if code < 0 { Err(code.into()) } else { Ok(code) }
}

fn lacking(part: &str, name: &str) -> std::io::Error {
    std::io::Error::new(
        std::io::ErrorKind::Unsupported,
        format!(
            "this libav has no {name} {part}; use the system's FFmpeg libraries, or build them \
             with --enable-{part}={name}"
        ),
    )
}

impl From<av::Error> for Fault {
    fn from(error: av::Error) -> Self {
        Fault::damaged(error.to_string().to_lowercase())
    }
}

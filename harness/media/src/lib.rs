//! Video, picture and audio decoding.
//!
//! Everything comes out as a player would present it: upright, with square pixels, in 8-bit
//! standard-range RGB, and timed in seconds since the start of playing. `docs/reference/media.md` lists
//! the conventions and limits.
//!
//! ```no_run
//! use vlrig_media::Media;
//!
//! if let Media::Video(video) = Media::open("talk.mp4".as_ref())? {
//!     let middle = video.index_at(video.duration() / 2.0);
//!     let frame = video.reader()?.read(middle)?;
//!     assert_eq!(frame.dimensions(), (video.width(), video.height()));
//! }
//! # Ok::<(), vlrig_media::Error>(())
//! ```

mod audio;
mod clip;
pub mod draw;
mod error;
pub mod excerpt;
pub mod export;
mod framing;
mod jpeg_video;
mod libav;
mod limits;
mod media;
mod picture;
mod prosody;
mod read_ahead;
mod render;
mod source;
pub mod subtitles;
pub mod text;
mod treatment;
mod video;

pub use audio::{Samples, Sound};
pub use clip::cut_clip;
pub use error::{Error, Result};
pub use image::RgbImage;
pub use jpeg_video::{pack_frames, pack_jpegs};
pub use libav::{SAMPLE_RATE, VideoWriter};
pub use media::Media;
pub use picture::{Picture, encode_jpeg};
pub use prosody::{Prosody, ProsodyNorms};
pub use read_ahead::read_ahead;
pub use render::{Profile, over_white};
pub use source::Warnings;
pub use treatment::Treatment;
pub use video::{FrameReader, Video};

/// Belongs in the key of anything cached from decoded media. Raised whenever the same file would
/// give different pixels, samples or times.
pub const DECODER_VERSION: u32 = 3;

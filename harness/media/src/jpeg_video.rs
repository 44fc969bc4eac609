//! A video made of JPEG files, which are not encoded again.

use std::fs::File;
use std::io::{self, Cursor};
use std::ops::Range;

use ffmpeg_next::{Packet, Rational, packet};
use image::{ImageFormat, ImageReader};

use crate::libav::Muxer;

/// Writes an MP4 that shows each JPEG during its milliseconds, which must follow one another.
/// Fails with [`io::ErrorKind::InvalidData`] if the first is no JPEG.
pub fn pack_jpegs(frames: &[(&[u8], Range<i64>)], file: File) -> io::Result<()> {
    let first = frames.first().map_or(&[][..], |(jpeg, _)| jpeg);
    let size = ImageReader::with_format(Cursor::new(first), ImageFormat::Jpeg).into_dimensions();
    let size = size.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    let mut muxer = Muxer::new(file)?;
    let track = muxer.add_jpegs(size, Rational(1, 1000))?;
    muxer.start()?;
    for (jpeg, shown) in frames {
        let mut packet = Packet::copy(jpeg);
        packet.set_pts(Some(shown.start));
        packet.set_dts(Some(shown.start));
        packet.set_duration(shown.end - shown.start);
        packet.set_flags(packet::Flags::KEY);
        muxer.write(track, packet)?;
    }
    muxer.finish()
}

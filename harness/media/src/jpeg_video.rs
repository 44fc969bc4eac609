//! A video made of JPEG files, which are not encoded again.

use std::fs::{self, File};
use std::io::{self, Cursor};
use std::ops::Range;
use std::path::Path;

use ffmpeg_next::{Packet, Rational, packet};
use image::{ImageFormat, ImageReader};

use crate::libav::Muxer;

/// Writes an MP4 that shows each JPEG during its milliseconds, which must follow one another.
/// Fails with [`io::ErrorKind::InvalidData`] if the first is no JPEG.
pub fn pack_jpegs(frames: &[(&[u8], Range<i64>)], file: File) -> io::Result<()> {
    pack(frames.iter().cloned().map(Ok), Rational(1, 1000), file)
}

/// Writes a folder of numbered frames, such as `00001.jpg`, as an MP4.
pub fn pack_frames(folder: &Path, fps: u16, file: File) -> io::Result<()> {
    let numbered = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let number: u32 = name.strip_suffix(".jpg")?.parse().ok()?;
        Some((i64::from(number), entry.path()))
    };
    let mut frames = Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(numbered));
    frames.sort();
    let Some(&(first, _)) = frames.first() else {
        return Err(io::Error::other(
            "it holds no frames such as 00001.jpg; unpack them again",
        ));
    };
    let read = |(number, path)| Ok((fs::read(path)?, number - first..number - first + 1));
    pack(frames.into_iter().map(read), Rational(1, fps.into()), file)
}

fn pack(
    mut frames: impl Iterator<Item = io::Result<(impl AsRef<[u8]>, Range<i64>)>>,
    tick: Rational,
    file: File,
) -> io::Result<()> {
    let first = frames.next().ok_or(io::ErrorKind::InvalidData)??;
    let size = ImageReader::with_format(Cursor::new(&first.0), ImageFormat::Jpeg).into_dimensions();
    let size = size.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    let mut muxer = Muxer::new(file)?;
    let track = muxer.add_jpegs(size, tick)?;
    muxer.start()?;
    for frame in [Ok(first)].into_iter().chain(frames) {
        let (jpeg, shown) = frame?;
        let mut packet = Packet::copy(jpeg.as_ref());
        packet.set_pts(Some(shown.start));
        packet.set_dts(Some(shown.start));
        packet.set_duration(shown.end - shown.start);
        packet.set_flags(packet::Flags::KEY);
        muxer.write(track, packet)?;
    }
    muxer.finish()
}

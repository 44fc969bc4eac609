//! A video that is distributed as a folder of numbered JPEG files.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use ffmpeg_next::{Packet, Rational, packet};

use crate::libav::Muxer;

/// Writes the folder's frames to `file` as an MP4, without encoding them again.
pub fn pack_frames(folder: &Path, fps: u16, file: File) -> io::Result<()> {
    let numbered = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        Some((
            name.strip_suffix(".jpg")?.parse::<u32>().ok()?,
            entry.path(),
        ))
    };
    let mut frames = Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(numbered));
    frames.sort();
    let Some((first, path)) = frames.first() else {
        return Err(io::Error::other(
            "it holds no frames such as 00001.jpg; unpack them again",
        ));
    };
    let size = image::image_dimensions(path).map_err(io::Error::other)?;
    let mut muxer = Muxer::new(file)?;
    let track = muxer.add_jpegs(size, Rational(1, fps.into()))?;
    muxer.start()?;
    for (number, path) in &frames {
        let (mut packet, time) = (
            Packet::copy(&fs::read(path)?),
            Some(i64::from(number - first)),
        );
        packet.set_pts(time);
        packet.set_dts(time);
        packet.set_duration(1);
        packet.set_flags(packet::Flags::KEY);
        muxer.write(track, packet)?;
    }
    muxer.finish()
}

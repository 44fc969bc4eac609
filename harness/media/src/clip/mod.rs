//! Cuts a stretch out of a file, as an MP4 that starts on the very frame.
//!
//! The picture is copied where that gives the same frames (`copy`), and is otherwise encoded anew.
//! Sound is always encoded (`sound`): that is quick, and browsers play few of the codecs of films.

mod copy;
mod sound;

use std::fs::{File, Permissions};
use std::io::ErrorKind;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Fault, Result};
use crate::libav::{Muxer, VideoEncoder};
use crate::media::Media;
use crate::video::Video;
use sound::Soundtrack;

/// Seconds by which a clip stops short of its end, so that a frame that starts there is left out.
const BEFORE_END: f64 = 1e-4;

/// Writes a playable file of this stretch, with its sound, and returns its path.
///
/// The times are seconds of the whole file, even if `media` is trimmed, and are widened to whole
/// frames. `.mp4` is added to `out`, or `.m4a` if the stretch has no picture. If that name is taken,
/// the clip is numbered, as in `out-2.mp4`. It appears only once it is whole.
pub fn cut_clip(media: &Media, start: f64, end: f64, out: &Path) -> Result<PathBuf> {
    let path = media.source().path();
    if let Media::Picture(_) = media {
        return Err(Fault::Still.at(path));
    }
    let is_all_there = media.start() == 0.0 && end <= media.duration();
    let whole = (!is_all_there).then(|| Media::open(path)).transpose()?;
    let media = whole.as_ref().unwrap_or(media);

    let duration = media.duration();
    let nothing = || {
        Fault::NothingToCut {
            start,
            end,
            duration,
        }
        .at(path)
    };
    if !(start.is_finite() && end.is_finite() && start.max(0.0) <= end) {
        return Err(nothing());
    }
    let mut cut = Cut {
        media,
        seconds: start.max(0.0)..end,
        out,
    };
    match media {
        Media::Video(video) if start < duration && end >= video.time_of(0) => {
            let first = video.index_at(start);
            let last = video.index_at(end - BEFORE_END).max(first);
            cut.seconds = cut.seconds.start.min(video.time_of(first))..end_of(video, last);
            let file = match cut.copy(video, first) {
                Some(file) => file,
                None => cut.encode(video, first..=last)?,
            };
            cut.keep(file, "mp4")
        }
        // A video's sound may also come before its first frame, or after its last.
        _ => cut.keep(cut.sound_alone()?.ok_or_else(nothing)?, "m4a"),
    }
}

fn end_of(video: &Video, frame: usize) -> f64 {
    match frame + 1 < video.frame_count() {
        true => video.time_of(frame + 1),
        false => video.duration(),
    }
}

struct Cut<'a> {
    /// Not trimmed.
    media: &'a Media,
    seconds: Range<f64>,
    out: &'a Path,
}

impl Cut<'_> {
    /// Gives `None` unless the copy opens on the same pixels. Many things can prevent that, such as
    /// transparency or a change of size, and a fault of the disk recurs in encoding.
    fn copy(&self, video: &Video, first: usize) -> Option<NamedTempFile> {
        let plan = copy::Plan::new(self.media, video.time_of(first), &self.seconds).ok()??;
        let (file, muxer) = self.begin().ok()?;
        plan.write(muxer).ok()?;
        let Media::Video(clip) = Media::open(file.path()).ok()? else {
            return None;
        };
        let frame = |video: &Video, index| video.reader().ok()?.read(index).ok();
        (frame(&clip, 0)? == frame(video, first)?).then_some(file)
    }

    fn encode(&self, video: &Video, frames: RangeInclusive<usize>) -> Result<NamedTempFile> {
        let (blame, unwritable) = (|it| self.blame(it), |it| self.unwritable(it));
        let (file, mut muxer) = self.begin()?;
        let size = (video.width(), video.height());
        let fps = video.frame_count() as f64 / video.duration();
        let mut encoder = VideoEncoder::for_clip(size, fps, &mut muxer).map_err(unwritable)?;
        let mut sound = Soundtrack::open(self.media, &self.seconds, &mut muxer).map_err(blame)?;
        muxer.start().map_err(unwritable)?;

        let rate = f64::from(VideoEncoder::CLIP_RATE);
        let tick = |seconds: f64| ((seconds - self.seconds.start) * rate).round() as i64;
        let (mut reader, mut from) = (video.reader()?, tick(video.time_of(*frames.start())));
        for frame in frames {
            let end = end_of(video, frame);
            let to = tick(end).max(from + 1);
            (encoder.write(&reader.read(frame)?, from..to, &mut muxer)).map_err(unwritable)?;
            sound.write_until(end, &mut muxer).map_err(blame)?;
            from = to;
        }
        encoder.finish(&mut muxer).map_err(unwritable)?;
        sound.finish(&mut muxer).map_err(blame)?;
        muxer.finish().map_err(unwritable)?;
        Ok(file)
    }

    /// Gives `None` if the stretch has no sound.
    fn sound_alone(&self) -> Result<Option<NamedTempFile>> {
        let (blame, unwritable) = (|it| self.blame(it), |it| self.unwritable(it));
        let (file, mut muxer) = self.begin()?;
        let sound = Soundtrack::open(self.media, &self.seconds, &mut muxer).map_err(blame)?;
        if sound.is_empty() {
            return Ok(None);
        }
        muxer.start().map_err(unwritable)?;
        if !sound.finish(&mut muxer).map_err(blame)? {
            return Ok(None);
        }
        muxer.finish().map_err(unwritable)?;
        Ok(Some(file))
    }

    /// A hidden file beside the clip's place, which is removed unless it is kept.
    fn begin(&self) -> Result<(NamedTempFile, Muxer)> {
        let begin = || {
            let file = tempfile::Builder::new()
                .prefix(".clip-")
                // As for any new file, the umask narrows these.
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(self.out.parent().unwrap_or(self.out))?;
            let muxer = Muxer::new(File::try_clone(file.as_file())?)?;
            Ok((file, muxer))
        };
        begin().map_err(|error| self.unwritable(error))
    }

    fn keep(&self, mut file: NamedTempFile, extension: &str) -> Result<PathBuf> {
        let mut number = 1;
        loop {
            let mut path = self.out.as_os_str().to_owned();
            if number > 1 {
                path.push(format!("-{number}"));
            }
            path.push(format!(".{extension}"));
            match file.persist_noclobber(&path) {
                Ok(_) => return Ok(path.into()),
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => file = taken.file,
                Err(failed) => return Err(self.unwritable(failed.error)),
            }
            number += 1;
        }
    }

    fn unwritable(&self, error: std::io::Error) -> Error {
        self.blame(Fault::Unwritable(error))
    }

    /// Names the one of the two files that is at fault.
    fn blame(&self, fault: Fault) -> Error {
        match fault {
            Fault::Unwritable(_) => fault.at(self.out),
            _ => fault.at(self.media.source().path()),
        }
    }
}

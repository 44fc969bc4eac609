//! What can go wrong with a file, worded as one line: its name, the cause and a remedy.

use std::io;
use std::path::{Path, PathBuf};

use crate::limits::{
    MAX_AUDIO_HOURS, MAX_CUES, MAX_FRAMES, MAX_PIXELS, MAX_SIDE, MAX_SUBTITLE_MIB, MAX_VIDEO_HOURS,
};

/// The result of reading a media file.
pub type Result<T> = std::result::Result<T, Error>;

/// A file could not be read. It displays as one line with the file, the cause and a remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}", about(.path, .fault))]
pub struct Error {
    path: PathBuf,
    fault: Fault,
}

/// The cause of an [`Error`], before the public entry point adds the file's name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("cannot be read: {0}; check the path and its permissions")]
    Io(#[from] io::Error),
    #[error("no such file, and URLs are not fetched; download it and give the local path")]
    Url,
    #[error("is a directory; name a media file inside it")]
    Directory,
    #[error("is a pipe, socket or device, which cannot be searched; save it to a file first")]
    NotAFile,
    #[error("is empty; download or copy it again")]
    Empty,
    #[error(
        "is not a video, picture or sound in a known format (playlists are not followed); \
         name the media file itself, or convert it to MP4, PNG or WAV"
    )]
    Unrecognised,
    #[error("{0} is not supported; convert the file to MP4 (H.264 and AAC), PNG or WAV")]
    Unsupported(String),
    #[error("is cut short and nothing in it can be played; download or copy it again")]
    CutShort,
    #[error(
        "is truncated: {found:.1} s of the {declared:.1} s that it declares can be played; \
         download or copy it again, or use what there is with --accept-truncated"
    )]
    Incomplete { found: f64, declared: f64 },
    #[error("is damaged: {0}; get a fresh copy or re-encode it")]
    Damaged(String),
    #[error("changed after it was opened; let it finish writing and try again")]
    Changed,
    #[error("{0}x{1} exceeds the limit of {MAX_PIXELS} pixels; scale it down")]
    TooManyPixels(u32, u32),
    #[error("{0}x{1} exceeds the limit of {MAX_SIDE} pixels on a side; scale it down or split it")]
    SideTooLong(u32, u32),
    #[error("exceeds the limit of {MAX_FRAMES} frames; split it")]
    TooManyFrames,
    #[error(
        "lasts {0:.0} hours, which exceeds the limit of {MAX_VIDEO_HOURS}; split it, or re-encode \
         it if its timestamps are wrong"
    )]
    TooLong(f64),
    #[error("its sound exceeds the limit of {MAX_AUDIO_HOURS} hours; split it")]
    TooMuchSound,
    #[error(
        "its subtitles exceed the limit of {MAX_SUBTITLE_MIB} MiB or {MAX_CUES} cues; remove or \
         split them"
    )]
    TooManySubtitles,
    #[error("is not text in a known encoding; save it as UTF-8")]
    NotText,
    #[error("has no SRT, WebVTT or ASS subtitles; convert it to one of these, or remove it")]
    NotSubtitles,
    #[error("line {line} has times that cannot be read, {found:?}; write them as in {example:?}")]
    BadTimes {
        line: usize,
        found: String,
        example: &'static str,
    },
    #[error(
        "has nothing to play from {start} s to {end} s; ask for a stretch within its {duration:.1} s"
    )]
    NothingToCut { start: f64, end: f64, duration: f64 },
    #[error("is a still picture, which has no clips; use the file itself")]
    Still,
    #[error("cannot be written: {0}; check the folder, its permissions and its free space")]
    Unwritable(io::Error),
    #[error(
        "its decoded sound, of 230 MB an hour, cannot be kept in {}: {cause}; free some space \
         there, or choose another --cache-dir",
        .folder.display()
    )]
    CannotSpill { folder: PathBuf, cause: io::Error },
    #[error("needs more memory than is free; split it or scale it down")]
    OutOfMemory,
    #[error("has no frame {index}; ask for one below {count}")]
    NoSuchFrame { index: usize, count: usize },
    #[error("has no sound track {number}; give --audio-track a number from 1 to {count}")]
    NoSuchTrack { number: u16, count: usize },
}

impl Fault {
    pub fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub fn at(self, path: &Path) -> Error {
        Error {
            path: path.to_owned(),
            fault: self,
        }
    }
}

pub(crate) fn check_pixels(width: u32, height: u32) -> std::result::Result<(), Fault> {
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(Fault::TooManyPixels(width, height));
    }
    if width.max(height) > MAX_SIDE {
        return Err(Fault::SideTooLong(width, height));
    }
    Ok(())
}

/// Formats `path: message` on one line, whatever characters either holds.
pub(crate) fn about(path: &Path, message: impl std::fmt::Display) -> String {
    format!("{}: {message}", path.display()).replace(char::is_control, " ")
}

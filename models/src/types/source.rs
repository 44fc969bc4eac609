//! Handles to media files.
//!
//! What is cached from a file is filed under the digest that it had on opening. So all decoding
//! goes through [`Source::decode`], which lets through only what came from those very bytes, and
//! files the warnings under them too, for the later runs that decode nothing.

use std::fs;
use std::num::NonZeroU16;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use vlrig_media::subtitles::Cue;
use vlrig_media::{DECODER_VERSION, Media, RgbImage, Samples, Warnings};

use super::{Digest, Error, Image, Result};

/// Where what is learnt of a file is kept: its frames in memory, and the rest from one run to the next.
pub trait SourceStore: Send + Sync {
    fn file_digest(&self, path: &Path) -> Result<Digest>;
    fn warnings(&self, key: Digest) -> Warnings;
    fn put_warnings(&self, key: Digest, warnings: Warnings);
    fn frame(&self, key: Digest) -> Option<Arc<RgbImage>>;
    fn put_frame(&self, key: Digest, pixels: &RgbImage);
}

/// Changes with any write to a file, even one that keeps its length and modification time.
pub type Stamp = Option<([u64; 3], [i64; 4])>;

pub fn stamp(path: &Path) -> Stamp {
    let it = fs::metadata(path).ok()?;
    let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
    Some(([it.dev(), it.ino(), it.len()], times))
}

fn changed(path: &Path) -> Error {
    Error::file(
        path,
        "changed after it was opened; let it finish writing and try again",
    )
}

/// An opened media file, or a [stretch](Source::trimmed) of one.
#[derive(Clone)]
pub struct Source(Arc<Opened>, Option<Arc<GivenSubtitles>>);

/// Subtitles that take the place of a file's own tracks, and of the files beside it.
pub(crate) struct GivenSubtitles {
    pub cues: Vec<Cue>,
    pub digest: Digest,
}

struct Opened {
    media: Media,
    path: PathBuf,
    digest: Digest,
    file_digest: Digest,
    /// The last stamp under which the file was known to have that digest.
    verified: Mutex<Stamp>,
    store: Arc<dyn SourceStore>,
    /// The one to hear, from 1; `None` hears those that belong together.
    audio_track: Option<NonZeroU16>,
}

impl Source {
    pub(crate) fn open(
        path: &Path,
        store: Arc<dyn SourceStore>,
        audio_track: Option<NonZeroU16>,
    ) -> Result<Self> {
        let before = stamp(path);
        let (media, digest) = (Media::open(path)?, store.file_digest(path)?);
        let source = Self(
            Arc::new(Opened {
                media,
                path: path.into(),
                digest,
                file_digest: digest,
                verified: Mutex::new(before),
                store,
                audio_track,
            }),
            None,
        );
        if stamp(path) != before {
            return Err(changed(path));
        }
        source.restore_warnings();
        Ok(source)
    }

    /// A view that acts as a file which holds only the seconds from `start` to `end`. Its times
    /// start at 0, and it has a digest of its own.
    ///
    /// An end that is missing or too late means the source's end. A picture is given back as it is.
    pub fn trimmed(&self, start: f64, end: Option<f64>) -> Result<Self> {
        let duration = self.duration();
        let stop = end.map_or(duration, |end| end.clamp(0.0, duration));
        if matches!(self.media(), Media::Picture(_)) || (start, stop) == (0.0, duration) {
            return Ok(self.clone());
        }
        let media = self.media().trimmed(start..stop).ok_or_else(|| {
            let problem = match end {
                Some(end) if (0.0..duration).contains(&start) => {
                    format!(
                        "the end at {end} s is not after the start at {start} s; give a later end"
                    )
                }
                _ => format!(
                    "lasts {duration:.2} s, so it has nothing at {start} s; give a start within it"
                ),
            };
            Error::Request(format!("{}: {problem}", self.path().display()))
        })?;
        let stretch = format!("from {} s for {} s", media.start(), media.duration());
        let view = Self(
            Arc::new(Opened {
                media,
                path: self.0.path.clone(),
                digest: self.0.file_digest.and(stretch),
                file_digest: self.0.file_digest,
                verified: Mutex::new(*self.0.verified.lock()),
                store: self.0.store.clone(),
                audio_track: self.0.audio_track,
            }),
            self.1.clone(),
        );
        view.restore_warnings();
        Ok(view)
    }

    /// The same medium with these as its only subtitles, timed from the start of the whole file.
    pub fn with_subtitles(&self, cues: Vec<Cue>) -> Self {
        let digest = Digest::of(format!("{cues:?}"));
        Self(
            self.0.clone(),
            Some(Arc::new(GivenSubtitles { cues, digest })),
        )
    }

    /// Whether [`Self::with_subtitles`] gave it any.
    pub fn has_given_subtitles(&self) -> bool {
        self.given_subtitles().is_some_and(|it| !it.cues.is_empty())
    }

    pub(crate) fn given_subtitles(&self) -> Option<&GivenSubtitles> {
        self.1.as_deref()
    }

    pub fn media(&self) -> &Media {
        &self.0.media
    }

    pub(super) fn store(&self) -> &dyn SourceStore {
        &*self.0.store
    }

    /// The file's name as it was given.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Where its second 0 lies in the file, which is 0 unless it is trimmed.
    pub fn start(&self) -> f64 {
        self.media().start()
    }

    /// Its length in seconds, which is 0 for a picture.
    pub fn duration(&self) -> f64 {
        self.media().duration()
    }

    /// Whether it has a sound track, even a silent one.
    pub fn has_sound(&self) -> bool {
        match self.media() {
            Media::Video(video) => video.has_audio(),
            other => matches!(other, Media::Sound(_)),
        }
    }

    /// The hash of the file's bytes, whatever its name, and of the stretch if it is trimmed.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    /// The hash of the whole file's bytes.
    pub fn file_digest(&self) -> Digest {
        self.0.file_digest
    }

    /// A video's frame, or a picture at index 0.
    pub fn image(&self, index: usize) -> Option<Image> {
        let size = match self.media() {
            Media::Video(video) if index < video.frame_count() => (video.width(), video.height()),
            Media::Picture(picture) if index == 0 => (picture.width(), picture.height()),
            _ => return None,
        };
        Some(Image::stored(self, index, size))
    }

    /// The sound of the track that the settings choose. Long sound is kept in the `cache` folder
    /// if there is one, because the temporary folder may itself be in memory.
    pub(crate) fn samples(&self, cache: Option<&Path>) -> Result<Samples> {
        let folder = cache.map_or_else(std::env::temp_dir, PathBuf::from);
        let samples = self.decode(|| self.media().samples(self.0.audio_track, &folder))?;
        Ok(samples.unwrap_or_default())
    }

    /// Equal for sources whose [`samples`](Self::samples) are equal.
    pub(crate) fn audio_digest(&self) -> Digest {
        let track = self.0.audio_track;
        (self.digest()).and(format!("decoder {DECODER_VERSION}, track {track:?}"))
    }

    pub(crate) fn decode<T>(&self, read: impl FnOnce() -> vlrig_media::Result<T>) -> Result<T> {
        let (before, known) = (self.verify()?, self.media().findings());
        let decoded = read();
        if stamp(&self.0.path) != before {
            return Err(changed(&self.0.path));
        }
        if self.media().findings() != known {
            // A copy of the file may have found others in the meantime.
            self.restore_warnings();
            (self.0.store).put_warnings(self.warnings_key(), self.media().findings());
        }
        Ok(decoded?)
    }

    /// A file that was only touched, linked or replaced by a copy has a new stamp, and will do.
    fn verify(&self) -> Result<Stamp> {
        let Opened { path, store, .. } = &*self.0;
        let (now, mut verified) = (stamp(path), self.0.verified.lock());
        if now != *verified {
            // Opening a pipe that took the file's place would block.
            if !path.is_file() || store.file_digest(path)? != self.0.file_digest {
                return Err(changed(path));
            }
            *verified = now;
        }
        Ok(now)
    }

    fn warnings_key(&self) -> Digest {
        self.audio_digest().and("warnings")
    }

    fn restore_warnings(&self) {
        (self.media()).restore(self.0.store.warnings(self.warnings_key()));
    }
}

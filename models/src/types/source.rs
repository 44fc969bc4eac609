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
use vlrig_media::{DECODER_VERSION, Media, Warnings};

use super::{Digest, Error, Image, Result};

/// Where what is learnt of a file is kept from one run to the next.
pub trait SourceStore: Send + Sync {
    fn file_digest(&self, path: &Path) -> Result<Digest>;
    fn warnings(&self, key: Digest) -> Warnings;
    fn put_warnings(&self, key: Digest, warnings: Warnings);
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

/// An opened media file.
#[derive(Clone)]
pub struct Source(Arc<Opened>);

struct Opened {
    media: Media,
    path: PathBuf,
    digest: Digest,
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
        let source = Self(Arc::new(Opened {
            media: Media::open(path)?,
            path: path.into(),
            digest: store.file_digest(path)?,
            verified: Mutex::new(before),
            store,
            audio_track,
        }));
        if stamp(path) != before {
            return Err(changed(path));
        }
        source.restore_warnings();
        Ok(source)
    }

    pub fn media(&self) -> &Media {
        &self.0.media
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

    /// The hash of the file's bytes, whatever its name.
    pub fn digest(&self) -> Digest {
        self.0.digest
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

    /// The sound of the track that the settings choose.
    pub(crate) fn audio(&self) -> Result<Option<Vec<f32>>> {
        self.decode(|| self.media().audio_track(self.0.audio_track))
    }

    /// Equal for sources whose [`audio`](Self::audio) is equal.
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
            if !path.is_file() || store.file_digest(path)? != self.digest() {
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

//! Handles to media files.

use std::path::Path;
use std::sync::Arc;

use vlrig_media::Media;

use crate::cache::DiskCache;
use crate::{Digest, Image, Result};

/// An opened media file.
#[derive(Clone)]
pub struct Source {
    media: Arc<Media>,
    digest: Digest,
}

impl Source {
    pub(crate) fn open(path: &Path, cache: &DiskCache) -> Result<Self> {
        Ok(Self {
            media: Arc::new(Media::open(path)?),
            digest: cache.file_digest(path)?,
        })
    }

    pub fn media(&self) -> &Media {
        &self.media
    }

    /// Whether it has a sound track, even a silent one.
    pub fn has_sound(&self) -> bool {
        match &*self.media {
            Media::Video(video) => video.has_audio(),
            other => matches!(other, Media::Sound(_)),
        }
    }

    /// The hash of the file's bytes, whatever its name.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// A video's frame, or a picture at index 0.
    pub fn image(&self, index: usize) -> Option<Image> {
        let size = match &*self.media {
            Media::Video(video) if index < video.frame_count() => (video.width(), video.height()),
            Media::Picture(picture) if index == 0 => (picture.width(), picture.height()),
            _ => return None,
        };
        Some(Image::stored(self, index, size))
    }
}

//! Handles to media files and their images. A handle has a size and a cache key but no pixels.

use std::path::Path;
use std::sync::Arc;

use vlrig_kernels::Filter;
use vlrig_media::{DECODER_VERSION, FrameReader, Media, RgbImage};

use crate::cache::DiskCache;
use crate::{Digest, Error, Result, patches};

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
        Some(Image {
            source: self.clone(),
            index,
            size,
        })
    }
}

/// A frame or a picture, at some size.
#[derive(Clone)]
pub struct Image {
    source: Source,
    index: usize,
    size: (u32, u32),
}

impl Image {
    /// Width and height.
    pub fn size(&self) -> (u32, u32) {
        self.size
    }

    pub fn index(&self) -> usize {
        self.index
    }

    /// When a frame is shown, in seconds; `None` for a picture.
    pub fn time(&self) -> Option<f64> {
        match self.source.media() {
            Media::Video(video) => Some(video.time_of(self.index)),
            _ => None,
        }
    }

    /// The image with its long side at most `long_side`. The short side rounds down.
    pub fn shrunk_to(&self, long_side: u32) -> Self {
        let long = self.size.0.max(self.size.1);
        let shrink = |side: u32| {
            (u64::from(side) * u64::from(long_side.min(long)) / u64::from(long)).max(1) as u32
        };
        Self {
            size: (shrink(self.size.0), shrink(self.size.1)),
            ..self.clone()
        }
    }

    /// Equal for images with equal pixels by construction.
    pub(crate) fn key(&self) -> Digest {
        self.source.digest.and(format!(
            "decoder {DECODER_VERSION}, frame {}, size {:?}",
            self.index, self.size
        ))
    }

    /// Sorting by this reads each video once, from its start on.
    pub(crate) fn reading_order(&self) -> (Digest, usize) {
        (self.source.digest, self.index)
    }
}

/// Decodes images, keeping the last video open for the next of its frames.
#[derive(Default)]
pub(crate) struct PixelReader<'a> {
    open: Option<(Digest, FrameReader<'a>)>,
}

impl<'a> PixelReader<'a> {
    pub fn read(&mut self, image: &'a Image) -> Result<RgbImage> {
        let pixels = match image.source.media() {
            Media::Picture(picture) => picture.pixels().clone(),
            Media::Video(video) => {
                let reader = match &mut self.open {
                    Some((digest, reader)) if *digest == image.source.digest => reader,
                    other => &mut other.insert((image.source.digest, video.reader()?)).1,
                };
                reader.read(image.index)?
            }
            _ => return Err(Error::Request("this file has no picture".into())),
        };
        if pixels.dimensions() == image.size {
            return Ok(pixels);
        }
        Ok(patches::resize(
            &pixels,
            (image.size.0 as usize, image.size.1 as usize),
            Filter::Bicubic,
        ))
    }
}

//! Decodes images: one after another, or many on all cores. A video's frames are kept in memory, so
//! that the ones which retrieval has seen are not decoded again for the model.

use std::borrow::Cow;
use std::ptr;
use std::sync::Arc;

use image::imageops::crop_imm;
use vlrig_kernels::Filter;
use vlrig_media::{FrameReader, Media, RgbImage, Video};

use super::image::Content;
use super::{Error, Image, Result, Source, resize};

/// Keeps the last video open for the next of its frames.
#[derive(Default)]
pub(crate) struct PixelReader<'a> {
    open: Option<(&'a Video, FrameReader<'a>)>,
    /// Of its decoders, if other readers share the cores.
    threads: Option<usize>,
}

/// Gives `consume` the result of `work` on each item, in order, from all cores. `image` is the first
/// that an item reads, and items should be in that one's reading order.
pub(crate) fn read_ahead<'a, I: Sync, T: Send, R>(
    items: &'a [I],
    image: impl Fn(&I) -> &Image,
    work: impl Fn(&'a I, &mut PixelReader<'a>) -> T + Sync,
    consume: impl FnOnce(&mut dyn Iterator<Item = T>) -> R,
) -> R {
    let stretches = items.chunk_by(|a, b| image(a).stretch() == image(b).stretch());
    let sizes = items.iter().map(|item| image(item).size());
    let pixels = sizes.map(|(width, height)| width as usize * height as usize);
    let worker = |threads| {
        let (work, mut reader) = (
            &work,
            PixelReader {
                open: None,
                threads: Some(threads),
            },
        );
        move |item| work(item, &mut reader)
    };
    let bytes = 3 * pixels.max().unwrap_or(0);
    vlrig_media::read_ahead(&Vec::from_iter(stretches), bytes, worker, consume)
}

impl Image {
    /// Decodes `images` on all cores, and gives `consume` each in turn. It is fastest if a video's
    /// frames ascend.
    pub fn read_all<R>(
        images: &[Self],
        consume: impl FnOnce(&mut dyn Iterator<Item = Result<RgbImage>>) -> R,
    ) -> R {
        read_ahead(images, |it| it, |it, reader| reader.read(it), consume)
    }

    /// Keeps the pixels that [`PixelReader::read_once`] gave, if they are a frame's.
    pub(crate) fn keep(&self, pixels: &RgbImage) {
        if let Some(source) = self.video() {
            source.store().put_frame(self.digest(), pixels);
        }
    }

    /// The file, if this is a whole frame of one.
    fn video(&self) -> Option<&Source> {
        match &self.content {
            Content::Stored(source, _) if matches!(source.media(), Media::Video(_)) => Some(source),
            _ => None,
        }
    }
}

impl<'a> PixelReader<'a> {
    pub fn read(&mut self, image: &'a Image) -> Result<RgbImage> {
        self.view(image).map(Cow::into_owned)
    }

    /// Leaves the cache alone, for a frame that is unlikely to be wanted again.
    pub fn read_once(&mut self, image: &'a Image) -> Result<RgbImage> {
        self.draw(image).map(Cow::into_owned)
    }

    pub(super) fn view(&mut self, image: &'a Image) -> Result<Cow<'a, RgbImage>> {
        if let Some(kept) = (image.video()).and_then(|it| it.store().frame(image.digest())) {
            return Ok(Cow::Owned(Arc::unwrap_or_clone(kept)));
        }
        self.draw(image).inspect(|pixels| image.keep(pixels))
    }

    fn draw(&mut self, image: &'a Image) -> Result<Cow<'a, RgbImage>> {
        let pixels = match &image.content {
            Content::Stored(source, index) => self.decode(source, *index)?,
            Content::Sheet(sheet) => Cow::Owned(sheet.draw()?),
            Content::Crop(parent, [x, y, width, height]) => {
                Cow::Owned(crop_imm(&*self.view(parent)?, *x, *y, *width, *height).to_image())
            }
            Content::Held(held) => Cow::Borrowed(&held.pixels),
        };
        let (width, height) = image.size();
        if pixels.dimensions() == (width, height) {
            return Ok(pixels);
        }
        let size = (width as usize, height as usize);
        Ok(Cow::Owned(resize(&pixels, size, Filter::Bicubic)))
    }

    fn decode(&mut self, source: &'a Source, index: usize) -> Result<Cow<'a, RgbImage>> {
        match source.media() {
            Media::Picture(picture) => Ok(Cow::Borrowed(picture.pixels())),
            Media::Video(video) => {
                // A reader that failed may hold data of a file that changed, and is not kept.
                let open = (self.open.take()).filter(|(open, _)| ptr::eq(*open, video));
                let (reader, pixels) = source.decode(|| {
                    let mut reader = match (open, self.threads) {
                        (Some((_, reader)), _) => reader,
                        (None, Some(threads)) => video.reader_with_threads(threads)?,
                        (None, None) => video.reader()?,
                    };
                    reader.read(index).map(|pixels| (reader, pixels))
                })?;
                self.open = Some((video, reader));
                Ok(Cow::Owned(pixels))
            }
            _ => Err(Error::Request("this file has no picture".into())),
        }
    }
}

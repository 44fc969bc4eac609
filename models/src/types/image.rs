//! Handles to images. A handle has a size and a cache key, and decodes its pixels only on demand.

use std::borrow::Cow;
use std::sync::Arc;

use vlrig_kernels::{Filter, resize_rgb};
use vlrig_media::{DECODER_VERSION, Media, RgbImage};

use super::sheet::Sheet;
use super::{Digest, Error, Mapping, PixelBox, PixelReader, Result, Source};

/// Reading a crop recurses through its parents.
const MAX_CROP_DEPTH: usize = 64;

/// Width and height, or columns and rows.
pub type Size = (usize, usize);

pub fn resize(image: &RgbImage, size: Size, filter: Filter) -> RgbImage {
    let from = (image.width() as usize, image.height() as usize);
    let pixels = resize_rgb(image, from, size, filter);
    RgbImage::from_raw(size.0 as u32, size.1 as u32, pixels)
        .expect("the resizer fills the size asked for")
}

/// A frame, a picture, a contact sheet or a part of one of them, at some size.
#[derive(Clone)]
pub struct Image {
    pub(super) content: Content,
    size: (u32, u32),
}

#[derive(Clone)]
pub(super) enum Content {
    /// A file, and the index of a frame in it.
    Stored(Source, usize),
    Sheet(Arc<Sheet>),
    /// Another image's columns and rows, as `[x, y, width, height]`.
    Crop(Arc<Image>, [u32; 4]),
    Held(Arc<Held>),
}

/// Pixels that no file holds.
pub(super) struct Held {
    pub pixels: RgbImage,
    digest: Digest,
    /// The image that they were drawn over, if any.
    under: Option<Image>,
}

impl Image {
    pub(crate) fn stored(source: &Source, index: usize, size: (u32, u32)) -> Self {
        Self {
            content: Content::Stored(source.clone(), index),
            size,
        }
    }

    /// A contact sheet of frames or pictures, `columns` to a row, each shrunk to the long side
    /// `cell`. `labels` has a text to draw under each, or is empty.
    pub fn sheet(images: &[Image], columns: usize, cell: u32, labels: Vec<String>) -> Result<Self> {
        let sheet = Sheet::new(images, columns, cell, labels)?;
        Ok(Self {
            size: sheet.size,
            content: Content::Sheet(Arc::new(sheet)),
        })
    }

    /// A picture that is already in memory. It must have a pixel.
    pub fn from_pixels(pixels: RgbImage) -> Self {
        Self::held(pixels, None)
    }

    /// The same view with other pixels, of any size, such as an overlay.
    pub(crate) fn redrawn(&self, pixels: RgbImage) -> Self {
        // An earlier drawing of this size adds nothing to the mapping. Kept, a chain of them would
        // hold all their pixels, and overflow the stack of whatever follows it.
        let under = match &self.content {
            Content::Held(held) if pixels.dimensions() == self.size => held.under.as_ref(),
            _ => None,
        };
        Self::held(pixels, Some(under.unwrap_or(self).clone()))
    }

    fn held(pixels: RgbImage, under: Option<Self>) -> Self {
        let size = pixels.dimensions();
        let digest = Digest::of(format!("pixels {size:?}")).and(pixels.as_raw());
        Self {
            content: Content::Held(Arc::new(Held {
                pixels,
                digest,
                under,
            })),
            size,
        }
    }

    /// The whole pixels that `bounds` touches, unscaled. The crop remembers its place, which
    /// [`Image::mapping_to`] gives.
    pub fn crop(&self, bounds: PixelBox) -> Result<Self> {
        let PixelBox { x1, y1, x2, y2 } = bounds.inside(self.size)?;
        let [x, y] = [x1, y1].map(|at| at as u32);
        let size = (x2.ceil() as u32 - x, y2.ceil() as u32 - y);
        if size == self.size {
            return Ok(self.clone());
        }
        if self.lineage().count() > MAX_CROP_DEPTH {
            return Err(Error::Request(format!(
                "crops are nested more than {MAX_CROP_DEPTH} deep; crop the original instead"
            )));
        }
        Ok(Self {
            content: Content::Crop(Arc::new(self.clone()), [x, y, size.0, size.1]),
            size,
        })
    }

    /// From this image's pixels to `other`'s, if both are crops, sizes or overlays of one picture.
    pub fn mapping_to(&self, other: &Self) -> Option<Mapping> {
        let ((ours, up), (theirs, down)) = (self.origin(), other.origin());
        (ours == theirs).then(|| up.then(down.inverse()))
    }

    /// The picture that this is a view of, and the mapping to that one's unit square.
    fn origin(&self) -> (Digest, Mapping) {
        let stretch = |[x, y, width, height]: [u32; 4]| Mapping {
            scale: [
                f64::from(width) / f64::from(self.size.0),
                f64::from(height) / f64::from(self.size.1),
            ],
            offset: [x, y].map(f64::from),
        };
        let Some(parent) = self.parent() else {
            let any_size = Self {
                size: (1, 1),
                ..self.clone()
            };
            return (any_size.digest(), stretch([0, 0, 1, 1]));
        };
        let (root, onwards) = parent.origin();
        let place = match self.content {
            Content::Crop(_, place) => place,
            _ => [0, 0, parent.size.0, parent.size.1],
        };
        (root, stretch(place).then(onwards))
    }

    fn parent(&self) -> Option<&Self> {
        match &self.content {
            Content::Crop(parent, _) => Some(parent),
            Content::Held(held) => held.under.as_ref(),
            _ => None,
        }
    }

    /// This image, and in turn each that it was cut from or drawn over.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |image| image.parent())
    }

    /// Width and height.
    pub fn size(&self) -> (u32, u32) {
        self.size
    }

    /// The file of a frame or a picture, or of a crop or an overlay of one; `None` for a sheet, and
    /// for pixels that no file holds.
    pub fn source(&self) -> Option<&Source> {
        match &self.content {
            Content::Stored(source, _) => Some(source),
            _ => self.parent()?.source(),
        }
    }

    /// A frame's place in its video; 0 for a picture or a sheet.
    pub fn index(&self) -> usize {
        match self.content {
            Content::Stored(_, index) => index,
            _ => self.parent().map_or(0, Self::index),
        }
    }

    /// When a frame is shown, in seconds; `None` for a picture. Models take a sheet as they take
    /// a frame, so it has a time too: its first frame's, or 0 if it holds only pictures.
    pub fn time(&self) -> Option<f64> {
        match &self.content {
            Content::Stored(source, index) => match source.media() {
                Media::Video(video) => Some(video.time_of(*index)),
                _ => None,
            },
            Content::Sheet(sheet) => sheet.thumbnails.iter().find_map(Self::time).or(Some(0.0)),
            _ => self
                .parent()
                .filter(|parent| parent.thumbnails().is_none())?
                .time(),
        }
    }

    /// What a contact sheet shows, row by row; `None` for any other image.
    pub fn thumbnails(&self) -> Option<&[Image]> {
        match &self.content {
            Content::Sheet(sheet) => Some(&sheet.thumbnails),
            _ => None,
        }
    }

    /// Decodes the image as a model's preprocessing receives it.
    pub fn pixels(&self) -> Result<RgbImage> {
        PixelReader::default().read(self)
    }

    /// As [`Image::pixels`], but without a copy of a picture that is in memory at this size.
    pub(crate) fn read(&self) -> Result<Cow<'_, RgbImage>> {
        PixelReader::default().view(self)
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
    pub fn digest(&self) -> Digest {
        match &self.content {
            Content::Stored(source, index) => source.digest().and(format!(
                "decoder {DECODER_VERSION}, frame {index}, size {:?}",
                self.size
            )),
            Content::Sheet(sheet) => sheet.digest.and(format!("size {:?}", self.size)),
            Content::Crop(parent, place) => parent
                .digest()
                .and(format!("crop {place:?}, size {:?}", self.size)),
            Content::Held(held) => held.digest.and(format!("size {:?}", self.size)),
        }
    }

    /// Images that differ in this can be decoded apart, at no extra cost.
    pub(super) fn stretch(&self) -> (Digest, usize) {
        let (digest, index) = self.reading_order();
        match self.source().map(Source::media) {
            Some(Media::Video(video)) => (digest, video.stretch_of(index)),
            _ => (digest, index),
        }
    }

    /// Sorting by this reads each video once, from its start on.
    pub(crate) fn reading_order(&self) -> (Digest, usize) {
        match &self.content {
            Content::Stored(source, index) => (source.digest(), *index),
            Content::Sheet(sheet) => {
                let places = sheet.thumbnails.iter().map(Self::reading_order);
                places.min().expect("a sheet has a thumbnail")
            }
            Content::Crop(parent, _) => parent.reading_order(),
            Content::Held(held) => (held.digest, 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blank() -> Image {
        Image::from_pixels(RgbImage::new(12, 8))
    }

    fn corner(image: &Image) -> Image {
        image.crop([2.0, 1.0, 8.0, 5.0].into()).unwrap()
    }

    #[test]
    fn overlays_of_overlays_keep_their_place_and_form_no_chain() {
        let (whole, part) = (blank(), corner(&blank()).shrunk_to(3));
        let drawn = (0..100).fold(part.clone(), |image, _| image.overlay(&[]).unwrap());
        assert_eq!(drawn.lineage().count(), 3);
        assert_eq!(drawn.mapping_to(&whole), part.mapping_to(&whole));
    }

    #[test]
    fn a_sheet_holds_no_view_of_a_sheet() {
        let sheet_of = |image: Image| Image::sheet(&[image], 1, 12, Vec::new());
        let sheet = sheet_of(blank()).unwrap();
        for view in [corner(&sheet), sheet.overlay(&[]).unwrap(), sheet] {
            let message = sheet_of(view).err().unwrap().to_string();
            assert!(message.contains("another sheet"), "{message}");
        }
        assert!(sheet_of(corner(&blank())).is_ok());
    }
}

//! What a contact sheet shows, and its cache key. It is drawn only when its pixels are read.

use vlrig_media::RgbImage;
use vlrig_media::draw::SheetLayout;

use super::{Digest, Error, Image, Result, read_ahead};

const MAX_CELLS: usize = 256;
const MAX_PIXELS: u64 = 4096 * 4096;
/// In characters.
const MAX_LABEL_CHARS: usize = 64;

pub(crate) struct Sheet {
    /// Row by row; never empty, and none is a sheet or a view of one.
    pub thumbnails: Vec<Image>,
    /// One for each thumbnail, or none at all.
    labels: Vec<String>,
    layout: SheetLayout,
    pub size: (u32, u32),
    pub digest: Digest,
}

impl Sheet {
    pub fn new(images: &[Image], columns: usize, cell: u32, labels: Vec<String>) -> Result<Self> {
        check(images, &labels).map_err(Error::Request)?;
        let thumbnails: Vec<_> = images.iter().map(|image| image.shrunk_to(cell)).collect();
        let sizes = Vec::from_iter(thumbnails.iter().map(Image::size));
        let layout = SheetLayout::new(&sizes, columns, !labels.is_empty());
        let (width, height) = layout.size();
        if width.saturating_mul(height) > MAX_PIXELS {
            return Err(Error::Request(format!(
                "a sheet of {width}x{height} exceeds the limit of {MAX_PIXELS} pixels; use a \
                 smaller cell or fewer frames"
            )));
        }
        let start = Digest::of(format!(
            "sheet {}, {} columns, {} labels",
            SheetLayout::VERSION,
            layout.columns(),
            labels.len()
        ));
        let labelled = labels.iter().fold(start, Digest::and);
        Ok(Self {
            digest: thumbnails
                .iter()
                .fold(labelled, |digest, image| digest.and(image.digest().0)),
            thumbnails,
            labels,
            layout,
            size: (width as u32, height as u32),
        })
    }

    /// Reads each video forwards, in whatever order the cells are.
    pub fn draw(&self) -> Result<RgbImage> {
        let mut sheet = self.layout.blank();
        let mut cells: Vec<_> = self.thumbnails.iter().enumerate().collect();
        cells.sort_by_key(|(_, image)| image.reading_order());
        read_ahead(
            &cells,
            |(_, image)| image,
            |(_, image), reader| reader.read(image),
            |thumbnails| {
                for (&(place, _), pixels) in cells.iter().zip(thumbnails) {
                    let label = self.labels.get(place).map(String::as_str);
                    self.layout.draw_cell(&mut sheet, place, &pixels?, label);
                }
                Ok(sheet)
            },
        )
    }
}

fn check(images: &[Image], labels: &[String]) -> std::result::Result<(), String> {
    let count = images.len();
    if !(1..=MAX_CELLS).contains(&count) {
        return Err(format!(
            "a sheet holds from 1 to {MAX_CELLS} frames, not {count}"
        ));
    }
    // Nested through crops, sheets would multiply the work of drawing at each level.
    let mut origins = images.iter().flat_map(Image::lineage);
    if origins.any(|image| image.thumbnails().is_some()) {
        return Err(
            "a sheet cannot hold another sheet, or a view of one; give it frames or pictures"
                .into(),
        );
    }
    if !labels.is_empty() && labels.len() != count {
        return Err(format!(
            "a sheet of {count} frames has {} labels; give one for each frame",
            labels.len()
        ));
    }
    match labels.iter().map(|label| label.chars().count()).max() {
        Some(length) if length > MAX_LABEL_CHARS => Err(format!(
            "a label of {length} characters exceeds the limit of {MAX_LABEL_CHARS}; shorten it"
        )),
        _ => Ok(()),
    }
}

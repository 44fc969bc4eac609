//! Contact sheets: many thumbnails, each over its label, as one image.

use image::{Rgb, imageops};
use vlrig_media::{RgbImage, text};

use super::{Digest, Error, Image, PixelReader, Result};

const MOST_CELLS: usize = 256;
const MOST_PIXELS: u64 = 4096 * 4096;
/// In characters.
const LONGEST_LABEL: usize = 64;

/// Raised whenever the same sheet would be drawn differently.
const DRAWING_VERSION: u32 = 1;
const STRIP_HEIGHT: u32 = 13;
const LABEL_INDENT: f32 = 2.0;
const BACKGROUND: Rgb<u8> = Rgb([16, 16, 16]);
const YELLOW: [u8; 3] = [255, 255, 0];

pub(crate) struct Sheet {
    /// Row by row; never empty, and none is a sheet or a view of one.
    pub thumbnails: Vec<Image>,
    /// One for each thumbnail, or none at all.
    labels: Vec<String>,
    columns: usize,
    /// The size of the largest thumbnail, without its strip.
    cell: (u32, u32),
    /// The height of a row, with its strip.
    pitch: u32,
    pub size: (u32, u32),
    pub digest: Digest,
}

impl Sheet {
    pub fn new(images: &[Image], columns: usize, cell: u32, labels: Vec<String>) -> Result<Self> {
        check(images, &labels).map_err(Error::Request)?;
        let thumbnails: Vec<_> = images.iter().map(|image| image.shrunk_to(cell)).collect();
        let columns = columns.clamp(1, images.len());
        let cell = thumbnails.iter().fold((0, 0), |(width, height), image| {
            (image.size().0.max(width), image.size().1.max(height))
        });
        let pitch = cell.1 + if labels.is_empty() { 0 } else { STRIP_HEIGHT };
        let width = u64::from(cell.0) * columns as u64;
        let height = u64::from(pitch) * images.len().div_ceil(columns) as u64;
        if width.saturating_mul(height) > MOST_PIXELS {
            return Err(Error::Request(format!(
                "a sheet of {width}x{height} exceeds the limit of {MOST_PIXELS} pixels; use a \
                 smaller cell or fewer frames"
            )));
        }
        let start = Digest::of(format!(
            "sheet {DRAWING_VERSION}, {columns} columns, {} labels",
            labels.len()
        ));
        let labelled = labels.iter().fold(start, Digest::and);
        Ok(Self {
            digest: thumbnails
                .iter()
                .fold(labelled, |digest, image| digest.and(image.digest().0)),
            thumbnails,
            labels,
            columns,
            cell,
            pitch,
            size: (width as u32, height as u32),
        })
    }

    /// Reads each video forwards, in whatever order the cells are.
    pub fn draw<'a>(&'a self, reader: &mut PixelReader<'a>) -> Result<RgbImage> {
        let mut sheet = RgbImage::from_pixel(self.size.0, self.size.1, BACKGROUND);
        let mut cells: Vec<_> = self.thumbnails.iter().enumerate().collect();
        cells.sort_by_key(|(_, image)| image.reading_order());
        for (place, image) in cells {
            let left = (place % self.columns) as u32 * self.cell.0;
            let top = (place / self.columns) as u32 * self.pitch;
            let mut paste = |part: &RgbImage, x: u32, y: u32| {
                imageops::replace(&mut sheet, part, (left + x).into(), (top + y).into());
            };
            let (width, height) = image.size();
            let margins = ((self.cell.0 - width) / 2, (self.cell.1 - height) / 2);
            paste(&reader.read(image)?, margins.0, margins.1);
            if let Some(label) = self.labels.get(place) {
                // Drawn apart, so that a long label cannot run into the next cell.
                let mut strip = RgbImage::from_pixel(self.cell.0, STRIP_HEIGHT, BACKGROUND);
                let corner = (LABEL_INDENT, 0.0);
                text::draw(&mut strip, label, STRIP_HEIGHT as f32, corner, YELLOW);
                paste(&strip, 0, self.cell.1);
            }
        }
        Ok(sheet)
    }
}

fn check(images: &[Image], labels: &[String]) -> std::result::Result<(), String> {
    let count = images.len();
    if !(1..=MOST_CELLS).contains(&count) {
        return Err(format!(
            "a sheet holds from 1 to {MOST_CELLS} frames, not {count}"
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
        Some(length) if length > LONGEST_LABEL => Err(format!(
            "a label of {length} characters exceeds the limit of {LONGEST_LABEL}; shorten it"
        )),
        _ => Ok(()),
    }
}

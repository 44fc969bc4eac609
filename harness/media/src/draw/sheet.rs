//! Contact sheets: a grid of thumbnails, each over its label.

use image::{Rgb, RgbImage, imageops};

use crate::text;

const STRIP_HEIGHT: u32 = 13;
const LABEL_INDENT: f32 = 2.0;
const BACKGROUND: Rgb<u8> = Rgb([16, 16, 16]);
const YELLOW: [u8; 3] = [255, 255, 0];

/// Where a sheet's cells lie. Cells are drawn one at a time, so their pictures can be decoded in
/// any order and need not be held together.
pub struct SheetLayout {
    columns: usize,
    rows: usize,
    /// The size of the largest thumbnail, without its strip.
    cell: (u32, u32),
    /// The height of a row, with its strip.
    pitch: u32,
}

impl SheetLayout {
    /// Belongs in the key of anything cached from a sheet. Raised whenever the same sheet would be
    /// drawn differently.
    pub const VERSION: u32 = 1;

    /// For thumbnails of these sizes, at most `columns` to a row.
    pub fn new(sizes: &[(u32, u32)], columns: usize, has_labels: bool) -> Self {
        let columns = columns.min(sizes.len()).max(1);
        let cell = (sizes.iter()).fold((0, 0), |(width, height), size| {
            (size.0.max(width), size.1.max(height))
        });
        Self {
            columns,
            rows: sizes.len().div_ceil(columns),
            cell,
            pitch: cell.1 + if has_labels { STRIP_HEIGHT } else { 0 },
        }
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Width and height, which the caller should bound before it draws.
    pub fn size(&self) -> (u64, u64) {
        (
            u64::from(self.cell.0) * self.columns as u64,
            u64::from(self.pitch) * self.rows as u64,
        )
    }

    /// The sheet with all its cells empty.
    pub fn blank(&self) -> RgbImage {
        let (width, height) = self.size();
        RgbImage::from_pixel(width as u32, height as u32, BACKGROUND)
    }

    /// Centres `thumbnail` in the cell `index`, counted row by row.
    pub fn draw_cell(
        &self,
        sheet: &mut RgbImage,
        index: usize,
        thumbnail: &RgbImage,
        label: Option<&str>,
    ) {
        let left = (index % self.columns) as u32 * self.cell.0;
        let top = (index / self.columns) as u32 * self.pitch;
        let mut paste = |part: &RgbImage, x: u32, y: u32| {
            imageops::replace(sheet, part, (left + x).into(), (top + y).into());
        };
        let margin = |cell: u32, side: u32| cell.saturating_sub(side) / 2;
        let (width, height) = thumbnail.dimensions();
        paste(
            thumbnail,
            margin(self.cell.0, width),
            margin(self.cell.1, height),
        );
        if let Some(label) = label {
            // Drawn apart, so that a long label cannot run into the next cell.
            let mut strip = RgbImage::from_pixel(self.cell.0, STRIP_HEIGHT, BACKGROUND);
            let corner = (LABEL_INDENT, 0.0);
            text::draw(&mut strip, label, STRIP_HEIGHT as f32, corner, YELLOW);
            paste(&strip, 0, self.cell.1);
        }
    }
}

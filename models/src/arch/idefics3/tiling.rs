//! Cuts an image into square tiles and an overview.
//!
//! The sizes repeat transformers' floating-point arithmetic step by step, truncations included,
//! and so does the chain of resizes: going straight to the last size gives other pixels.

use std::num::NonZeroU16;

use image::imageops::crop_imm;
use serde::Deserialize;
use serde_json::{Value, json};
use vlrig_media::RgbImage;

use crate::nn::patches::PixelSettings;
use crate::text::Treatment;
use crate::types::{Size, resize};

/// transformers' own bound on the first resize.
const MAX_LONGEST_EDGE: usize = 4096;

#[derive(Deserialize)]
pub struct Tiling {
    #[serde(flatten)]
    pub pixels: PixelSettings,

    do_resize: bool,

    do_image_splitting: bool,
    size: Edge,
    max_image_size: Edge,
}

#[derive(Deserialize)]
struct Edge {
    longest_edge: NonZeroU16,
}

/// Sets the long side, and the short one to `round` of its truncated share.
fn with_long_side((width, height): Size, long: usize, round: impl Fn(usize) -> usize) -> Size {
    let aspect = width as f64 / height as f64;
    if width >= height {
        (long, round((long as f64 / aspect) as usize).max(1))
    } else {
        (round((long as f64 * aspect) as usize).max(1), long)
    }
}

impl Tiling {
    pub fn defaults() -> Value {
        json!({
            "resample": 1, "do_resize": true, "do_image_splitting": true,
            "size": {"longest_edge": 1456}, "max_image_size": {"longest_edge": 364},
        })
    }

    pub fn tile(&self) -> usize {
        self.max_image_size.longest_edge.get().into()
    }

    fn first_size(&self, (width, height): (u32, u32)) -> Size {
        let size = (width as usize, height as usize);
        if !self.do_resize {
            return size;
        }
        let size = with_long_side(size, self.size.longest_edge.get().into(), |short| {
            short.next_multiple_of(2)
        });
        if size.0.max(size.1) > MAX_LONGEST_EDGE {
            with_long_side(size, MAX_LONGEST_EDGE, |short| short)
        } else {
            size
        }
    }

    /// The columns and rows of tiles, or `None` if the overview is all there is.
    pub fn grid(&self, size: (u32, u32), treatment: Treatment) -> Option<Size> {
        let (size, tile) = (self.first_size(size), self.tile());
        let (width, height) =
            with_long_side(size, size.0.max(size.1).next_multiple_of(tile), |short| {
                short
            });
        let grid = (width.div_ceil(tile), height.div_ceil(tile));
        (self.do_image_splitting && treatment == Treatment::Picture && grid != (1, 1))
            .then_some(grid)
    }

    /// The tiles, row-major, and then the overview, which has yet to be shrunk to a tile's size.
    pub fn tiles(&self, image: &RgbImage, treatment: Treatment) -> Vec<RgbImage> {
        let (filter, tile) = (self.pixels.resample, self.tile());
        let mut whole = resize(image, self.first_size(image.dimensions()), filter);
        let mut tiles = Vec::new();
        if let Some((columns, rows)) = self.grid(image.dimensions(), treatment) {
            whole = resize(&whole, (columns * tile, rows * tile), filter);
            let (side, columns) = (tile as u32, columns as u32);
            tiles.extend((0..rows as u32 * columns).map(|index| {
                crop_imm(
                    &whole,
                    index % columns * side,
                    index / columns * side,
                    side,
                    side,
                )
                .to_image()
            }));
        }
        tiles.push(whole);
        tiles
    }
}

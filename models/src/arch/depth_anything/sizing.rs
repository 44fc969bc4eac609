//! From a picture to the pixels that a network reads, as each reference prepares them.

use std::num::NonZeroU16;

use serde::Deserialize;
use serde_json::json;
use vlrig_media::RgbImage;

use super::PATCH;
use super::config::Layout;
use crate::checkpoint::{Checkpoint, pixel_defaults};
use crate::nn::patches::PixelSettings;
use crate::types::resample::{Interpolation, area, resample};
use crate::types::{Error, Image, Result, Size, resize};

/// The longest side that a network works at. The head's maps take about 3 GB there, in f32.
const MAX_SIDE: usize = 110 * PATCH;
/// Of all views together, whose attention takes time by the square of this.
const MAX_PATCHES: usize = 1 << 16;
const DA3_SIDE: usize = 504;
/// Resampling takes memory by a picture's length, however thin it is. This is JPEG's limit.
const MAX_PICTURE_SIDE: u32 = 65_535;

/// The long side that all views of one scene are brought to.
#[derive(Clone, Copy)]
pub struct Side {
    /// `None` leaves it to the model.
    wanted: Option<usize>,
    most: usize,
}

impl Side {
    /// `setting` is `depth_side`: `None` is the model's own, and 0 the pictures'.
    pub fn of(images: &[Image], setting: Option<u32>) -> Result<Self> {
        let sides = images
            .iter()
            .flat_map(|image| <[u32; 2]>::from(image.size()));
        let longest = sides.max().unwrap_or(1);
        if longest > MAX_PICTURE_SIDE {
            return Err(Error::Request(format!(
                "a picture is {longest} pixels long, and depth takes at most {MAX_PICTURE_SIDE}; crop or shrink it"
            )));
        }
        let wanted = match setting.map(|side| side as usize) {
            Some(0) => Some(longest as usize),
            Some(side) if !(PATCH..=MAX_SIDE).contains(&side) => {
                return Err(Error::Checkpoint(format!(
                    "depth_side = {side} is not from {PATCH} to {MAX_SIDE}; choose one that is, or 0 for the picture's own"
                )));
            }
            other => other,
        };
        let most = MAX_SIDE.min((MAX_PATCHES / images.len()).isqrt() * PATCH);
        Ok(Self {
            wanted: wanted.map(|side| side.min(most)),
            most,
        })
    }
}

/// transformers' `DPTImageProcessor`.
#[derive(Deserialize)]
struct Target {
    size: Sides,
    keep_aspect_ratio: bool,
}

#[derive(Deserialize)]
struct Sides {
    width: NonZeroU16,
    height: NonZeroU16,
}

pub struct Sizing {
    pub pixels: PixelSettings,
    /// Depth Anything 3 has no processor's settings.
    target: Option<Target>,
}

impl Sizing {
    pub fn read(checkpoint: &Checkpoint, layout: Layout) -> Result<Self> {
        if layout == Layout::Transformers {
            let defaults =
                json!({"size": {"height": 384, "width": 384}, "keep_aspect_ratio": false});
            return Ok(Self {
                pixels: checkpoint.image_settings(json!({}))?,
                target: Some(checkpoint.image_settings(defaults)?),
            });
        }
        let imagenet =
            json!({"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]});
        Ok(Self {
            pixels: checkpoint.settings("", imagenet, &[pixel_defaults()])?,
            target: None,
        })
    }

    /// The picture in whole patches.
    pub fn fit(&self, picture: &RgbImage, Side { wanted: side, most }: Side) -> RgbImage {
        let Some(target) = &self.target else {
            return fit_da3(picture, side.unwrap_or(DA3_SIDE.min(most)));
        };
        let size = (picture.width() as usize, picture.height() as usize);
        let long = size.0.max(size.1);
        let scales = side.map_or(target.scales(size), |side| [side as f64 / long as f64; 2]);
        let wanted = [size.0 as f64 * scales[0], size.1 as f64 * scales[1]];
        let shrink = (most as f64 / wanted[0].max(wanted[1])).min(1.0);
        let [width, height] = wanted
            .map(|side| PATCH * ((side * shrink / PATCH as f64).round_ties_even() as usize).max(1));
        resize(picture, (width, height), self.pixels.resample)
    }
}

impl Target {
    /// To keep the shape, both sides take the scale that is nearer to 1.
    fn scales(&self, (width, height): Size) -> [f64; 2] {
        let across = f64::from(self.size.width.get()) / width as f64;
        let down = f64::from(self.size.height.get()) / height as f64;
        match self.keep_aspect_ratio {
            false => [across, down],
            true if (1.0 - across).abs() < (1.0 - down).abs() => [across; 2],
            true => [down; 2],
        }
    }
}

/// To the long side, and from there to the nearest whole patches.
fn fit_da3(picture: &RgbImage, long_side: usize) -> RgbImage {
    let sides = [picture.width(), picture.height()].map(f64::from);
    let scale = long_side as f64 / sides[0].max(sides[1]);
    let fitted = sides.map(|side| ((side * scale).round_ties_even() as usize).max(1));
    let whole = fitted.map(|side| PATCH * ((side + PATCH / 2) / PATCH).max(1));
    resize_as_opencv(&resize_as_opencv(picture, fitted.into()), whole.into())
}

/// `INTER_CUBIC` if a side grows, and `INTER_AREA` if none does. OpenCV's own builds differ by a
/// level in a few of the cubic's pixels; this follows the x86 one, which works in floating point.
fn resize_as_opencv(picture: &RgbImage, to: Size) -> RgbImage {
    let from = (picture.width() as usize, picture.height() as usize);
    let grows = to.0 > from.0 || to.1 > from.1;
    let [across, down] = [(from.0, to.0), (from.1, to.1)].map(|(from, to)| match grows {
        true => Interpolation::Cubic.resizing(from, to),
        false => area(from, to),
    });
    // Halving has a path of its own there, which rounds halves up.
    let halves = from == (2 * to.0, 2 * to.1);
    let levels = resample(picture.as_raw(), (from.0, 3), &across, &down)
        .into_iter()
        .map(|level| if halves { level.round() } else { level.round_ties_even() } as u8);
    RgbImage::from_raw(to.0 as u32, to.1 as u32, levels.collect())
        .expect("the resampler fills the size asked for")
}

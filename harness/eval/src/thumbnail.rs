//! Small JPEGs, for runs, reports and other pages that embed their pictures.

use image::{ImageResult, imageops};
use vlrig_media::{RgbImage, encode_jpeg};

const QUALITY: u8 = 60;

/// The picture with its long side at most `long_side`.
pub fn jpeg(pixels: &RgbImage, long_side: u32) -> ImageResult<Vec<u8>> {
    let scale = f64::from(long_side) / f64::from(pixels.width().max(pixels.height()));
    let side = |side: u32| ((f64::from(side) * scale).round() as u32).max(1);
    let small = (scale < 1.0)
        .then(|| imageops::thumbnail(pixels, side(pixels.width()), side(pixels.height())));
    encode_jpeg(small.as_ref().unwrap_or(pixels), QUALITY)
}

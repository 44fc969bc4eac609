//! Turns, pads and flattens decoded pixels.

use image::{DynamicImage, RgbImage, RgbaImage, metadata::Orientation};

pub(crate) fn orient(pixels: RgbImage, orientation: Orientation) -> RgbImage {
    let mut image = DynamicImage::ImageRgb8(pixels);
    image.apply_orientation(orientation);
    image.into_rgb8()
}

/// The picture in the middle of a sheet that is at least as large.
pub(crate) fn centred(pixels: RgbImage, (width, height): (u32, u32), ground: [u8; 3]) -> RgbImage {
    if pixels.dimensions() == (width, height) {
        return pixels;
    }
    let mut sheet = RgbImage::from_pixel(width, height, ground.into());
    let margin = |sheet: u32, picture: u32| (i64::from(sheet) - i64::from(picture)) / 2;
    let (left, top) = (
        margin(width, pixels.width()),
        margin(height, pixels.height()),
    );
    image::imageops::replace(&mut sheet, &pixels, left, top);
    sheet
}

/// The picture as it shows on a white background.
pub fn over_white(pixels: &RgbaImage) -> RgbImage {
    let mut opaque = RgbImage::new(pixels.width(), pixels.height());
    for (shown, stored) in opaque.pixels_mut().zip(pixels.pixels()) {
        let [red, green, blue, alpha] = stored.0.map(u32::from);
        shown.0 = [red, green, blue].map(|value| (255 - ((255 - value) * alpha + 127) / 255) as u8);
    }
    opaque
}

//! The pictures of search results. They are a help, not the result, so one that fails is dropped.

use std::io::Cursor;
use std::thread;
use std::time::Duration;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageReader};
use vlrig_media::{Profile, over_white};
use vlrig_models::Image;

use crate::address;
use crate::fetch::{FetchOptions, Fetcher};
use crate::results::Hit;

pub const MAX_SIDE: u32 = 1024;
const MAX_BYTES: usize = 2 << 20;
/// A few kilobytes of PNG can claim gigabytes of pixels.
const MAX_PIXELS: u64 = 25_000_000;

/// Gives each hit the first of its pictures that can be had. Returns why others have none.
pub fn attach(hits: &mut [Hit], fetcher: &Fetcher, timeout: Duration) -> Vec<String> {
    let options = FetchOptions {
        accept: "image/jpeg, image/png, image/webp, image/gif;q=0.8",
        max_bytes: MAX_BYTES,
        timeout,
    };
    let get = |url: &str| decode(&fetcher.get(&address::parse(url)?, &options)?.body);
    let attach_one = |hit: &mut Hit| {
        let mut failure = None;
        for url in &hit.picture_urls {
            match get(url) {
                Ok(image) => {
                    hit.image = Some(image);
                    return None;
                }
                Err(cause) => failure = failure.or(Some(format!("{url:.200}: {cause}"))),
            }
        }
        failure
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter(hits.iter_mut().map(|hit| scope.spawn(|| attach_one(hit))));
        let failures = threads.into_iter().map(|thread| {
            (thread.join()).unwrap_or_else(|_| Some("a picture's decoder failed".into()))
        });
        failures.flatten().collect()
    })
}

/// Strangers' bytes go only to the `image` crate's decoders, and never to libav as a file's may.
fn decode(bytes: &[u8]) -> Result<Image, String> {
    let unreadable = |error: image::ImageError| format!("it is no readable picture ({error})");
    let format = image::guess_format(bytes).map_err(unreadable)?;
    let reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut decoder = reader.into_decoder().map_err(unreadable)?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!(
            "{width}x{height} is outside the limit of {MAX_PIXELS} pixels"
        ));
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let profile = decoder.icc_profile().ok().flatten();
    let mut picture = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
    if width.max(height) > MAX_SIDE {
        picture = picture.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    picture.apply_orientation(orientation);
    let mut pixels = over_white(&picture.into_rgba8());
    if let Some(profile) = profile.as_deref().and_then(Profile::read) {
        profile.apply(&mut pixels);
    }
    Ok(Image::from_pixels(pixels))
}

//! Animated WebP, which libav does not decode.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::FileExt;

use image::{RgbImage, RgbaImage};
use image_webp::WebPDecoder;

use super::{MAX_BYTES, Profile, over_white};
use crate::error::{Fault, check_pixels};
use crate::limits::MAX_FRAMES;
use crate::source::Source;

/// Seconds at which each whole frame starts, and then at which the last ends. The decoder tells a
/// frame's duration only by decoding it.
pub fn times(source: &Source) -> Result<Vec<f64>, Fault> {
    let file = source.open()?;
    let (mut times, mut elapsed, mut position) = (vec![0.0], 0, 12);
    let mut chunk = [0; 24];
    while position + 24 <= source.length() {
        file.read_exact_at(&mut chunk, position)?;
        let size = u64::from(u32::from_le_bytes([chunk[4], chunk[5], chunk[6], chunk[7]]));
        if chunk.starts_with(b"ANMF") && position + 8 + size <= source.length() {
            if times.len() > MAX_FRAMES {
                return Err(Fault::TooManyFrames);
            }
            elapsed += match u32::from_le_bytes([chunk[20], chunk[21], chunk[22], 0]) {
                // As browsers have it.
                ..=10 => 100,
                milliseconds => u64::from(milliseconds),
            };
            times.push(elapsed as f64 / 1000.0);
        }
        position += 8 + size.next_multiple_of(2);
    }
    Ok(times)
}

/// Each frame is painted over those before it, so going back means starting again.
pub struct Animation<'a> {
    source: &'a Source,
    decoder: WebPDecoder<BufReader<File>>,
    profile: Option<Profile>,
    canvas: Vec<u8>,
    painted: usize,
}

impl<'a> Animation<'a> {
    pub fn open(source: &'a Source) -> Result<Self, Fault> {
        let mut decoder =
            WebPDecoder::new(BufReader::new(source.open()?)).map_err(Fault::damaged)?;
        decoder.set_memory_limit(MAX_BYTES.min(source.length()) as usize);
        let (width, height) = decoder.dimensions();
        check_pixels(width, height)?;
        let length = (decoder.output_buffer_size()).filter(|_| decoder.is_animated());
        let length = length.ok_or(Fault::damaged("it has frames, but is no animation"))?;
        let profile = decoder.icc_profile().ok().flatten();
        Ok(Self {
            source,
            decoder,
            profile: profile.as_deref().and_then(Profile::read),
            canvas: vec![0; length],
            painted: 0,
        })
    }

    pub fn size(&self) -> (u32, u32) {
        self.decoder.dimensions()
    }

    pub fn read(&mut self, index: usize) -> Result<RgbImage, Fault> {
        if index + 1 < self.painted {
            *self = Self::open(self.source)?;
        }
        while self.painted <= index {
            (self.decoder.read_frame(&mut self.canvas)).map_err(Fault::damaged)?;
            self.painted += 1;
        }
        let ((width, height), canvas) = (self.size(), self.canvas.clone());
        let pixels = match self.decoder.has_alpha() {
            true => RgbaImage::from_raw(width, height, canvas).map(|it| over_white(&it)),
            false => RgbImage::from_raw(width, height, canvas),
        };
        let mut pixels = pixels.ok_or(Fault::damaged("a frame is smaller than it claims"))?;
        if let Some(profile) = &self.profile {
            profile.apply(&mut pixels);
        }
        Ok(pixels)
    }
}

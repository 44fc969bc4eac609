//! Turns a decoded frame into the picture that a player would show.

use ffmpeg_next::{format::Pixel, frame};
use image::{RgbImage, RgbaImage, metadata::Orientation};

use super::tone::ToneMap;
use crate::error::Fault;
use crate::libav::{Colour, Scaler, StreamInfo, has_alpha, orientation_of};
use crate::limits::check_pixels;
use crate::picture::{orient, over_white};

/// Pixels further from square than this are a muxer's mistake.
const PIXEL_ASPECTS: std::ops::RangeInclusive<f64> = 0.1..=10.0;

/// The size and orientation at which all of a video's frames are delivered.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// With square pixels, but not yet turned.
    size: (u32, u32),
    orientation: Orientation,
}

impl Geometry {
    pub fn new(stream: &StreamInfo, first: &frame::Video) -> Result<Self, Fault> {
        let aspects = [stream.pixel_aspect, first.aspect_ratio()].map(f64::from);
        let aspect = aspects
            .into_iter()
            .find(|aspect| PIXEL_ASPECTS.contains(aspect));
        let width = (f64::from(first.width()) * aspect.unwrap_or(1.0)).round() as u32;
        let size = (width.max(1), first.height());
        check_pixels(size.0, size.1)?;
        let in_bitstream = || {
            orientation_of(
                first
                    .side_data(frame::side_data::Type::DisplayMatrix)?
                    .data(),
            )
        };
        let orientation = stream
            .orientation
            .or_else(in_bitstream)
            .unwrap_or(Orientation::NoTransforms);
        Ok(Self { size, orientation })
    }

    pub fn displayed(&self) -> (u32, u32) {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        match self.orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => (self.size.1, self.size.0),
            _ => self.size,
        }
    }
}

pub struct Renderer {
    geometry: Geometry,
    scaler: Scaler,
    tone_map: Option<ToneMap>,
}

impl Renderer {
    pub fn new(geometry: Geometry) -> Self {
        Self {
            geometry,
            scaler: Scaler::default(),
            tone_map: None,
        }
    }

    pub fn render(&mut self, frame: &frame::Video) -> Result<RgbImage, Fault> {
        let size @ (width, height) = self.geometry.size;
        let colour = Colour::of(frame);
        self.tone_map = self
            .tone_map
            .take()
            .filter(|map| map.serves(colour))
            .or_else(|| ToneMap::new(colour));
        let pixels = if has_alpha(frame) {
            let bytes = self.scaler.convert(frame, Pixel::RGBA, size)?;
            RgbaImage::from_raw(width, height, bytes)
                .as_ref()
                .map(over_white)
        } else if let Some(tone_map) = &self.tone_map {
            let bytes = self.scaler.convert(frame, Pixel::RGB48LE, size)?;
            RgbImage::from_raw(width, height, tone_map.apply(&bytes))
        } else {
            RgbImage::from_raw(
                width,
                height,
                self.scaler.convert(frame, Pixel::RGB24, size)?,
            )
        };
        let pixels = pixels.ok_or_else(|| Fault::damaged("a frame is smaller than it claims"))?;
        Ok(orient(pixels, self.geometry.orientation))
    }
}

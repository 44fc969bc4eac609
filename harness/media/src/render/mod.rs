//! Turns a decoded frame into the picture that a player would show.

mod pixels;
mod profile;
mod tone;

use ffmpeg_next::{format::Pixel, frame};
use image::{RgbImage, RgbaImage, metadata::Orientation};

pub use pixels::over_white;
pub(crate) use pixels::{centred, orient};
pub use profile::Profile;
use tone::ToneMap;

use crate::error::{Fault, check_pixels};
use crate::libav::{Colour, Scaler, StreamInfo, deinterlace, has_alpha, orientation_of};

/// Pixels further from square than this are a muxer's mistake.
const PIXEL_ASPECTS: std::ops::RangeInclusive<f64> = 0.1..=10.0;

/// Sizes that are rounded to whole blocks differ in shape by less.
const MAX_STRETCH: f64 = 1.03;

/// Width over height, by the frame's own pixel aspect.
fn shape_of(frame: &frame::Video) -> f64 {
    let aspect = Some(f64::from(frame.aspect_ratio())).filter(|it| PIXEL_ASPECTS.contains(it));
    f64::from(frame.width()) * aspect.unwrap_or(1.0) / f64::from(frame.height())
}

/// How all of a video's frames are to be shown.
#[derive(Clone)]
pub struct Presentation {
    /// With square pixels, but not yet turned.
    size: (u32, u32),
    orientation: Orientation,
    /// Some codecs leave it to the container to say.
    pub is_interlaced: bool,
    pub profile: Option<Profile>,
    needs_dolby_vision: bool,
    /// The first frame's [`shape_of`].
    shape: f64,
}

impl Presentation {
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
        let in_bitstream = first.side_data(frame::side_data::Type::IccProfile);
        let profile = (stream.profile.as_deref()).or(in_bitstream.as_ref().map(|it| it.data()));
        Ok(Self {
            size,
            orientation,
            is_interlaced: stream.is_interlaced,
            profile: profile.and_then(Profile::read),
            needs_dolby_vision: stream.needs_dolby_vision,
            shape: shape_of(first),
        })
    }

    /// The part of `size` that a frame fills if it keeps its own shape, as when a phone is turned.
    fn fitted(&self, frame: &frame::Video) -> (u32, u32) {
        let (wider, (width, height)) = (shape_of(frame) / self.shape, self.size);
        let shrunk = |side: u32, by: f64| ((f64::from(side) / by).round() as u32).max(1);
        match wider {
            _ if wider > MAX_STRETCH => (width, shrunk(height, wider)),
            _ if wider < 1.0 / MAX_STRETCH => (shrunk(width, 1.0 / wider), height),
            _ => self.size,
        }
    }

    pub fn composites(&self, frame: &frame::Video) -> bool {
        frame.format() == Pixel::YUVA420P || self.fitted(frame) != self.size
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
    presentation: Presentation,
    scaler: Scaler,
    tone_map: Option<ToneMap>,
}

impl Renderer {
    pub fn new(presentation: Presentation) -> Self {
        Self {
            presentation,
            scaler: Scaler::default(),
            tone_map: None,
        }
    }

    /// Converts a frame's colours, and no more.
    pub fn as_stored(frame: &frame::Video) -> Result<RgbImage, Fault> {
        check_pixels(frame.width(), frame.height())?;
        let presentation = Presentation {
            size: (frame.width(), frame.height()),
            orientation: Orientation::NoTransforms,
            is_interlaced: false,
            profile: None,
            needs_dolby_vision: false,
            shape: shape_of(frame),
        };
        Self::new(presentation).render(frame)
    }

    pub fn render(&mut self, frame: &frame::Video) -> Result<RgbImage, Fault> {
        if self.presentation.needs_dolby_vision {
            return Err(Fault::Unsupported("Dolby Vision's profile 5".into()));
        }
        let size @ (width, height) = self.presentation.fitted(frame);
        let is_interlaced = self.presentation.is_interlaced || frame.is_interlaced();
        let mended = is_interlaced.then(|| deinterlace(frame)).flatten();
        let frame = mended.as_ref().unwrap_or(frame);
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
        let mut pixels =
            pixels.ok_or_else(|| Fault::damaged("a frame is smaller than it claims"))?;
        if let (Some(profile), None) = (&self.presentation.profile, &self.tone_map) {
            profile.apply(&mut pixels);
        }
        let pixels = centred(pixels, self.presentation.size, [0; 3]);
        Ok(orient(pixels, self.presentation.orientation))
    }
}

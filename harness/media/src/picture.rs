//! Still pictures, decoded and encoded by the `image` crate.

use std::io::{BufReader, Cursor, Read};

use image::codecs::{gif::GifDecoder, jpeg::JpegEncoder, png::PngDecoder, webp::WebPDecoder};
use image::{
    AnimationDecoder, DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits,
    RgbImage, RgbaImage, metadata::Orientation,
};

use crate::error::Fault;
use crate::limits::{MAX_PIXELS, check_pixels};
use crate::source::{Source, Warning};

/// A still picture as displayed: turned as its EXIF data says, over white, in 8-bit RGB.
pub struct Picture {
    source: Source,
    pixels: RgbImage,
}

impl Picture {
    /// The displayed width in pixels.
    pub fn width(&self) -> u32 {
        self.pixels.width()
    }

    /// The displayed height in pixels.
    pub fn height(&self) -> u32 {
        self.pixels.height()
    }

    /// The displayed pixels.
    pub fn pixels(&self) -> &RgbImage {
        &self.pixels
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }
}

impl std::fmt::Debug for Picture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Picture")
            .field("source", &self.source)
            .field("size", &self.pixels.dimensions())
            .finish()
    }
}

/// A JPEG file of `pixels` alone, with no metadata. `quality` runs from 1 to 100.
pub fn encode_jpeg(pixels: &RgbImage, quality: u8) -> Result<Vec<u8>, ImageError> {
    let mut bytes = Vec::new();
    JpegEncoder::new_with_quality(&mut bytes, quality).encode_image(pixels)?;
    Ok(bytes)
}

/// The format of a file that is to be read as a still picture.
pub(crate) struct Still(ImageFormat);

impl Still {
    /// Gives `None` for a file that libav should try, animated GIF and PNG included.
    pub fn recognise(source: &Source) -> Result<Option<Self>, Fault> {
        let mut head = Vec::new();
        source.open()?.take(16).read_to_end(&mut head)?;
        // These share MP4's boxes, and libav would show one tile of many as the whole.
        if let Some(b"ftypheic" | b"ftypheix" | b"ftypmif1" | b"ftypavif") = head.get(4..12) {
            return Err(Fault::Unsupported("a HEIF or AVIF picture".into()));
        }
        let Ok(format) = image::guess_format(&head) else {
            return Ok(None);
        };
        let file = BufReader::new(source.open()?);
        let is_still = match format {
            ImageFormat::Jpeg | ImageFormat::Bmp | ImageFormat::Tiff => true,
            ImageFormat::Png => !PngDecoder::with_limits(file, memory_limits())?.is_apng()?,
            ImageFormat::Gif => {
                let decoder = GifDecoder::new(file)?;
                let (width, height) = decoder.dimensions();
                check_pixels(width, height)?;
                decoder
                    .into_frames()
                    .take(2)
                    .take_while(Result::is_ok)
                    .count()
                    < 2
            }
            ImageFormat::WebP => {
                if WebPDecoder::new(file)?.has_animation() {
                    source.warn(
                        Warning::Animated,
                        "only the first frame of an animated WebP is read; convert it to GIF or MP4",
                    );
                }
                true
            }
            // The remaining signatures are short enough to begin a video by chance.
            _ => false,
        };
        Ok(is_still.then_some(Self(format)))
    }

    pub fn decode(self, source: Source) -> Result<Picture, Fault> {
        let mut file = source.open()?;
        let pixels = if self.0 == ImageFormat::Jpeg {
            let mut bytes = Vec::new();
            file.by_ref().take(MAX_BYTES).read_to_end(&mut bytes)?;
            if !jpeg_has_end(&bytes) {
                source.warn(
                    Warning::CutShort,
                    "is truncated: part of the picture is missing; download or copy it again",
                );
            }
            display(ImageReader::with_format(Cursor::new(bytes), self.0))?
        } else {
            display(ImageReader::with_format(BufReader::new(file), self.0))?
        };
        Ok(Picture { source, pixels })
    }
}

/// The largest allowed picture in 16-bit RGBA.
const MAX_BYTES: u64 = MAX_PIXELS * 8;

fn memory_limits() -> Limits {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MAX_BYTES);
    limits
}

fn display(
    mut reader: ImageReader<impl std::io::BufRead + std::io::Seek>,
) -> Result<RgbImage, Fault> {
    reader.limits(memory_limits());
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_pixels(width, height)?;
    if width == 0 || height == 0 {
        return Err(Fault::damaged("the picture has no pixels"));
    }
    // Broken metadata is no reason to refuse sound pixels.
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let stored = DynamicImage::from_decoder(decoder)?;
    let opaque = match stored.color().has_alpha() {
        true => over_white(&stored.into_rgba8()),
        false => stored.into_rgb8(),
    };
    Ok(orient(opaque, orientation))
}

pub(crate) fn orient(pixels: RgbImage, orientation: Orientation) -> RgbImage {
    let mut image = DynamicImage::ImageRgb8(pixels);
    image.apply_orientation(orientation);
    image.into_rgb8()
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

/// Whether the picture's data reaches its end marker. The decoder pads a cut JPEG silently.
fn jpeg_has_end(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    // Step over the header's segments, since a thumbnail in one has an end marker of its own.
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let [0xff, marker, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        let step = match marker {
            0xff => 1,
            _ => 2 + usize::from(u16::from_be_bytes([high, low])),
        };
        rest = rest.get(step..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == [0xff, 0xd9])
}

impl From<ImageError> for Fault {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::IoError(error) if error.raw_os_error().is_some() => Fault::Io(error),
            ImageError::Unsupported(what) => Fault::Unsupported(format!("this picture ({what})")),
            ImageError::Limits(what) => {
                Fault::Unsupported(format!("a picture this large ({what})"))
            }
            other => Fault::damaged(other),
        }
    }
}

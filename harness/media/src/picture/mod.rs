//! Picture files, decoded and encoded by the `image` crate where it can.

mod animation;
mod heif;
mod items;
mod pages;

use std::io::{BufRead, BufReader, Cursor, Read, Seek};

use image::codecs::{gif::GifDecoder, jpeg::JpegEncoder, png::PngDecoder};
use image::{
    AnimationDecoder, DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits,
    RgbImage, metadata::Orientation,
};
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

pub(crate) use animation::Animation;
pub(crate) use pages::Page;

use crate::error::{Fault, check_pixels};
use crate::limits::MAX_PIXELS;
use crate::render::{Profile, orient, over_white};
use crate::source::{Source, Warning};

/// A still picture as displayed: turned as its EXIF data says, over white, in 8-bit sRGB.
pub struct Picture {
    source: Source,
    pixels: RgbImage,
}

impl Picture {
    pub(crate) fn new(source: Source, pixels: RgbImage) -> Self {
        Self { source, pixels }
    }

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

/// The format of a file that libav's demuxers are not to read.
pub(crate) enum Format {
    Heif,
    Other(ImageFormat),
}

/// What a picture file holds.
pub(crate) enum Content {
    Still(RgbImage),
    Pages(Vec<Page>),
    /// The times between which its frames are shown.
    Animation(Vec<f64>),
}

impl Format {
    /// Gives `None` for a file that libav should try, animated GIF and PNG included.
    pub fn recognise(source: &Source) -> Result<Option<Self>, Fault> {
        let mut head = Vec::new();
        source.open()?.take(16).read_to_end(&mut head)?;
        if heif::is_heif(&head) {
            return Ok(Some(Self::Heif));
        }
        let is_big_tiff = matches!(head.get(..6), Some(b"II+\0\x08\0" | b"MM\0+\0\x08"));
        let format = image::guess_format(&head).ok();
        let Some(format) = format.or(is_big_tiff.then_some(ImageFormat::Tiff)) else {
            return Ok(None);
        };
        let file = BufReader::new(source.open()?);
        let is_ours = match format {
            ImageFormat::Jpeg | ImageFormat::Bmp | ImageFormat::Tiff | ImageFormat::WebP => true,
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
            // The remaining signatures are short enough to begin a video by chance.
            _ => false,
        };
        Ok(is_ours.then_some(Self::Other(format)))
    }

    pub fn read(self, source: &Source) -> Result<Content, Fault> {
        let whole = || -> Result<_, Fault> {
            let mut bytes = Vec::new();
            source.open()?.take(MAX_BYTES).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        let plain = |format| {
            let file = BufReader::new(source.open()?);
            display(decoder(file, format)?, || None)
        };
        let pixels = match self {
            Self::Heif => heif::decode(&whole()?)?,
            Self::Other(format @ ImageFormat::Jpeg) => {
                let bytes = whole()?;
                if !jpeg_has_end(&bytes) {
                    source.warn(
                        Warning::CutShort,
                        "is truncated: part of the picture is missing; download or copy it again",
                    );
                }
                display(decoder(Cursor::new(&bytes), format)?, || jpeg_inks(&bytes))?
            }
            Self::Other(format @ ImageFormat::Tiff) => match &pages::list(source)?[..] {
                [] => plain(format)?,
                [page] => page.read(source, page.size)?,
                pages => return Ok(Content::Pages(pages.into())),
            },
            Self::Other(format @ ImageFormat::WebP) => match animation::times(source)? {
                times if times.len() > 2 => return Ok(Content::Animation(times)),
                _ => plain(format)?,
            },
            Self::Other(format) => plain(format)?,
        };
        Ok(Content::Still(pixels))
    }
}

/// The largest allowed picture in 16-bit RGBA.
const MAX_BYTES: u64 = MAX_PIXELS * 8;

fn memory_limits() -> Limits {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MAX_BYTES);
    limits
}

fn decoder<'a>(
    file: impl BufRead + Seek + 'a,
    format: ImageFormat,
) -> Result<impl ImageDecoder + 'a, Fault> {
    let mut reader = ImageReader::with_format(file, format);
    reader.limits(memory_limits());
    Ok(reader.into_decoder()?)
}

/// `inks` decodes the picture to CMYK, of which the `image` crate gives only a guess in RGB.
fn display(
    mut decoder: impl ImageDecoder,
    inks: impl FnOnce() -> Option<Vec<u8>>,
) -> Result<RgbImage, Fault> {
    let (width, height) = decoder.dimensions();
    check_pixels(width, height)?;
    if width == 0 || height == 0 {
        return Err(Fault::damaged("the picture has no pixels"));
    }
    // Broken metadata is no reason to refuse sound pixels.
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let profile = decoder.icc_profile().ok().flatten();
    let profile = profile.as_deref().and_then(Profile::read);
    let for_inks = profile.as_ref().filter(|profile| profile.is_for_inks());
    if let Some(printed) = for_inks.and_then(|it| it.convert(&inks()?, (width, height))) {
        return Ok(orient(printed, orientation));
    }
    // Not before, since a TIFF's decoder would then refuse a profile that outweighs the picture.
    decoder.set_limits(memory_limits())?;
    let stored = DynamicImage::from_decoder(decoder)?;
    let mut opaque = match stored.color().has_alpha() {
        true => over_white(&stored.into_rgba8()),
        false => stored.into_rgb8(),
    };
    if let Some(profile) = profile {
        profile.apply(&mut opaque);
    }
    Ok(orient(opaque, orientation))
}

fn jpeg_inks(bytes: &[u8]) -> Option<Vec<u8>> {
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::CMYK);
    let mut decoder = zune_jpeg::JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    // Adobe stores inks inverted, and every writer follows it.
    Some(decoder.decode().ok()?.into_iter().map(|ink| !ink).collect())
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

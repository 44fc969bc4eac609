//! HEIC and AVIF. libav decodes each tile, and they are put together as the file describes.

use ffmpeg_next::codec::Id;
use image::metadata::Orientation;
use image::{RgbImage, RgbaImage, imageops};

use super::items::{Fields, Item, Items};
use crate::error::{Fault, check_pixels};
use crate::libav::{Decoder, Tags};
use crate::render::{Profile, Renderer, orient, over_white};

/// The names that HEVC and AV1 give to a plane of transparency.
const ALPHA: [&[u8]; 2] = [
    b"urn:mpeg:hevc:2015:auxid:1\0",
    b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha",
];

/// Sequences have other brands, and are videos to libav.
pub fn is_heif(head: &[u8]) -> bool {
    let brands: [&[u8]; 8] = [
        b"heic", b"heix", b"heim", b"heis", b"mif1", b"mif2", b"mif3", b"avif",
    ];
    head.get(4..8) == Some(b"ftyp") && head.get(8..12).is_some_and(|it| brands.contains(&it))
}

fn malformed() -> Fault {
    Fault::damaged("the description of its picture is malformed")
}

pub fn decode(file: &[u8]) -> Result<RgbImage, Fault> {
    if file.get(8..12) == Some(b"mif3") {
        return Err(Fault::Unsupported("a low-overhead HEIF picture".into()));
    }
    let items = Items::read(file).ok_or_else(malformed)?;
    let primary = items.all.get(&items.primary).ok_or_else(malformed)?;
    // Colours may be stated for the whole picture, or for its tiles alone.
    let first_part = primary.parts.first().and_then(|id| items.all.get(id));
    let colours = |kind: &[u8]| {
        let stated = primary.property(b"colr", kind);
        stated.or_else(|| first_part?.property(b"colr", kind))
    };
    let (profile, codes) = (colours(b"prof").or(colours(b"rICC")), colours(b"nclx"));
    let mut pixels = assemble(&items, primary, &|tags| {
        if let Some(&[_, primaries, _, transfer, _, matrix, range, ..]) = codes {
            [tags.primaries, tags.transfer, tags.matrix] =
                [primaries, transfer, matrix].map(i32::from);
            tags.is_full_range = range >> 7 == 1;
        }
        if profile.is_some() {
            [tags.primaries, tags.transfer] = [Tags::BT709; 2];
        }
    })?;
    if let Some(profile) = profile.and_then(Profile::read) {
        profile.apply(&mut pixels);
    }

    let is_alpha = |item: &&Item| {
        let name = item.property(b"auxC", &[0; 4]).unwrap_or_default();
        item.serves.contains(&items.primary) && ALPHA.iter().any(|it| name.starts_with(it))
    };
    if let Some(item) = items.all.values().find(is_alpha) {
        let alpha = assemble(&items, item, &|tags| {
            [tags.primaries, tags.transfer] = [Tags::BT709; 2];
            tags.is_full_range = true;
        })?;
        pixels = show_through(&pixels, &alpha);
    }
    (primary.properties.iter())
        .try_fold(pixels, |pixels, &(name, body)| {
            transform(pixels, name, body)
        })
        .ok_or_else(malformed)
}

/// The picture as stored, from one coded item or from a grid of them.
fn assemble(items: &Items, item: &Item, retag: &dyn Fn(&mut Tags)) -> Result<RgbImage, Fault> {
    let part = |place: usize| {
        let part = item.parts.get(place).and_then(|id| items.all.get(id));
        decode_tile(part.ok_or_else(malformed)?, retag)
    };
    match item.kind {
        b"iden" => return part(0),
        b"grid" => {}
        _ => return decode_tile(item, retag),
    }
    let layout = item.data().ok_or(Fault::CutShort)?;
    let (columns, width, height) = grid(Fields(&layout)).ok_or_else(malformed)?;
    check_pixels(width, height)?;
    let first = part(0)?;
    if width.div_ceil(first.width()) as usize > columns {
        return Err(malformed());
    }
    let mut whole = RgbImage::new(width, height);
    for (row, top) in (0..height).step_by(first.height() as usize).enumerate() {
        for (column, left) in (0..width).step_by(first.width() as usize).enumerate() {
            let place = row * columns + column;
            let later = (place > 0).then(|| part(place)).transpose()?;
            let tile = later.as_ref().unwrap_or(&first);
            if tile.dimensions() != first.dimensions() {
                return Err(malformed());
            }
            imageops::replace(&mut whole, tile, left.into(), top.into());
        }
    }
    Ok(whole)
}

/// The number of columns, and the size of the whole.
fn grid(mut layout: Fields) -> Option<(usize, u32, u32)> {
    let (flags, _rows, columns) = (layout.number(2)?, layout.number(1)?, layout.number(1)?);
    let mut side = || (layout.number(2 << (flags & 1))).filter(|&side| side > 0);
    Some((columns + 1, side()? as u32, side()? as u32))
}

fn decode_tile(item: &Item, retag: &dyn Fn(&mut Tags)) -> Result<RgbImage, Fault> {
    let (codec, configuration) = match item.kind {
        b"hvc1" => (Id::HEVC, b"hvcC"),
        b"av01" => (Id::AV1, b"av1C"),
        b"avc1" => (Id::H264, b"avcC"),
        other => {
            let kind = other.escape_ascii();
            return Err(Fault::Unsupported(format!(
                "a HEIF picture of the kind {kind}"
            )));
        }
    };
    let configuration = item.property(configuration, &[]).ok_or_else(malformed)?;
    let data = item.data().ok_or(Fault::CutShort)?;
    let mut frame = Decoder::picture(codec, configuration, &data)?;
    Tags::change(&mut frame, |tags| {
        retag(tags);
        if tags.matrix == Tags::UNSPECIFIED {
            tags.matrix = Tags::BT601;
        }
    });
    Renderer::as_stored(&frame)
}

fn show_through(pixels: &RgbImage, alpha: &RgbImage) -> RgbImage {
    let (width, height) = pixels.dimensions();
    let alpha = imageops::resize(alpha, width, height, imageops::FilterType::Triangle);
    over_white(&RgbaImage::from_fn(width, height, |x, y| {
        let [red, green, blue] = pixels[(x, y)].0;
        [red, green, blue, alpha[(x, y)][1]].into()
    }))
}

/// Applies a property if it crops, turns or mirrors. The EXIF orientation only repeats these.
fn transform(pixels: RgbImage, name: &[u8], mut body: Fields) -> Option<RgbImage> {
    use Orientation::{FlipHorizontal, FlipVertical, NoTransforms, Rotate90, Rotate180, Rotate270};
    Some(match name {
        b"irot" => orient(
            pixels,
            [NoTransforms, Rotate270, Rotate180, Rotate90][body.number(1)? & 3],
        ),
        b"imir" => orient(pixels, [FlipVertical, FlipHorizontal][body.number(1)? & 1]),
        b"clap" => {
            let mut ratio = || Some(f64::from(body.number(4)? as i32) / body.number(4)? as f64);
            let [width, height, right, down] = [ratio()?, ratio()?, ratio()?, ratio()?];
            // The offsets are those of the crop's centre from the picture's.
            let left = (f64::from(pixels.width()) - width) / 2.0 + right;
            let top = (f64::from(pixels.height()) - height) / 2.0 + down;
            let [width, height] = [width, height].map(|side| side.round() as u32);
            let crop = imageops::crop_imm(&pixels, left as u32, top as u32, width, height);
            Some(crop.to_image()).filter(|crop| !crop.is_empty())?
        }
        _ => pixels,
    })
}

//! Objects drawn on their picture, numbered from 1.

use vlrig_media::{RgbImage, text};

use super::{Image, Mapping, Mask, Objects, PixelBox, Result};

const LONGEST_SIDE: u32 = 2048;

/// Light enough to leave what is under a mask recognisable.
const TINT: f32 = 0.15;

/// Saturated and far apart, and each dark enough for white figures.
const COLOURS: [[u8; 3]; 8] = [
    [230, 25, 60],
    [0, 110, 235],
    [0, 150, 60],
    [200, 30, 210],
    [225, 110, 0],
    [0, 145, 160],
    [115, 60, 230],
    [140, 130, 0],
];

impl Objects {
    /// The picture, at most 2048 pixels long, with each object tinted, boxed and numbered.
    pub fn overlay(&self) -> Result<Image> {
        let objects = self.objects.iter();
        let marks = objects.map(|object| (object.bounds, object.mask.as_ref()));
        self.image.overlay(&Vec::from_iter(marks))
    }
}

impl Image {
    /// As [`Objects::overlay`], for any boxes and masks in this image's pixels.
    pub fn overlay(&self, marks: &[(PixelBox, Option<&Mask>)]) -> Result<Image> {
        let small = self.shrunk_to(LONGEST_SIDE);
        let mapping = self.mapping_to(&small).unwrap_or(Mapping::SAME);
        let mut canvas = small.pixels()?;
        let long_side = canvas.width().max(canvas.height()) as f32;
        let coloured = || marks.iter().copied().zip(COLOURS.into_iter().cycle());
        for ((bounds, mask), colour) in coloured() {
            if let Some(mask) = mask.map(|mask| mask.mapped(mapping, small.size())) {
                for &[y, from, to] in mask.runs() {
                    for x in from..to {
                        let around = [(x + 1, y), (x.max(1) - 1, y), (x, y + 1), (x, y.max(1) - 1)];
                        let inner = around.iter().all(|&(x, y)| mask.contains(x, y));
                        tint(&mut canvas, x, y, colour, if inner { TINT } else { 0.9 });
                    }
                }
            }
            outline(&mut canvas, mapping.bounds(bounds), long_side, colour);
        }
        // Last, so that no box runs through a number.
        let mut taken = Vec::new();
        for (number, ((bounds, _), colour)) in (1..).zip(coloured()) {
            let bounds = mapping.bounds(bounds);
            let size = (bounds.area().sqrt() / 2.0).clamp(12.0, (long_side / 32.0).max(14.0));
            let number = format!("{number}");
            let tag_size = (text::width(&number, size) + 4.0, size);
            let tag = free_corner(bounds, tag_size, small.size(), &taken);
            fill(&mut canvas, tag, colour);
            text::draw(&mut canvas, &number, size, (tag.x1 + 2.0, tag.y1), [255; 3]);
            taken.push(tag);
        }
        Ok(self.redrawn(canvas))
    }
}

/// Where a number goes: at the corner of its box where it hides least of the numbers before it.
fn free_corner(
    bounds: PixelBox,
    (width, height): (f32, f32),
    picture: (u32, u32),
    taken: &[PixelBox],
) -> PixelBox {
    let (right, bottom) = (bounds.x2 - width, bounds.y2 - height);
    let corners = [
        (bounds.x1, bounds.y1),
        (right, bounds.y1),
        (bounds.x1, bottom),
        (right, bottom),
    ];
    let tags = corners.map(|(x, y)| {
        let x = x.min(picture.0 as f32 - width).max(0.0);
        let y = y.min(picture.1 as f32 - height).max(0.0);
        PixelBox::from([x, y, x + width, y + height])
    });
    let hidden = |tag: &PixelBox| -> f32 {
        let areas = taken.iter().map(|&other| tag.clipped_to(other).area());
        areas.sum()
    };
    let best = tags.iter().min_by(|a, b| hidden(a).total_cmp(&hidden(b)));
    *best.unwrap_or(&tags[0])
}

fn outline(canvas: &mut RgbImage, bounds: PixelBox, long_side: f32, colour: [u8; 3]) {
    let PixelBox { x1, y1, x2, y2 } = bounds;
    let thickest = (bounds.area().sqrt() / 16.0).max(1.0);
    let line = (long_side / 320.0).clamp(1.0, thickest).round();
    let sides = [
        [x1, y1, x2, y1 + line],
        [x1, y2 - line, x2, y2],
        [x1, y1, x1 + line, y2],
        [x2 - line, y1, x2, y2],
    ];
    for side in sides {
        fill(canvas, side.into(), colour);
    }
}

fn fill(canvas: &mut RgbImage, area: PixelBox, colour: [u8; 3]) {
    let area = area.clipped_to(PixelBox::whole(canvas.dimensions()));
    let [x1, y1, x2, y2] = <[f32; 4]>::from(area).map(|at| at.round() as u32);
    for y in y1..y2 {
        (x1..x2).for_each(|x| canvas.get_pixel_mut(x, y).0 = colour);
    }
}

fn tint(canvas: &mut RgbImage, x: u32, y: u32, colour: [u8; 3], share: f32) {
    for (under, ink) in canvas.get_pixel_mut(x, y).0.iter_mut().zip(colour) {
        *under = (f32::from(*under) * (1.0 - share) + f32::from(ink) * share).round() as u8;
    }
}

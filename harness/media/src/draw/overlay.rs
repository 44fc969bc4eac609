//! Objects drawn on their picture, numbered from 1.

use image::RgbImage;

use crate::text;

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

/// Left, top, right and bottom, in pixels.
type Rect = [f32; 4];

/// An object, in the pixels of the picture that it is drawn on.
pub struct Region<'a> {
    pub bounds: Rect,
    /// Its mask, if any: each stretch of pixels as `[y, first x, last x + 1]`, in reading order.
    pub runs: &'a [[u32; 3]],
}

impl Region<'_> {
    fn contains(&self, (x, y): (u32, u32)) -> bool {
        let after = self.runs.partition_point(|run| (run[0], run[1]) <= (y, x));
        (self.runs[..after].last()).is_some_and(|&[row, _, end]| row == y && x < end)
    }
}

/// Tints, boxes and numbers each region. What lies outside the picture is cut off.
pub fn overlay(canvas: &mut RgbImage, regions: &[Region]) {
    let long_side = canvas.width().max(canvas.height()) as f32;
    let coloured = || regions.iter().zip(COLOURS.into_iter().cycle());
    for (region, colour) in coloured() {
        for &[y, from, to] in region.runs {
            for x in from..to {
                let around = [(x + 1, y), (x.max(1) - 1, y), (x, y + 1), (x, y.max(1) - 1)];
                let inner = around.into_iter().all(|pixel| region.contains(pixel));
                tint(canvas, x, y, colour, if inner { TINT } else { 0.9 });
            }
        }
        outline(canvas, region.bounds, long_side, colour);
    }
    // Last, so that no box runs through a number.
    let mut taken = Vec::new();
    for (number, (region, colour)) in (1..).zip(coloured()) {
        let size = (area(region.bounds).sqrt() / 2.0).clamp(12.0, (long_side / 32.0).max(14.0));
        let number = format!("{number}");
        let tag_size = (text::width(&number, size) + 4.0, size);
        let tag = free_corner(region.bounds, tag_size, canvas.dimensions(), &taken);
        fill(canvas, tag, colour);
        text::draw(canvas, &number, size, (tag[0] + 2.0, tag[1]), [255; 3]);
        taken.push(tag);
    }
}

fn area([x1, y1, x2, y2]: Rect) -> f32 {
    (x2 - x1).max(0.0) * (y2 - y1).max(0.0)
}

fn clip(rect: Rect, to: Rect) -> Rect {
    std::array::from_fn(|edge| rect[edge].max(to[edge % 2]).min(to[edge % 2 + 2]))
}

/// Where a number goes: at the corner of its box where it hides least of the numbers before it.
fn free_corner(
    [x1, y1, x2, y2]: Rect,
    (width, height): (f32, f32),
    picture: (u32, u32),
    taken: &[Rect],
) -> Rect {
    let (right, bottom) = (x2 - width, y2 - height);
    let corners = [(x1, y1), (right, y1), (x1, bottom), (right, bottom)];
    let tags = corners.map(|(x, y)| {
        let x = x.min(picture.0 as f32 - width).max(0.0);
        let y = y.min(picture.1 as f32 - height).max(0.0);
        [x, y, x + width, y + height]
    });
    let hidden = |tag: &Rect| -> f32 {
        let areas = taken.iter().map(|&other| area(clip(*tag, other)));
        areas.sum()
    };
    let best = tags.iter().min_by(|a, b| hidden(a).total_cmp(&hidden(b)));
    *best.unwrap_or(&tags[0])
}

fn outline(canvas: &mut RgbImage, bounds: Rect, long_side: f32, colour: [u8; 3]) {
    let [x1, y1, x2, y2] = bounds;
    let thickest = (area(bounds).sqrt() / 16.0).max(1.0);
    let line = (long_side / 320.0).clamp(1.0, thickest).round();
    let sides = [
        [x1, y1, x2, y1 + line],
        [x1, y2 - line, x2, y2],
        [x1, y1, x1 + line, y2],
        [x2 - line, y1, x2, y2],
    ];
    for side in sides {
        fill(canvas, side, colour);
    }
}

fn fill(canvas: &mut RgbImage, rect: Rect, colour: [u8; 3]) {
    let whole = [0.0, 0.0, canvas.width() as f32, canvas.height() as f32];
    let [x1, y1, x2, y2] = clip(rect, whole).map(|at| at.round() as u32);
    for y in y1..y2 {
        (x1..x2).for_each(|x| canvas.get_pixel_mut(x, y).0 = colour);
    }
}

fn tint(canvas: &mut RgbImage, x: u32, y: u32, colour: [u8; 3], share: f32) {
    let channels = canvas
        .get_pixel_mut_checked(x, y)
        .into_iter()
        .flat_map(|pixel| &mut pixel.0);
    for (under, ink) in channels.zip(colour) {
        *under = (f32::from(*under) * (1.0 - share) + f32::from(ink) * share).round() as u8;
    }
}

//! Drawn filler: a pan across a pattern or a landscape, with drifting discs.

use std::f32::consts::TAU;

use image::{Rgb, RgbImage};
use rand::Rng;

use super::{HEIGHT, WIDTH};

/// How much larger than a frame the canvas is, in pixels.
const SLACK: (u32, u32) = (160, 60);

type Colour = [f32; 3];

pub struct Scenery {
    canvas: RgbImage,
    /// Where the pan starts, as a share of the slack. It ends opposite.
    start: (f32, f32),
    discs: Vec<Disc>,
}

struct Disc {
    from: (f32, f32),
    to: (f32, f32),
    radius: f32,
    colour: Colour,
}

impl Scenery {
    pub fn new(rng: &mut impl Rng) -> Self {
        let discs = (0..rng.random_range(0..6)).map(|_| Disc {
            from: place(rng),
            to: place(rng),
            radius: rng.random_range(12.0..56.0),
            colour: colour(rng),
        });
        Self {
            discs: discs.collect(),
            canvas: paint(rng),
            start: (rng.random_range(0..2u8).into(), rng.random()),
        }
    }

    /// The frame when the pan is so far through, from 0 to 1.
    pub fn frame(&self, progress: f32) -> RgbImage {
        let pan =
            |start: f32, slack: u32| (mix(start, 1.0 - start, progress) * slack as f32) as u32;
        let (left, top) = (pan(self.start.0, SLACK.0), pan(self.start.1, SLACK.1));
        // By rows, since `image` would crop a pixel at a time.
        let mut frame = RgbImage::new(WIDTH, HEIGHT);
        let source = self.canvas.chunks_exact(3 * self.canvas.width() as usize);
        let rows = frame.chunks_exact_mut(3 * WIDTH as usize);
        for (row, wide) in rows.zip(source.skip(top as usize)) {
            row.copy_from_slice(&wide[3 * left as usize..][..row.len()]);
        }
        for disc in &self.discs {
            disc.draw(&mut frame, progress);
        }
        frame
    }
}

impl Disc {
    fn draw(&self, frame: &mut RgbImage, progress: f32) {
        let centre_x = mix(self.from.0, self.to.0, progress);
        let centre_y = mix(self.from.1, self.to.1, progress);
        let span = |centre: f32, end: u32| {
            (centre - self.radius) as u32..end.min((centre + self.radius) as u32 + 1)
        };
        for y in span(centre_y, HEIGHT) {
            for x in span(centre_x, WIDTH) {
                let inside = self.radius - (x as f32 - centre_x).hypot(y as f32 - centre_y);
                let under = frame[(x, y)].0.map(f32::from);
                frame[(x, y)] = pixel(blend(under, self.colour, inside));
            }
        }
    }
}

fn paint(rng: &mut impl Rng) -> RgbImage {
    let [first, second, third] = [(); 3].map(|()| colour(rng));
    let (period, centre) = (rng.random_range(50.0..180.0f32), place(rng));
    let (sin, cos) = rng.random_range(0.0..TAU).sin_cos();
    let phase = rng.random_range(0.0..TAU);
    let style = rng.random_range(0..6);
    let wave = |distance: f32| (distance / period * TAU + phase).sin();
    RgbImage::from_fn(WIDTH + SLACK.0, HEIGHT + SLACK.1, |x, y| {
        let (x, y) = (x as f32, y as f32);
        let (along, across) = (x * cos + y * sin, y * cos - x * sin);
        let ground = blend(first, second, y / HEIGHT as f32);
        // Steep slopes give crisp edges without jagged pixels.
        let cover = match style {
            // Stripes, tiles, ripples and clouds.
            0 => 8.0 * wave(along),
            1 => 12.0 * wave(along) * wave(across),
            2 => 0.5 + wave((x - centre.0).hypot(y - centre.1)),
            3 => 0.5 + (wave(along / 3.0 + 20.0 * wave(across / 2.0)) + wave(y / 4.0)) / 3.0,
            // Hills, and a skyline.
            4 => y - 230.0 - 50.0 * wave(x / 4.0) - 14.0 * wave(x / 1.3),
            _ => y - 220.0 - 90.0 * wave((x / 48.0).floor().powi(2) * 37.0),
        };
        pixel(blend(ground, third, cover))
    })
}

/// Muted, so that filler never looks like a mark.
fn colour(rng: &mut impl Rng) -> Colour {
    let grey = rng.random_range(55.0..185.0f32);
    [(); 3].map(|()| grey + rng.random_range(-45.0..45.0))
}

fn place(rng: &mut impl Rng) -> (f32, f32) {
    (
        rng.random_range(0.0..WIDTH as f32),
        rng.random_range(0.0..HEIGHT as f32),
    )
}

fn mix(from: f32, to: f32, share: f32) -> f32 {
    from + (to - from) * share.clamp(0.0, 1.0)
}

fn blend(from: Colour, to: Colour, share: f32) -> Colour {
    std::array::from_fn(|channel| mix(from[channel], to[channel], share))
}

fn pixel(colour: Colour) -> Rgb<u8> {
    Rgb(colour.map(|value| value as u8))
}

#[cfg(test)]
mod tests {
    use image::imageops;

    use super::super::plan::stream;
    use super::*;

    #[test]
    fn a_pan_reaches_both_corners_of_its_canvas() {
        let mut scenery = Scenery::new(&mut stream(0, "test", 0));
        (scenery.start, scenery.discs) = ((0.0, 0.0), Vec::new());
        for (progress, (left, top)) in [(0.0, (0, 0)), (0.5, (80, 30)), (1.0, SLACK)] {
            let part = imageops::crop_imm(&scenery.canvas, left, top, WIDTH, HEIGHT);
            assert!(scenery.frame(progress) == part.to_image());
        }
    }
}

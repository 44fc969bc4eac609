//! A trajectory from above, along the first view's axes: X to the right and Z up the page.

mod labels;

use image::RgbImage;
use labels::Mark;
use tiny_skia::{Color, FillRule, LineCap, Paint, PathBuilder, Pixmap, Stroke, Transform};

use crate::text;

const SIDE: u32 = 576;
/// The square that the grid fills.
const LEFT: f32 = 72.0;
const TOP: f32 = 44.0;
const FIELD: f32 = 480.0;
/// The share of the field that the cameras span, which leaves room for arrows and labels.
const FILLED: f64 = 0.72;
/// The least that they are taken to span, in median depths. Otherwise the estimate's noise would
/// fill the plot of a camera that stood still.
const MIN_SPAN: f64 = 0.2;
const ARROW: f32 = 46.0;
const DOT: f32 = 6.0;
const TEXT: f32 = 15.0;
const LABEL: f32 = 19.0;

type Point = (f32, f32);
type Colour = [u8; 3];
const INK: Colour = [30, 30, 30];
const GRID: Colour = [222, 222, 222];
const PATH: Colour = [120, 120, 120];
const FIRST: Colour = [0, 135, 60];
const LATER: [Colour; 5] = [
    [0, 90, 215],
    [205, 30, 30],
    [135, 50, 180],
    [190, 110, 0],
    [0, 125, 145],
];

/// Which part of the X-Z plane is shown, at one scale on both axes.
struct Window {
    centre: [f64; 2],
    span: f64,
}

impl Window {
    fn around(places: &[[f64; 2]], least: f64) -> Self {
        let [x, z] = [0, 1].map(|axis| {
            let along = places.iter().map(|place| place[axis]);
            (along.clone().fold(0.0, f64::min), along.fold(0.0, f64::max))
        });
        Self {
            centre: [(x.0 + x.1) / 2.0, (z.0 + z.1) / 2.0],
            span: (x.1 - x.0).max(z.1 - z.0).max(least).max(1e-3) / FILLED,
        }
    }

    fn point(&self, [x, z]: [f64; 2]) -> Point {
        let pixels = |offset: f64| FIELD * (0.5 + offset / self.span) as f32;
        (
            LEFT + pixels(x - self.centre[0]),
            TOP + pixels(self.centre[1] - z),
        )
    }

    /// Three to seven round values on an axis, with their labels.
    fn ticks(&self, axis: usize) -> Vec<(f64, String)> {
        let least = self.span / 7.0;
        let decade = 10f64.powf(least.log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|digit| digit * decade);
        let step = steps
            .into_iter()
            .find(|&step| step >= least)
            .unwrap_or(10.0 * decade);
        let decimals = (-step.log10() - 1e-9).ceil().max(0.0) as usize;
        let [low, high] = [-0.5, 0.5].map(|end| (self.centre[axis] + end * self.span) / step);
        let values = (low.ceil() as i64..=high.floor() as i64).map(|index| index as f64 * step);
        values
            .map(|value| (value, format!("{value:.decimals$}")))
            .collect()
    }
}

/// Shapes are drawn at once, and text over them at the end.
struct Canvas {
    shapes: Pixmap,
    /// Each with its centre.
    texts: Vec<(String, f32, Point, Colour)>,
}

fn paint([red, green, blue]: Colour) -> Paint<'static> {
    let mut paint = Paint::default();
    paint.set_color_rgba8(red, green, blue, 255);
    paint
}

impl Canvas {
    fn new() -> Self {
        let mut shapes = Pixmap::new(SIDE, SIDE).expect("the side is not zero");
        shapes.fill(Color::WHITE);
        Self {
            shapes,
            texts: Vec::new(),
        }
    }

    fn line(&mut self, points: &[Point], width: f32, colour: Colour) {
        let mut path = PathBuilder::new();
        for pair in points.windows(2) {
            path.move_to(pair[0].0, pair[0].1);
            path.line_to(pair[1].0, pair[1].1);
        }
        let stroke = Stroke {
            width,
            line_cap: LineCap::Round,
            ..Stroke::default()
        };
        if let Some(path) = path.finish() {
            self.shapes
                .stroke_path(&path, &paint(colour), &stroke, Transform::identity(), None);
        }
    }

    fn dot(&mut self, (x, y): Point, colour: Colour) {
        if let Some(path) = PathBuilder::from_circle(x, y, DOT) {
            self.shapes.fill_path(
                &path,
                &paint(colour),
                FillRule::Winding,
                Transform::identity(),
                None,
            );
        }
    }

    /// `yaw` is in radians, clockwise from up the page. Gives the tip.
    fn arrow(&mut self, from: Point, yaw: f32, length: f32, colour: Colour) -> Point {
        let tip = towards(from, yaw, length);
        let barbs = [-0.45, 0.45].map(|spread| towards(tip, yaw + spread, -11.0));
        self.line(&[from, tip], 2.5, colour);
        self.line(&[barbs[0], tip, barbs[1]], 2.5, colour);
        tip
    }

    fn write(&mut self, words: impl Into<String>, size: f32, centre: Point, colour: Colour) {
        self.texts.push((words.into(), size, centre, colour));
    }

    fn grid(&mut self, window: &Window, unit: &str) {
        let (right, bottom) = (LEFT + FIELD, TOP + FIELD);
        for (value, label) in window.ticks(0) {
            let x = window.point([value, 0.0]).0;
            self.line(&[(x, TOP), (x, bottom)], 1.0, GRID);
            self.write(label, TEXT, (x, bottom + 13.0), INK);
        }
        for (value, label) in window.ticks(1) {
            let (y, width) = (window.point([0.0, value]).1, text::width(&label, TEXT));
            self.line(&[(LEFT, y), (right, y)], 1.0, GRID);
            self.write(label, TEXT, (LEFT - 7.0 - width / 2.0, y), INK);
        }
        let corners = [
            (LEFT, TOP),
            (right, TOP),
            (right, bottom),
            (LEFT, bottom),
            (LEFT, TOP),
        ];
        self.line(&corners, 1.5, INK);
        let (middle, up) = (LEFT + FIELD / 2.0, format!("↑ Z: forward ({unit})"));
        let title = "Cameras from above; each arrow shows where a view looks";
        self.write(title, TEXT, (middle, 12.0), INK);
        self.write(
            &up,
            TEXT,
            (8.0 + text::width(&up, TEXT) / 2.0, TOP - 13.0),
            INK,
        );
        self.write(
            format!("X: right ({unit}) →"),
            TEXT,
            (middle, bottom + 36.0),
            INK,
        );
    }

    fn finish(self) -> RgbImage {
        let opaque = self.shapes.data().as_chunks::<4>().0.iter();
        let pixels = opaque.flat_map(|&[red, green, blue, _]| [red, green, blue]);
        let mut picture =
            RgbImage::from_raw(SIDE, SIDE, pixels.collect()).expect("the sizes are equal");
        for (words, size, (x, y), colour) in self.texts {
            let corner = (x - text::width(&words, size) / 2.0, y - size / 2.0);
            text::draw(&mut picture, &words, size, corner, colour);
        }
        picture
    }
}

fn towards((x, y): Point, yaw: f32, distance: f32) -> Point {
    (x + distance * yaw.sin(), y - distance * yaw.cos())
}

/// The first view's is its own, and later views take the others in turn.
fn colour(view: usize) -> Colour {
    view.checked_sub(1)
        .map_or(FIRST, |later| LATER[later % LATER.len()])
}

/// Where a camera is and where it looks, along the first camera's axes.
#[derive(Clone, Copy, Debug)]
pub struct CameraPlace {
    pub right: f64,
    pub forward: f64,
    /// In degrees to the right.
    pub yaw: f64,
    /// In degrees downwards.
    pub pitch: f64,
}

/// A square of 576 pixels with each camera's place, heading and number, and the path between them.
/// `scene_depth` is how far away the scene is, and `unit` names the unit of all lengths.
pub fn camera_plot(cameras: &[CameraPlace], scene_depth: f64, unit: &str) -> RgbImage {
    let places: Vec<_> = cameras
        .iter()
        .map(|camera| [camera.right, camera.forward])
        .collect();
    let window = Window::around(&places, MIN_SPAN * scene_depth);
    let points: Vec<_> = places.iter().map(|&place| window.point(place)).collect();

    let mut canvas = Canvas::new();
    canvas.grid(&window, unit);
    canvas.line(&points, 2.0, PATH);
    let mut marks = Vec::from_iter(points.iter().map(|&dot| Mark { dot, tip: dot }));
    for (view, (mark, camera)) in marks.iter_mut().zip(cameras).enumerate().rev() {
        // A camera that looks straight up or down has no heading.
        let length = ARROW * camera.pitch.to_radians().cos() as f32;
        if length > 2.0 * DOT {
            let yaw = camera.yaw.to_radians() as f32;
            mark.tip = canvas.arrow(mark.dot, yaw, length, colour(view));
        }
    }
    for (view, mark) in marks.iter().enumerate().rev() {
        canvas.dot(mark.dot, colour(view));
    }
    for label in labels::place(&marks) {
        if let Some(leader) = label.leader {
            canvas.line(&leader, 1.0, colour(label.view));
        }
        canvas.write(label.text, LABEL, label.centre, colour(label.view));
    }
    canvas.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each camera is a centre, a yaw and a pitch, and sees a wall 4 away.
    fn plot(cameras: &[([f64; 3], f64, f64)], unit: &str) -> RgbImage {
        let place = |&([right, _, forward], yaw, pitch): &([f64; 3], f64, f64)| CameraPlace {
            right,
            forward,
            yaw,
            pitch,
        };
        camera_plot(&Vec::from_iter(cameras.iter().map(place)), 4.0, unit)
    }

    /// The corners of what is drawn in a `wanted` colour: left, top, right and bottom.
    fn extent(plot: &RgbImage, wanted: impl Fn(Colour) -> bool) -> [u32; 4] {
        let drawn = plot
            .enumerate_pixels()
            .filter(|(.., pixel)| wanted(pixel.0));
        drawn.fold(
            [SIDE, SIDE, 0, 0],
            |[left, top, right, bottom], (x, y, _)| {
                [left.min(x), top.min(y), right.max(x), bottom.max(y)]
            },
        )
    }

    #[test]
    fn forward_is_up_and_right_is_right() {
        let plot = plot(&[([0.0; 3], 0.0, 0.0), ([2.0, 0.0, 3.0], 90.0, 0.0)], "m");
        assert_eq!(plot.dimensions(), (576, 576));
        let [first, second] = [0, 1].map(|view| extent(&plot, |drawn| drawn == colour(view)));
        assert!(second[0] > first[2] + 150 && second[3] + 150 < first[1]);
        // The first's arrow is upright, and the second's lies to the right of its dot.
        assert!(first[3] - first[1] > 45 && first[2] - first[0] < 30);
        assert!(second[2] - second[0] > 45 && second[3] - second[1] < 35);
        assert!(second[2] > 465);
    }

    #[test]
    fn the_noise_of_a_still_camera_is_not_magnified() {
        let cameras = [
            ([0.0; 3], 0.0, 0.0),
            ([0.004, 0.0, -0.003], 0.2, 0.0),
            ([0.0; 3], 0.0, 0.0),
        ];
        let plot = plot(&cameras, "relative units");
        let [left, top, right, bottom] = extent(&plot, |[red, _, blue]| red != blue);
        // One arrow, and one label beside its dot.
        assert!((left..left + 60).contains(&right) && (top..top + 60).contains(&bottom));
    }
}

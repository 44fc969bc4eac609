//! A trajectory from above, along the first view's axes: X to the right and Z up the page.

use tiny_skia::{Color, FillRule, LineCap, Paint, PathBuilder, Pixmap, Stroke, Transform};
use vlrig_media::{RgbImage, text};

use super::Trajectory;
use crate::Image;

const SIDE: u32 = 576;
/// The square that the grid fills.
const LEFT: f32 = 72.0;
const TOP: f32 = 44.0;
const FIELD: f32 = 480.0;
/// The share of the field that the cameras span, which leaves room for arrows and labels.
const FILLED: f64 = 0.72;
/// The least that they are taken to span, in median depths. Otherwise the estimate's noise would
/// fill the plot of a camera that stood still.
const LEAST_SPAN: f64 = 0.2;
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
const LATER: Colour = [0, 90, 215];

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

    /// `yaw` is in radians, clockwise from up the page.
    fn arrow(&mut self, from: Point, yaw: f32, length: f32, colour: Colour) {
        let tip = towards(from, yaw, length);
        let barbs = [-0.45, 0.45].map(|spread| towards(tip, yaw + spread, -11.0));
        self.line(&[from, tip], 2.5, colour);
        self.line(&[barbs[0], tip, barbs[1]], 2.5, colour);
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

fn distance(a: Point, b: Point) -> f32 {
    (a.0 - b.0).hypot(a.1 - b.1)
}

/// Views that would hide each other share a label: the indices under each label, in order.
fn gather(anchors: &[Point]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (view, &anchor) in anchors.iter().enumerate() {
        match groups
            .iter_mut()
            .find(|group| distance(anchors[group[0]], anchor) < 1.4 * LABEL)
        {
            Some(group) => group.push(view),
            None => groups.push(vec![view]),
        }
    }
    groups
}

/// Such as `1-4,7`.
fn numbers(views: &[usize]) -> String {
    let runs = views.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{}-{}", first + 1, last + 1),
        [first, second] => format!("{},{}", first + 1, second + 1),
        _ => (run[0] + 1).to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

impl Trajectory {
    /// A square of 576 pixels with each view's place, heading and number, and the path between them.
    pub fn plot(&self) -> Image {
        let motions: Vec<_> = self.views.iter().map(|view| view.motion).collect();
        let places: Vec<_> = motions
            .iter()
            .map(|motion| [motion.right, motion.forward])
            .collect();
        let window = Window::around(&places, LEAST_SPAN * self.scene_depth());
        let points: Vec<_> = places.iter().map(|&place| window.point(place)).collect();
        let colour = |view: usize| if view == 0 { FIRST } else { LATER };

        let mut canvas = Canvas::new();
        canvas.grid(&window, if self.metric { "m" } else { "relative units" });
        canvas.line(&points, 2.0, PATH);
        // Numbers go beyond the arrows' tips, which tells apart views that only turned.
        let mut anchors = vec![(0.0, 0.0); points.len()];
        for (view, motion) in motions.iter().enumerate().rev() {
            let yaw = motion.yaw.to_radians() as f32;
            // A camera that looks straight up or down has no heading.
            let length = ARROW * motion.pitch.to_radians().cos() as f32;
            if length > 2.0 * DOT {
                canvas.arrow(points[view], yaw, length, colour(view));
            }
            canvas.dot(points[view], colour(view));
            anchors[view] = towards(points[view], yaw, length.max(DOT) + 0.65 * LABEL);
        }
        for group in gather(&anchors) {
            let (label, view) = (numbers(&group), group[0]);
            let half = text::width(&label, LABEL) / 2.0;
            let aside = (half - DOT).max(0.0) * motions[view].yaw.to_radians().sin() as f32;
            let x = (anchors[view].0 + aside)
                .max(LEFT + half)
                .min(SIDE as f32 - half);
            canvas.write(label, LABEL, (x, anchors[view].1), colour(view));
        }
        Image::from_pixels(canvas.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perception::camera::tests::trajectory;

    /// The corners of what is drawn in `colour`: left, top, right and bottom.
    fn extent(plot: &Image, colour: Colour) -> [u32; 4] {
        let pixels = plot.pixels().unwrap();
        let drawn = pixels
            .enumerate_pixels()
            .filter(|(.., pixel)| pixel.0 == colour);
        drawn.fold(
            [SIDE, SIDE, 0, 0],
            |[left, top, right, bottom], (x, y, _)| {
                [left.min(x), top.min(y), right.max(x), bottom.max(y)]
            },
        )
    }

    #[test]
    fn forward_is_up_and_right_is_right() {
        let plot = trajectory(&[([0.0; 3], 0.0, 0.0), ([2.0, 0.0, 3.0], 90.0, 0.0)], true).plot();
        assert_eq!(plot.size(), (576, 576));
        let (first, second) = (extent(&plot, FIRST), extent(&plot, LATER));
        assert!(second[0] > first[2] + 150 && second[3] + 150 < first[1]);
        // The first's arrow is upright, and the second's lies to the right of its dot.
        assert!(first[3] - first[1] > 50 && first[2] - first[0] < 20);
        assert!(second[2] - second[0] > 50 && second[3] - second[1] < 20);
        assert!(second[0] > 410);
    }

    #[test]
    fn the_noise_of_a_still_camera_is_not_magnified() {
        let cameras = [
            ([0.0; 3], 0.0, 0.0),
            ([0.004, 0.0, -0.003], 0.2, 0.0),
            ([0.0; 3], 0.0, 0.0),
        ];
        let [left, top, right, bottom] = extent(&trajectory(&cameras, false).plot(), LATER);
        assert!((left..left + 20).contains(&right) && (top..top + 60).contains(&bottom));
        assert_eq!(numbers(&[0, 1, 2, 4, 5, 8]), "1-3,5,6,9");
    }
}

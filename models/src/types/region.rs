//! Places in an image, in its pixels.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Error, Result};

const MAX_POINTS: usize = 64;

/// A rectangle, which is `[x1, y1, x2, y2]` in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f32; 4]", into = "[f32; 4]")]
pub struct PixelBox {
    pub x1: f32,
    pub y1: f32,
    pub x2: f32,
    pub y2: f32,
}

impl From<[f32; 4]> for PixelBox {
    fn from([x1, y1, x2, y2]: [f32; 4]) -> Self {
        Self { x1, y1, x2, y2 }
    }
}

impl From<PixelBox> for [f32; 4] {
    fn from(PixelBox { x1, y1, x2, y2 }: PixelBox) -> Self {
        [x1, y1, x2, y2]
    }
}

impl fmt::Display for PixelBox {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [x1, y1, x2, y2] = <[f32; 4]>::from(*self).map(|at| (at * 10.0).round() / 10.0);
        write!(f, "[{x1}, {y1}, {x2}, {y2}]")
    }
}

impl PixelBox {
    /// All of an image of this width and height.
    pub fn whole((width, height): (u32, u32)) -> Self {
        [0.0, 0.0, width as f32, height as f32].into()
    }

    /// 0 for an inverted box.
    pub fn area(self) -> f32 {
        (self.x2 - self.x1).max(0.0) * (self.y2 - self.y1).max(0.0)
    }

    /// The part that lies in `other`, which has no area if none does.
    pub fn clipped_to(self, other: Self) -> Self {
        let (x, y) = (
            |x: f32| x.max(other.x1).min(other.x2),
            |y: f32| y.max(other.y1).min(other.y2),
        );
        [x(self.x1), y(self.y1), x(self.x2), y(self.y2)].into()
    }

    /// Intersection over union.
    pub fn iou(self, other: Self) -> f32 {
        let shared = self.clipped_to(other).area();
        shared / (self.area() + other.area() - shared).max(f32::MIN_POSITIVE)
    }

    /// A caller's box, clipped to an image of `size`, or why nothing is left of it.
    pub fn inside(self, size: (u32, u32)) -> Result<Self> {
        let Self { x1, y1, x2, y2 } = self;
        let clipped = self.clipped_to(Self::whole(size));
        let problem = if ![x1, y1, x2, y2].iter().all(|at| at.is_finite()) {
            "is not four finite numbers".into()
        } else if x2 < x1 || y2 < y1 {
            "is inverted; give the top left corner first, then the bottom right one".into()
        } else if x2 == x1 || y2 == y1 {
            "is empty; give it a width and a height".into()
        } else if clipped.area() == 0.0 {
            let (width, height) = size;
            format!("lies outside the picture; give pixels within {width} x {height}")
        } else {
            return Ok(clipped);
        };
        Err(Error::Request(format!("the box {self} {problem}")))
    }
}

/// What marks an object to outline: a box around it, points on it, or both.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SegmentPrompt {
    pub bounds: Option<PixelBox>,
    /// Points on the object, as `[x, y]`.
    pub on: Vec<[f32; 2]>,
    /// Points that are not on it.
    pub off: Vec<[f32; 2]>,
}

impl From<PixelBox> for SegmentPrompt {
    fn from(bounds: PixelBox) -> Self {
        Self {
            bounds: Some(bounds),
            ..Self::default()
        }
    }
}

impl SegmentPrompt {
    /// The cue with its box clipped to an image of `size`, or why it marks nothing there.
    pub(crate) fn inside(&self, size: (u32, u32)) -> Result<Self> {
        let (width, height) = size;
        let outside = |[x, y]: &&[f32; 2]| {
            !((0.0..=width as f32).contains(x) && (0.0..=height as f32).contains(y))
        };
        let points = self.on.len() + self.off.len();
        let problem = if self.bounds.is_none() && self.on.is_empty() {
            "there is nothing to outline; give a box, or a point on the object".into()
        } else if points > MAX_POINTS {
            format!("{points} points are too many for one object; give at most {MAX_POINTS}")
        } else if let Some([x, y]) = self.on.iter().chain(&self.off).find(outside) {
            format!(
                "the point [{x}, {y}] lies outside the picture; give pixels within {width} x {height}"
            )
        } else {
            return Ok(Self {
                bounds: self.bounds.map(|bounds| bounds.inside(size)).transpose()?,
                ..self.clone()
            });
        };
        Err(Error::Request(problem))
    }
}

/// From one image's pixels to those of another view of the same picture.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Mapping {
    pub scale: [f64; 2],
    pub offset: [f64; 2],
}

impl Mapping {
    pub(crate) const SAME: Self = Self {
        scale: [1.0; 2],
        offset: [0.0; 2],
    };

    pub fn point(self, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| point[axis] * self.scale[axis] + self.offset[axis])
    }

    pub fn bounds(self, PixelBox { x1, y1, x2, y2 }: PixelBox) -> PixelBox {
        let [[x1, y1], [x2, y2]] = [[x1, y1], [x2, y2]].map(|at| self.point(at.map(f64::from)));
        [x1, y1, x2, y2].map(|at| at as f32).into()
    }

    /// This mapping, followed by `next`.
    pub(crate) fn then(self, next: Self) -> Self {
        Self {
            scale: [0, 1].map(|axis| self.scale[axis] * next.scale[axis]),
            offset: next.point(self.offset),
        }
    }

    pub(crate) fn inverse(self) -> Self {
        Self {
            scale: self.scale.map(f64::recip),
            offset: [0, 1].map(|axis| -self.offset[axis] / self.scale[axis]),
        }
    }
}

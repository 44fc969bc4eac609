//! A picture's depth. It is kept at the model's resolution, and read at the picture's.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vlrig_media::draw::{Palette, heat_map};

use super::resample::{Interpolation, resample};
use super::{Error, Image, Intrinsics, Plane, Result};

const MAX_PICTURE_SIDE: u32 = 1536;

/// What the values of a [`DepthMap`] mean. Depth is along the camera's axis, not along the ray.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DepthScale {
    Metres,
    /// Depth, up to an unknown factor.
    Relative,
    /// Larger is nearer: one over depth, up to an unknown factor and shift.
    Inverse,
}

/// Clones share their values.
#[derive(Clone)]
pub struct DepthMap {
    image: Image,
    plane: Arc<Plane>,
    interpolation: Interpolation,
    /// Of the plane. A cubic overshoots at edges, even below zero, and is held within this.
    range: (f32, f32),
    scale: DepthScale,
    pub(crate) intrinsics: Option<Intrinsics>,
    pub(crate) cached: bool,
}

impl DepthMap {
    /// `plane` covers the whole image, and is finite.
    pub(crate) fn new(
        image: &Image,
        plane: Plane,
        interpolation: Interpolation,
        scale: DepthScale,
    ) -> Self {
        Self {
            image: image.clone(),
            range: range(&plane.values),
            plane: Arc::new(plane),
            interpolation,
            scale,
            intrinsics: None,
            cached: false,
        }
    }

    /// A map from known values, such as a depth sensor's: `width` by `height` of them, row by row,
    /// which cover the whole image at any resolution. `intrinsics` are in the image's pixels.
    pub fn from_values(
        image: &Image,
        values: Vec<f32>,
        (width, height): (usize, usize),
        scale: DepthScale,
        intrinsics: Option<Intrinsics>,
    ) -> Result<Self> {
        if values.is_empty() || width.checked_mul(height) != Some(values.len()) {
            return Err(Error::Request(format!(
                "{} values do not make a depth map of {width} x {height}; give one for each cell, and at least one",
                values.len()
            )));
        }
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            return Err(Error::Request(format!(
                "the depth in column {}, row {} is {}; every value must be finite",
                index % width,
                index / width,
                values[index]
            )));
        }
        let usable = |&Intrinsics { fx, fy, cx, cy }: &Intrinsics| {
            fx > 0.0 && fy > 0.0 && [fx, fy, cx, cy].into_iter().all(f64::is_finite)
        };
        if let Some(lens) = intrinsics.filter(|lens| !usable(lens)) {
            return Err(Error::Request(format!(
                "{lens:?} is no camera; give finite numbers of pixels, with fx and fy above zero"
            )));
        }
        let size = (width, height);
        Ok(Self {
            intrinsics,
            ..Self::new(image, Plane { size, values }, Interpolation::Linear, scale)
        })
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn scale(&self) -> DepthScale {
        self.scale
    }

    /// In the image's pixels, if a model estimated them.
    pub fn intrinsics(&self) -> Option<Intrinsics> {
        self.intrinsics
    }

    /// Whether it came from the disk cache.
    pub fn cached(&self) -> bool {
        self.cached
    }

    /// The value at a point of the image, whose first pixel has its centre at (0.5, 0.5). A point
    /// outside it has the value of the nearest edge.
    pub fn at(&self, x: f32, y: f32) -> f32 {
        let taps = |at: f32, pixels: u32, samples: usize| {
            let share = (f64::from(at) / f64::from(pixels)).clamp(0.0, 1.0);
            self.interpolation.taps(share * samples as f64, samples)
        };
        let ((width, height), (columns, rows)) = (self.image.size(), self.plane.size);
        let across = taps(x, width, columns);
        let in_row = |row: usize| -> f32 {
            let values = &self.plane.values[row * columns..];
            let terms = across
                .iter()
                .map(|&(column, weight)| values[column] * weight);
            terms.sum()
        };
        let down = taps(y, height, rows).into_iter();
        let value: f32 = down.map(|(row, weight)| in_row(row) * weight).sum();
        value.clamp(self.range.0, self.range.1)
    }

    /// A value for each pixel of the image, row by row.
    pub fn values(&self) -> Vec<f32> {
        self.sampled(self.image.size())
    }

    /// The middle value, which tells how large the scene is.
    pub fn median(&self) -> f32 {
        // Of whichever are fewer, so that a tiny image's median lies among its own values.
        let (width, height) = self.image.size();
        let mut values = match (width as usize * height as usize) < self.plane.values.len() {
            true => self.values(),
            false => self.plane.values.clone(),
        };
        let middle = values.len() / 2;
        *values.select_nth_unstable_by(middle, f32::total_cmp).1
    }

    /// The map in colour, from its farthest value to its nearest, at most 1536 pixels long. Equal
    /// ratios of depth take equal steps, or a far horizon would leave one colour for all that is near.
    pub fn picture(&self, palette: Palette) -> Result<Image> {
        let (width, height) = self.image.shrunk_to(MAX_PICTURE_SIDE).size();
        let mut nearness = self.sampled((width, height));
        if self.scale != DepthScale::Inverse {
            // A sensor's zero for "no reading" is then not finite, and is drawn as the farthest.
            nearness.iter_mut().for_each(|value| *value = -value.ln());
        }
        let pixels = heat_map((width, height), &nearness, range(&nearness), palette);
        Ok(self.image.redrawn(pixels))
    }

    fn sampled(&self, (width, height): (u32, u32)) -> Vec<f32> {
        let (columns, rows) = self.plane.size;
        let across = self.interpolation.resizing(columns, width as usize);
        let down = self.interpolation.resizing(rows, height as usize);
        let mut values = resample(&self.plane.values, (columns, 1), &across, &down);
        for value in &mut values {
            *value = value.clamp(self.range.0, self.range.1);
        }
        values
    }
}

/// Of the finite values.
fn range(values: &[f32]) -> (f32, f32) {
    let widen = |(low, high): (f32, f32), &value: &f32| (low.min(value), high.max(value));
    let finite = values.iter().filter(|value| value.is_finite());
    finite.fold((f32::MAX, f32::MIN), widen)
}

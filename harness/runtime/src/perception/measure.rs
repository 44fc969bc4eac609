//! Questions about crops, masks and depth maps that need no model, and are answered at once.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vlrig_models::{DepthMap, DepthScale, Image, Intrinsics, Mask, PixelBox};

use crate::host::Host;
use crate::protocol::HandleId;

/// A region's depth is read at no more than this many places along each side.
const MOST_SAMPLES_A_SIDE: u32 = 128;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measurement {
    /// Which perception tools can run.
    Tools,
    Crop {
        image: HandleId,
        bounds: PixelBox,
    },
    /// A depth map from known values, row by row.
    Depth {
        image: HandleId,
        values: Vec<f32>,
        size: (usize, usize),
        unit: DepthScale,
        intrinsics: Option<Intrinsics>,
    },
    /// From one image's pixels to another's.
    Mapping {
        from: HandleId,
        to: HandleId,
    },
    /// The areas of two masks and of their intersection, in the first one's pixels.
    Areas(HandleId, HandleId),
    Contains {
        mask: HandleId,
        point: [f64; 2],
    },
    DepthAt {
        map: HandleId,
        point: [f32; 2],
    },
    /// The spread of depth in a box of the map's image, or in the part of it that a mask covers.
    DepthIn {
        map: HandleId,
        bounds: PixelBox,
        mask: Option<HandleId>,
    },
}

const UNRELATED: &str = "these belong to different pictures, so their places cannot be compared";

impl Host<'_> {
    /// An error is the script's to catch.
    pub fn measure(&mut self, measurement: Measurement) -> Result<Value, String> {
        let handles = &self.handles;
        Ok(match measurement {
            Measurement::Tools => super::tools(self.engine),
            Measurement::Crop { image, bounds } => {
                let crop = handles.image(image)?.crop(bounds);
                return self
                    .handles
                    .add_image(crop.map_err(|error| error.to_string())?);
            }
            Measurement::Depth {
                image,
                values,
                size,
                unit,
                intrinsics,
            } => {
                let bytes = size_of_val(values.as_slice());
                let map =
                    DepthMap::from_values(handles.image(image)?, values, size, unit, intrinsics);
                self.handles.charge(bytes)?;
                return self.add_depth(map.map_err(|error| error.to_string())?);
            }
            Measurement::Mapping { from, to } => {
                json!(handles.image(from)?.mapping_to(handles.image(to)?))
            }
            Measurement::Areas(first, second) => {
                let (image, first) = handles.mask(first)?;
                let second = self.mask_on(second, image)?;
                json!([first.area(), second.area(), first.shared_area(&second)])
            }
            Measurement::Contains {
                mask,
                point: [x, y],
            } => {
                json!(x >= 0.0 && y >= 0.0 && handles.mask(mask)?.1.contains(x as u32, y as u32))
            }
            Measurement::DepthAt { map, point: [x, y] } => {
                let map = handles.depth(map)?;
                let (width, height) = map.image().size();
                if !((0.0..=width as f32).contains(&x) && (0.0..=height as f32).contains(&y)) {
                    return Err(format!(
                        "the point [{x}, {y}] lies outside the depth map's {width} x {height} pixels"
                    ));
                }
                json!(map.at(x, y))
            }
            Measurement::DepthIn { map, bounds, mask } => {
                let map = handles.depth(map)?;
                let bounds = bounds.inside(map.image().size());
                let mask = mask
                    .map(|mask| self.mask_on(mask, map.image()))
                    .transpose()?;
                spread(
                    map,
                    bounds.map_err(|error| error.to_string())?,
                    mask.as_deref(),
                )?
            }
        })
    }

    /// A mask in the pixels of `image`, which may be any view of its picture.
    pub(super) fn mask_on(&self, mask: HandleId, image: &Image) -> Result<Cow<'_, Mask>, String> {
        let (own, mask) = self.handles.mask(mask)?;
        if own.digest() == image.digest() {
            return Ok(Cow::Borrowed(mask));
        }
        let mapping = own.mapping_to(image).ok_or(UNRELATED)?;
        Ok(Cow::Owned(mask.mapped(mapping, image.size())))
    }
}

fn spread(map: &DepthMap, bounds: PixelBox, mask: Option<&Mask>) -> Result<Value, String> {
    let places = |from: f32, to: f32| {
        let count = ((to - from).ceil() as u32).clamp(1, MOST_SAMPLES_A_SIDE);
        (0..count).map(move |index| from + (to - from) * (index as f32 + 0.5) / count as f32)
    };
    let mut points: Vec<_> = places(bounds.y1, bounds.y2)
        .flat_map(|y| places(bounds.x1, bounds.x2).map(move |x| (x, y)))
        .filter(|&(x, y)| mask.is_none_or(|mask| mask.contains(x as u32, y as u32)))
        .collect();
    // A thin mask can pass between the samples.
    if points.is_empty() {
        let runs = mask.map_or(&[][..], Mask::runs).iter();
        points.extend(runs.map(|&[y, from, to]| ((from + to) as f32 / 2.0, y as f32 + 0.5)));
    }
    let mut depths = Vec::from_iter(points.into_iter().map(|(x, y)| map.at(x, y)));
    depths.sort_by(f32::total_cmp);
    let (min, max) = depths
        .first()
        .zip(depths.last())
        .ok_or("the mask is empty")?;
    let median = (depths[(depths.len() - 1) / 2] + depths[depths.len() / 2]) / 2.0;
    Ok(json!({ "min": min, "median": median, "max": max }))
}

//! Crops, and measurements of masks and depth maps. None of them needs a model.

use serde::{Deserialize, Serialize};
use vlrig_models::{DepthMap, DepthScale, Intrinsics, Mapping, Mask, PixelBox};

use super::Host;
use super::api::Api;
use super::handles::{DepthInfo, Handle, HandleId, MediaInfo};

/// A region's depth is read at no more than this many places along each side.
const MAX_SAMPLES_PER_SIDE: u32 = 128;

pub fn register(api: &mut Api) {
    api.fallible("crop", crop);
    api.fallible("mapping", mapping);
    api.fallible("mask_areas", mask_areas);
    api.fallible("mask_contains", mask_contains);
    api.fallible("depth_map", depth_map);
    api.fallible("depth_at", depth_at);
    api.fallible("depth_range", depth_range);
    #[cfg(test)]
    api.types.add::<DepthRange>();
}

#[derive(Deserialize)]
struct CropArgs {
    image: HandleId,
    bounds: PixelBox,
}

fn crop(host: &mut Host, args: CropArgs) -> Result<Handle<MediaInfo>, String> {
    let crop = host.handles.image(args.image)?.crop(args.bounds);
    let crop = crop.map_err(|error| error.to_string())?;
    let origin = host.handles.origin(args.image);
    host.handles.add_image(origin, crop)
}

/// From one image's pixels to another's, if they are views of the same picture.
fn mapping(host: &mut Host, [from, to]: [HandleId; 2]) -> Result<Option<Mapping>, String> {
    let (from, to) = (host.handles.image(from)?, host.handles.image(to)?);
    Ok(from.mapping_to(to))
}

/// The areas of two masks and of their intersection, in the first one's pixels.
fn mask_areas(host: &mut Host, [first, second]: [HandleId; 2]) -> Result<[u64; 3], String> {
    let (image, first) = host.handles.mask(first)?;
    let second = host.handles.mask_on(second, image)?;
    Ok([first.area(), second.area(), first.shared_area(&second)])
}

#[derive(Deserialize)]
struct ContainsArgs {
    mask: HandleId,
    point: [f64; 2],
}

fn mask_contains(host: &mut Host, args: ContainsArgs) -> Result<bool, String> {
    let ((_, mask), [x, y]) = (host.handles.mask(args.mask)?, args.point);
    Ok(x >= 0.0 && y >= 0.0 && mask.contains(x as u32, y as u32))
}

/// Known depths, row by row.
#[derive(Deserialize)]
struct DepthMapArgs {
    image: HandleId,
    values: Vec<f32>,
    size: (usize, usize),
    unit: DepthScale,
    intrinsics: Option<Intrinsics>,
}

fn depth_map(host: &mut Host, args: DepthMapArgs) -> Result<Handle<DepthInfo>, String> {
    let bytes = size_of_val(args.values.as_slice());
    let image = host.handles.image(args.image)?;
    let map = DepthMap::from_values(image, args.values, args.size, args.unit, args.intrinsics);
    host.handles.charge(bytes)?;
    let map = map.map_err(|error| error.to_string())?;
    let origin = host.handles.origin(args.image);
    host.handles.add_depth(origin, map)
}

#[derive(Deserialize)]
struct DepthAtArgs {
    map: HandleId,
    point: [f32; 2],
}

fn depth_at(host: &mut Host, args: DepthAtArgs) -> Result<f32, String> {
    let (map, [x, y]) = (host.handles.depth(args.map)?, args.point);
    let (width, height) = map.image().size();
    if !((0.0..=width as f32).contains(&x) && (0.0..=height as f32).contains(&y)) {
        return Err(format!(
            "the point [{x}, {y}] lies outside the depth map's {width} x {height} pixels"
        ));
    }
    Ok(map.at(x, y))
}

/// A box of the map's image, or the part of it that a mask covers.
#[derive(Deserialize)]
struct DepthRangeArgs {
    map: HandleId,
    bounds: PixelBox,
    mask: Option<HandleId>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct DepthRange {
    min: f32,
    median: f32,
    max: f32,
}

fn depth_range(host: &mut Host, args: DepthRangeArgs) -> Result<DepthRange, String> {
    let map = host.handles.depth(args.map)?;
    let mask = args.mask.map(|id| host.handles.mask_on(id, map.image()));
    let mask = mask.transpose()?;
    let bounds = args.bounds.inside(map.image().size());
    let bounds = bounds.map_err(|error| error.to_string())?;
    sample_depths(map, bounds, mask.as_deref())
}

fn sample_depths(
    map: &DepthMap,
    bounds: PixelBox,
    mask: Option<&Mask>,
) -> Result<DepthRange, String> {
    let places = |from: f32, to: f32| {
        let count = ((to - from).ceil() as u32).clamp(1, MAX_SAMPLES_PER_SIDE);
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
    let (&min, &max) = depths
        .first()
        .zip(depths.last())
        .ok_or("the mask is empty")?;
    let median = (depths[(depths.len() - 1) / 2] + depths[depths.len() / 2]) / 2.0;
    Ok(DepthRange { min, median, max })
}

//! Depth and camera poses, behind the disk cache.
//!
//! The two models help each other. A metric depth model that knows no camera takes its focal
//! length from the camera model, and poses without a scale take theirs from a metric depth model.

mod model;

use std::sync::Arc;

use self::model::DepthModel;
use super::context::Context;
use crate::arch::depth::{Camera, DepthUnit, Estimate, scale_to_metres};
use crate::cache::CacheKind;
use crate::registry;
use crate::types::{
    CameraView, DepthMap, DepthScale, Digest, Error, Image, Motion, Plane, Pose, Result, Role,
    Trajectory,
};

/// The most views that one trajectory has.
pub const MAX_VIEWS: usize = 32;

pub struct DepthEstimator<'a> {
    context: &'a Context,
}

impl<'a> DepthEstimator<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context }
    }

    pub fn depth(&self, image: &Image) -> Result<DepthMap> {
        let model = DepthModel::open(self.context, Role::DepthModel)?;
        let wants_camera = model.family().unit().has_scale() && !model.family().gives_cameras();
        let helper = (wants_camera && self.context.why_unavailable(Role::CameraModel).is_none())
            .then(|| self.camera_model())
            .transpose()?;
        let images = std::slice::from_ref(image);
        let mut maps = self.maps("depth", &model, helper.as_deref(), images, || {
            let mut view = model.estimate(self.context, image)?;
            if let Some(helper) = &helper {
                view.calibrate(helper.estimate(self.context, image)?.camera);
            }
            Ok(vec![view])
        })?;
        Ok(maps.swap_remove(0).0)
    }

    pub fn camera(&self, images: &[Image]) -> Result<Trajectory> {
        if !(2..=MAX_VIEWS).contains(&images.len()) {
            return Err(Error::Request(format!(
                "camera motion takes from 2 to {MAX_VIEWS} views of one scene, not {}",
                images.len()
            )));
        }
        let model = self.camera_model()?;
        let can_scale = !model.family().unit().has_scale()
            && self.context.why_unavailable(Role::DepthModel).is_none()
            && !registry::lacks_scale(&self.context.locate(Role::DepthModel)?);
        let helper = can_scale
            .then(|| DepthModel::open(self.context, Role::DepthModel))
            .transpose()?;
        let maps = self.maps("camera", &model, helper.as_deref(), images, || {
            let mut views = model.estimate_jointly(self.context, images)?;
            if let Some(helper) = &helper {
                let metric = images
                    .iter()
                    .map(|image| helper.estimate(self.context, image));
                scale_to_metres(&mut views, metric.collect::<Result<_>>()?);
            }
            Ok(views)
        })?;
        let mut first = None;
        let view = |(depth, pose): (DepthMap, Option<Pose>)| {
            let (intrinsics, pose) = depth
                .intrinsics()
                .zip(pose)
                .expect("the model gives cameras");
            CameraView {
                intrinsics,
                pose,
                motion: Motion::between(first.get_or_insert(pose), &pose),
                depth,
            }
        };
        let views: Vec<_> = maps.into_iter().map(view).collect();
        Ok(Trajectory {
            metric: views[0].depth.scale() == DepthScale::Metres,
            cached: views[0].depth.cached(),
            views,
        })
    }

    fn camera_model(&self) -> Result<Arc<DepthModel>> {
        let model = DepthModel::open(self.context, Role::CameraModel)?;
        if !model.family().gives_cameras() {
            return Err(model.checkpoint.error(
                "it estimates no poses; give --camera-model one that does, such as depth-anything/DA3-SMALL",
            ));
        }
        Ok(model)
    }

    /// Each image's map and pose, from the disk or else from `estimate`.
    fn maps(
        &self,
        task: &str,
        model: &DepthModel,
        helper: Option<&DepthModel>,
        images: &[Image],
        estimate: impl FnOnce() -> Result<Vec<Estimate>>,
    ) -> Result<Vec<(DepthMap, Option<Pose>)>> {
        let (disk, side) = (
            &self.context.disk,
            self.context.settings.protocol.depth_side,
        );
        let helper = helper.map(|helper| helper.identity);
        let start = model
            .identity
            .and(format!("{task} at {side:?} with {helper:?}"));
        let all = images
            .iter()
            .fold(start, |key, image| key.and(image.digest().0));
        // An entry a view, since all of them together could outgrow a shard of the cache.
        let keys: Vec<Digest> = (0..images.len())
            .map(|view| all.and(view.to_le_bytes()))
            .collect();
        let cache_get = |&key| from_bytes(&disk.get_bytes(CacheKind::Perception, key)?);
        let known: Option<Vec<_>> = keys.iter().map(cache_get).collect();
        let cached = known.is_some();
        let views = known.map_or_else(estimate, Ok)?;
        if !cached && disk.is_on() {
            for (&key, view) in keys.iter().zip(&views) {
                disk.put_bytes(CacheKind::Perception, key, &to_bytes(view));
            }
        }
        let map = |(image, view): (&Image, Estimate)| {
            let scale = match view.unit {
                DepthUnit::Inverse => DepthScale::Inverse,
                DepthUnit::Relative | DepthUnit::Canonical => DepthScale::Relative,
                DepthUnit::Metres => DepthScale::Metres,
            };
            let (width, height) = image.size();
            let mut map = DepthMap::new(image, view.depth, model.family().interpolation(), scale);
            map.intrinsics = view
                .camera
                .map(|camera| camera.lens.scaled(width.into(), height.into()));
            map.cached = cached;
            (map, view.camera.map(|camera| camera.pose))
        };
        Ok(images.iter().zip(views).map(map).collect())
    }
}

/// The size, the unit and the camera's 16 numbers, as bits so that they come back exactly.
type Header = ((usize, usize), DepthUnit, Option<[u64; 16]>);

/// A line of JSON, then the depths as little-endian f32.
fn to_bytes(view: &Estimate) -> Vec<u8> {
    let camera = view.camera.map(|camera| camera.numbers().map(f64::to_bits));
    let header: Header = (view.depth.size, view.unit, camera);
    let mut bytes = format!("{}\n", serde_json::json!(header)).into_bytes();
    bytes.extend(
        view.depth
            .values
            .iter()
            .flat_map(|depth| depth.to_le_bytes()),
    );
    bytes
}

fn from_bytes(bytes: &[u8]) -> Option<Estimate> {
    let (header, depths) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')? + 1);
    let (size, unit, camera): Header = serde_json::from_slice(header).ok()?;
    let depths = depths.as_chunks().0.iter().copied();
    (depths.len() == size.0 * size.1).then(|| Estimate {
        depth: Plane {
            size,
            values: depths.map(f32::from_le_bytes).collect(),
        },
        unit,
        confidence: None,
        sky: None,
        camera: camera.map(|bits| Camera::from_numbers(bits.map(f64::from_bits))),
    })
}

//! Depth and camera poses, behind the disk cache.
//!
//! The two models help each other. A metric depth model that knows no camera takes its focal
//! length from the camera model, and poses without a scale take theirs from a metric depth model.

use std::sync::Arc;

use super::{Engine, ModelHandle, Opened, Slot};
use crate::arch::depth_anything::{self, Camera, DepthAnything, Estimate, Unit, scale_to_metres};
use crate::cache::Kind;
use crate::registry;
use crate::types::{
    CameraView, DepthMap, DepthScale, Digest, Error, Image, Motion, Plane, Pose, Result, Role,
    Trajectory,
};

type Model = Arc<Opened<ModelHandle<DepthAnything>>>;

impl Engine {
    /// The most views that [`Engine::camera`] takes.
    pub const MOST_VIEWS: usize = 32;

    /// How far away each point of `image` is, by the depth model.
    pub fn depth(&self, image: &Image) -> Result<DepthMap> {
        let model = self.depth_model()?;
        let wants_camera = model.model.unit().has_scale() && !model.model.gives_cameras();
        let helper = (wants_camera && self.why_unavailable(Role::CameraModel).is_none())
            .then(|| self.camera_model())
            .transpose()?;
        let images = std::slice::from_ref(image);
        let mut maps = self.maps("depth", &model, helper.as_ref(), images, || {
            let mut view = self.estimate_alone(&model, image)?;
            if let Some(helper) = &helper {
                view.calibrate(self.estimate_alone(helper, image)?.camera);
            }
            Ok(vec![view])
        })?;
        Ok(maps.swap_remove(0).0)
    }

    /// Where each of several pictures of one scene was taken from, by the camera model.
    pub fn camera(&self, images: &[Image]) -> Result<Trajectory> {
        if !(2..=Self::MOST_VIEWS).contains(&images.len()) {
            return Err(Error::Request(format!(
                "camera motion takes from 2 to {} views of one scene, not {}",
                Self::MOST_VIEWS,
                images.len()
            )));
        }
        let (shared, model) = (&self.shared, self.camera_model()?);
        let can_scale = !model.model.unit().has_scale()
            && self.why_unavailable(Role::DepthModel).is_none()
            && !depth_anything::lacks_scale(&shared.locate(Role::DepthModel)?);
        let helper = can_scale.then(|| self.depth_model()).transpose()?;
        let maps = self.maps("camera", &model, helper.as_ref(), images, || {
            let mut views = (model.model).estimate_jointly(images, shared.settings.depth_side)?;
            if let Some(helper) = &helper {
                let metric = images
                    .iter()
                    .map(|image| self.estimate_alone(helper, image));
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

    fn open_geometry(
        &self,
        slot: &Slot<Opened<ModelHandle<DepthAnything>>>,
        role: Role,
    ) -> Result<Model> {
        (self.shared).network(
            slot,
            role,
            |stage| &mut stage.perceive,
            registry::open_geometry_model,
        )
    }

    fn depth_model(&self) -> Result<Model> {
        let model = self.open_geometry(&self.shared.depth_model, Role::DepthModel)?;
        self.shared.note_use(Role::DepthModel);
        Ok(model)
    }

    fn camera_model(&self) -> Result<Model> {
        // A model that has both roles is loaded once.
        let slot = match self.model_for(Role::CameraModel) == self.model_for(Role::DepthModel) {
            true => &self.shared.depth_model,
            false => &self.shared.camera_model,
        };
        let model = self.open_geometry(slot, Role::CameraModel)?;
        self.shared.note_use(Role::CameraModel);
        if !model.model.gives_cameras() {
            return Err(model.checkpoint.error(
                "it estimates no poses; give --camera-model one that does, such as depth-anything/DA3-SMALL",
            ));
        }
        Ok(model)
    }

    fn estimate_alone(&self, model: &Model, image: &Image) -> Result<Estimate> {
        model.model.estimate(image, self.shared.settings.depth_side)
    }

    /// Each image's map and pose, from the disk or else from `estimate`.
    fn maps(
        &self,
        task: &str,
        model: &Model,
        helper: Option<&Model>,
        images: &[Image],
        estimate: impl FnOnce() -> Result<Vec<Estimate>>,
    ) -> Result<Vec<(DepthMap, Option<Pose>)>> {
        let (disk, side) = (&self.shared.disk, self.shared.settings.depth_side);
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
        let recall = |&key| from_bytes(&disk.get(Kind::Perception, key)?);
        let known: Option<Vec<_>> = keys.iter().map(recall).collect();
        let cached = known.is_some();
        let views = known.map_or_else(estimate, Ok)?;
        if !cached && disk.is_on() {
            for (&key, view) in keys.iter().zip(&views) {
                disk.put(Kind::Perception, key, &to_bytes(view));
            }
        }
        let map = |(image, view): (&Image, Estimate)| {
            let scale = match view.unit {
                Unit::Inverse => DepthScale::Inverse,
                Unit::Relative | Unit::Canonical => DepthScale::Relative,
                Unit::Metres => DepthScale::Metres,
            };
            let (width, height) = image.size();
            let mut map = DepthMap::new(image, view.depth, model.model.interpolation(), scale);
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
type Header = ((usize, usize), Unit, Option<[u64; 16]>);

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

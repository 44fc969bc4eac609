//! The perception models, and pictures of what they found.
//!
//! Masks and depth maps stay in the host. The script gets handles, which `geometry` measures.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use vlrig_models::{
    DepthScale, GroundOptions, Intrinsics, Mask, Motion, Objects, Palette, PixelBox, Pose, Role,
    SegmentPrompt, Trajectory,
};

use super::Host;
use super::api::{Api, Pending};
use super::error::HostError;
use super::handles::{DepthInfo, Handle, HandleId, Handles, MediaInfo, Origin, Resource};
use crate::model::Model;
use crate::trace::{Event, PerceptionCall};

const MAX_MARKS: usize = 10_000;

pub fn register(api: &mut Api) {
    api.immediate("perception_tools", perception_tools);
    api.awaited("ground", ground);
    api.awaited("segment", segment);
    api.awaited("ocr", ocr);
    api.awaited("depth", depth);
    api.awaited("camera", camera);
    api.awaited("overlay", overlay);
    api.awaited("depth_picture", depth_picture);
    api.awaited("plot", plot);
    #[cfg(test)]
    api.types.add::<PerceptionTools>().add::<OcrResult>();
}

fn record(host: &mut Host, call: &str, found: String, cached: bool, seconds: f64) {
    host.recorder.push(Event::Perception(PerceptionCall {
        phase: host.phase,
        call: call.into(),
        found,
        cached,
        seconds,
    }));
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct PerceptionTools {
    ground: Availability,
    segment: Availability,
    ocr: Availability,
    depth: Availability,
    camera: Availability,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
struct Availability {
    available: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

fn perception_tools(host: &mut Host, _: ()) -> Result<PerceptionTools, String> {
    let engine = host.engine;
    let unless = |reason: Option<String>| Availability {
        available: reason.is_none(),
        reason,
    };
    let of = |role| unless(engine.why_unavailable(role));
    let ocr = match engine.model_for(Role::OcrModel) {
        Some(_) => of(Role::OcrModel),
        None if Model::is_hosted(engine.settings().model()) => {
            unless(Some("ocr_model is none, and the model is hosted".into()))
        }
        None => unless(None),
    };
    Ok(PerceptionTools {
        ground: of(Role::Grounder),
        segment: of(Role::Segmenter),
        ocr,
        depth: of(Role::DepthModel),
        camera: of(Role::CameraModel),
    })
}

#[derive(Deserialize)]
struct GroundArgs {
    image: HandleId,
    queries: Vec<String>,
    options: GroundOptions,
}

#[derive(Serialize)]
struct Detections {
    objects: Vec<Detection>,
    presence: Option<f32>,
    tiles: u32,
    truncated: bool,
}

#[derive(Serialize)]
struct Detection {
    #[serde(rename = "box")]
    bounds: PixelBox,
    score: f32,
    mask: Option<Handle<MaskInfo>>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "mask")]
struct MaskInfo {
    area: u64,
    #[serde(rename = "box")]
    bounds: Option<PixelBox>,
    centre: Option<[f64; 2]>,
}

fn ground(host: &mut Host, args: GroundArgs) -> Result<Pending<Vec<Detections>>, HostError> {
    let image = host.handles.image(args.image)?.clone();
    let queries = args.queries.clone();
    Ok(Pending::blocking(
        move |engine| engine.ground(&image, &args.queries, &args.options),
        move |host, all, seconds| {
            let count = |(query, found): (&String, &Objects)| {
                format!("{} of {query:?}", found.objects.len())
            };
            let counts = Vec::from_iter(queries.iter().zip(&all).map(count));
            let cached = all.iter().all(|found| found.cached);
            record(host, "ground", counts.join(", "), cached, seconds);
            let add = |found| Ok(add_objects(&mut host.handles, found)?);
            all.into_iter().map(add).collect()
        },
    ))
}

#[derive(Deserialize)]
struct SegmentArgs {
    image: HandleId,
    cues: Vec<SegmentPrompt>,
}

fn segment(host: &mut Host, args: SegmentArgs) -> Result<Pending<Detections>, HostError> {
    let image = host.handles.image(args.image)?.clone();
    let masks = format!("{} masks", args.cues.len());
    Ok(Pending::blocking(
        move |engine| engine.segment(&image, &args.cues),
        |host, found, seconds| {
            record(host, "segment", masks, found.cached, seconds);
            Ok(add_objects(&mut host.handles, found)?)
        },
    ))
}

fn add_objects(handles: &mut Handles, found: Objects) -> Result<Detections, String> {
    let mut objects = Vec::new();
    for object in found.objects {
        let add = |mask: Mask| {
            handles.charge(size_of_val(mask.runs()))?;
            let info = MaskInfo {
                area: mask.area(),
                bounds: mask.bounds(),
                centre: mask.centroid(),
            };
            handles.add(Resource::Mask(Arc::new((found.image.clone(), mask))), info)
        };
        objects.push(Detection {
            bounds: object.bounds,
            score: object.score,
            mask: object.mask.map(add).transpose()?,
        });
    }
    Ok(Detections {
        objects,
        presence: found.presence,
        tiles: found.tiles,
        truncated: found.truncated,
    })
}

#[derive(Deserialize)]
struct OcrArgs {
    image: HandleId,
    max_tokens: usize,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct OcrResult {
    text: String,
    truncated: bool,
}

fn ocr(host: &mut Host, args: OcrArgs) -> Result<Pending<OcrResult>, HostError> {
    let image = host.handles.image(args.image)?;
    let max_tokens = args.max_tokens.min(host.protocol.max_tokens);
    // Queued now, so that the batch is not bounded by the threads that wait.
    let ticket = host.engine.start_ocr(image, max_tokens)?;
    Ok(Pending::blocking(
        |_| ticket.wait(),
        |host, read, seconds| {
            let length = format!("{} characters", read.text.chars().count());
            record(host, "ocr", length, read.cached, seconds);
            Ok(OcrResult {
                text: read.text,
                truncated: read.truncated,
            })
        },
    ))
}

fn depth(host: &mut Host, image: HandleId) -> Result<Pending<Handle<DepthInfo>>, HostError> {
    let origin = host.handles.origin(image);
    let image = host.handles.image(image)?.clone();
    Ok(Pending::blocking(
        move |engine| engine.depth(&image),
        |host, map, seconds| {
            let scale = json!(map.scale()).as_str().unwrap_or_default().to_owned();
            record(host, "depth", scale, map.cached(), seconds);
            Ok(host.handles.add_depth(origin, map)?)
        },
    ))
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "trajectory")]
struct TrajectoryInfo {
    unit: DepthScale,
    words: String,
    views: Vec<View>,
}

#[derive(Serialize)]
struct View {
    intrinsics: Intrinsics,
    pose: Pose,
    motion: Motion,
    depth: Handle<DepthInfo>,
}

fn camera(
    host: &mut Host,
    ids: Vec<HandleId>,
) -> Result<Pending<Handle<TrajectoryInfo>>, HostError> {
    let images = host.handles.images(&ids)?;
    Ok(Pending::blocking(
        move |engine| engine.camera(&images),
        move |host, path, seconds| {
            let count = format!("{} views", path.views.len());
            record(host, "camera", count, path.cached, seconds);
            Ok(add_trajectory(&mut host.handles, path, &ids)?)
        },
    ))
}

fn add_trajectory(
    handles: &mut Handles,
    path: Trajectory,
    images: &[HandleId],
) -> Result<Handle<TrajectoryInfo>, String> {
    let mut views = Vec::new();
    for (view, &image) in path.views.iter().zip(images) {
        views.push(View {
            intrinsics: view.intrinsics,
            pose: view.pose,
            motion: view.motion,
            depth: handles.add_depth(handles.origin(image), view.depth.clone())?,
        });
    }
    let unit = match path.metric {
        true => DepthScale::Metres,
        false => DepthScale::Relative,
    };
    let words = path.words();
    let info = TrajectoryInfo { unit, words, views };
    handles.add(Resource::Trajectory(Arc::new(path)), info)
}

#[derive(Deserialize)]
struct OverlayArgs {
    image: HandleId,
    /// Boxes in the image's pixels, each perhaps with a mask on any view of its picture.
    marks: Vec<(PixelBox, Option<HandleId>)>,
}

fn overlay(host: &mut Host, args: OverlayArgs) -> Result<Pending<Handle<MediaInfo>>, HostError> {
    if args.marks.len() > MAX_MARKS {
        return Err(format!("overlay: there are more than {MAX_MARKS} objects").into());
    }
    let image = host.handles.image(args.image)?;
    let mut marks = Vec::new();
    for (bounds, mask) in args.marks {
        let mask = mask.map(|mask| host.handles.mask_on(mask, image));
        marks.push((bounds, mask.transpose()?));
    }
    let marks = marks
        .iter()
        .map(|(bounds, mask)| (*bounds, mask.as_deref()));
    let picture = image.overlay(&Vec::from_iter(marks))?;
    let origin = host.handles.origin(args.image);
    Ok(Pending::ready(host.handles.add_pixels(origin, picture)?))
}

#[derive(Deserialize)]
struct DepthPictureArgs {
    map: HandleId,
    grey: bool,
}

fn depth_picture(
    host: &mut Host,
    args: DepthPictureArgs,
) -> Result<Pending<Handle<MediaInfo>>, HostError> {
    let palette = match args.grey {
        true => Palette::Grey,
        false => Palette::Inferno,
    };
    let picture = host.handles.depth(args.map)?.picture(palette)?;
    let origin = host.handles.origin(args.map);
    Ok(Pending::ready(host.handles.add_pixels(origin, picture)?))
}

fn plot(host: &mut Host, path: HandleId) -> Result<Pending<Handle<MediaInfo>>, HostError> {
    let plot = host.handles.trajectory(path)?.plot();
    Ok(Pending::ready(
        host.handles.add_pixels(Origin::Elsewhere, plot)?,
    ))
}

//! `depth` and `camera`: maps, poses and their pictures.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use vlrig_models::{DepthScale, Engine, Image, Palette};

use super::{Findings, Folder};

pub fn depth(engine: &Engine, image: &Image, folder: &mut Folder) -> Result<Findings> {
    let (map, (width, height)) = (engine.depth(image)?, image.size());
    let (values, median) = (map.values(), map.median());
    let widen = |(min, max): (f32, f32), &value: &f32| (value.min(min), value.max(max));
    let (min, max) = values.iter().fold((f32::MAX, f32::MIN), widen);
    let meaning = match map.scale() {
        DepthScale::Metres => "Depth in metres",
        DepthScale::Relative => "Relative depth (larger is farther; not metres)",
        _ => "Relative inverse depth (larger is nearer; not metres)",
    };
    let object = json!({
        "width": width,
        "height": height,
        "metric": map.scale() == DepthScale::Metres,
        "units": map.scale(),
        "min": min,
        "median": median,
        "max": max,
        "intrinsics": map.intrinsics(),
        "cached": map.cached(),
        "picture": folder.picture("depth.png", || map.picture(Palette::Inferno))?,
        "values": folder.array("depth.npy", (width, height), || values)?,
    });
    let lines = vec![format!(
        "{meaning}: {min:.2} to {max:.2}, median {median:.2}"
    )];
    Ok(Findings { object, lines })
}

pub fn camera(
    engine: &Engine,
    images: &[Image],
    paths: &[PathBuf],
    folder: &mut Folder,
) -> Result<Findings> {
    let trajectory = engine.camera(images)?;
    let mut views = Vec::new();
    for (number, (view, path)) in (1..).zip(trajectory.views.iter().zip(paths)) {
        let (width, height) = view.depth.image().size();
        let name = format!("depth-{number}.npy");
        views.push(json!({
            "image": {"path": path.to_string_lossy(), "width": width, "height": height},
            "intrinsics": view.intrinsics,
            "pose": view.pose,
            "centre": view.pose.centre(),
            "motion": view.motion,
            "depth": folder.array(&name, (width, height), || view.depth.values())?,
        }));
    }
    let object = json!({
        "metric": trajectory.metric,
        "units": if trajectory.metric { "metres" } else { "relative" },
        "frame": "world to camera; x right, y down, z forward",
        "views": views,
        "words": trajectory.words(),
        "cached": trajectory.cached,
        "plot": folder.picture("plot.png", || Ok(trajectory.plot()))?,
    });
    Ok(Findings {
        object,
        lines: vec![trajectory.words()],
    })
}

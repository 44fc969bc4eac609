//! Frames, other sizes and contact sheets. Nothing is decoded until a model needs the pixels.

use serde::Deserialize;
use vlrig_models::Image;

use super::Host;
use super::api::Api;
use super::handles::{Handle, HandleId, MediaInfo};

pub fn register(api: &mut Api) {
    api.immediate("frames", frames);
    api.immediate("frames_at", frames_at);
    api.immediate("resize", resize);
    api.immediate("grid", grid);
}

#[derive(Deserialize)]
struct FramesArgs {
    video: HandleId,
    indices: Vec<usize>,
}

fn frames(host: &mut Host, args: FramesArgs) -> Result<Vec<Handle<MediaInfo>>, String> {
    let source = host.handles.video(args.video)?.0.clone();
    let origin = host.handles.origin(args.video);
    let add = |index| {
        let frame = source.image(index);
        let frame = frame.ok_or_else(|| format!("there is no frame {index}"))?;
        let frame = frame.shrunk_to(host.protocol.frame_side);
        host.handles.add_image(origin.clone(), frame)
    };
    args.indices.into_iter().map(add).collect()
}

#[derive(Deserialize)]
struct FramesAtArgs {
    video: HandleId,
    times: Vec<f64>,
}

fn frames_at(host: &mut Host, args: FramesAtArgs) -> Result<Vec<Handle<MediaInfo>>, String> {
    let FramesAtArgs { video, times } = args;
    let (_, timeline) = host.handles.video(video)?;
    let indices = times.iter().map(|&time| timeline.index_at(time)).collect();
    frames(host, FramesArgs { video, indices })
}

#[derive(Deserialize)]
struct ResizeArgs {
    image: HandleId,
    long_side: u32,
}

fn resize(host: &mut Host, args: ResizeArgs) -> Result<Handle<MediaInfo>, String> {
    let image = host.handles.image(args.image)?;
    let resized = image.shrunk_to(args.long_side.max(1));
    let origin = host.handles.origin(args.image);
    host.handles.add_image(origin, resized)
}

/// The arguments of [`Image::sheet`].
#[derive(Deserialize)]
struct GridArgs {
    images: Vec<HandleId>,
    columns: usize,
    cell: u32,
    labels: Vec<String>,
}

fn grid(host: &mut Host, args: GridArgs) -> Result<Handle<MediaInfo>, String> {
    let images = host.handles.images(&args.images)?;
    let sheet = Image::sheet(&images, args.columns, args.cell, args.labels);
    let sheet = sheet.map_err(|error| error.to_string())?;
    host.handles.add_sheet(sheet, &args.images)
}

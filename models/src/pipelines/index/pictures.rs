//! The picture channel. One pass decodes a video on all cores, and the frames that it keeps go straight
//! to the embedder, which works on one batch while the next is decoded.

use std::collections::VecDeque;

use image::imageops::crop_imm;
use serde::{Deserialize, Serialize};
use vlrig_media::{Media, RgbImage, Video};

use super::background::Background;
use super::keyframes::{Keyframe, SAMPLE_SECONDS, Selector, Signature};
use super::table::{Table, TableBuilder};
use crate::cache::CacheKind;
use crate::nn::patches::Staged;
use crate::pipelines::bookmark::Bookmark;
use crate::pipelines::context::Context;
use crate::pipelines::embed::Embedder;
use crate::types::{Channel, Digest, Entry, Error, Event, Image, Result, Source, Unit, read_ahead};

/// Samples are shrunk to this, which is more than embedders read and is a GPU's `frame_side`.
const MAX_SIDE: u32 = 640;
/// A bookmark may be saved after each minute of video.
const BOOKMARK_SAMPLES: usize = 120;

/// All that a pass needs to go on after an interruption.
#[derive(Default, Serialize, Deserialize)]
struct Pass {
    next_sample: usize,
    selector: Selector,
    table: TableBuilder,
}

/// The table of a video or a picture. `computed` gets the number of frames that were embedded now.
pub fn of_source(
    context: &Context,
    source: &Source,
    key: Digest,
    computed: &mut usize,
) -> Result<Table> {
    let table;
    (table, *computed) = match source.media() {
        Media::Video(video) => of_video(context, source, video, key)?,
        _ => {
            let (mut tables, computed) = of_images(context, source.image(0).as_slice())?;
            (tables.remove(0), computed)
        }
    };
    Ok(table)
}

/// A table of one entry for each image, and how many were embedded now.
pub fn of_images(context: &Context, images: &[Image]) -> Result<(Vec<Table>, usize)> {
    let embedder = Embedder::open(context)?;
    let (background, embeddings) = (background(&embedder)?, embedder.embed_images(images)?);
    let table = |vector: &Vec<f32>| {
        let mut table = TableBuilder::default();
        table.entries.push(entry(0.0, 0.0, 0.0, true));
        table.push_vector(0, vector, &background);
        table.finish()
    };
    let tables = embeddings.vectors()?.iter().map(table).collect();
    Ok((tables, embeddings.computed()))
}

fn of_video(
    context: &Context,
    source: &Source,
    video: &Video,
    key: Digest,
) -> Result<(Table, usize)> {
    let embedder = Embedder::open(context)?;
    let background = background(&embedder)?;
    let mut bookmark = Bookmark::new(&context.disk, CacheKind::Index, key);
    let mut pass: Pass = bookmark.read().unwrap_or_default();
    let resumed = pass.table.entries.len();
    let samples = ((video.duration() / SAMPLE_SECONDS).ceil() as usize).max(1);
    let progress = |sample: usize| {
        (context.settings.observer)(Event::Progress {
            task: "Indexing pictures",
            done: (sample as f64 * SAMPLE_SECONDS) as u64,
            total: (samples as f64 * SAMPLE_SECONDS) as u64,
            unit: Unit::Seconds,
        });
    };

    let image = |sample: usize| source.image(video.index_at(sample as f64 * SAMPLE_SECONDS));
    let images = (pass.next_sample..samples).filter_map(image);
    let images = Vec::from_iter(images.map(|image| image.shrunk_to(MAX_SIDE)));
    let frame_side = context.settings.protocol.frame_side;
    let is_as_shown =
        image(0).is_some_and(|it| it.shrunk_to(frame_side).size() == it.shrunk_to(MAX_SIDE).size());
    // `owners` has the entry of each input that is in `batch` or `running`.
    let (mut batch, mut running, mut owners) =
        (Staged::default(), VecDeque::new(), VecDeque::new());
    let mut take = |image: &Image, (pixels, signature): (RgbImage, Signature)| -> Result<()> {
        if context.cancellation.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let sample = pass.next_sample;
        progress(sample);
        let (time, is_last) = (sample as f64 * SAMPLE_SECONDS, sample + 1 == samples);
        if let Some(Keyframe { onset, part }) = pass.selector.push(time, signature, is_last) {
            if is_as_shown {
                image.keep(&pixels);
            }
            let entries = &mut pass.table.entries;
            if let Some(before) = entries.last_mut() {
                before.end = onset.start;
            }
            let part = part.map(|part| cropped(&pixels, part));
            for pixels in part.into_iter().chain([pixels]) {
                embedder.stage(&mut batch, pixels)?;
                owners.push_back(entries.len());
            }
            let shown = video.time_of(image.index()).max(onset.start);
            entries.push(entry(onset.start, video.duration(), shown, onset.cut));
        }
        // A bookmark must hold the vectors of each frame that it has passed.
        let catches_up = is_last || (sample + 1).is_multiple_of(BOOKMARK_SAMPLES);
        if batch.inputs() >= if catches_up { 1 } else { embedder.batch_size() } {
            running.push_back(embedder.submit(std::mem::take(&mut batch)));
        }
        for pending in running.drain(..running.len().saturating_sub(usize::from(!catches_up))) {
            let vectors = pending.wait(&context.cancellation)?;
            for (entry, vector) in owners.drain(..vectors.len()).zip(vectors) {
                pass.table.push_vector(entry, &vector, &background);
            }
        }
        pass.next_sample = sample + 1;
        if catches_up && !is_last {
            bookmark.save_if_due(|| &pass);
        }
        Ok(())
    };
    read_ahead(
        &images,
        |image| image,
        |image, reader| {
            let pixels = context.time(
                |stage| &mut stage.prepare_images,
                || reader.read_once(image),
            )?;
            let signature = Signature::of(&pixels);
            Ok::<_, Error>((pixels, signature))
        },
        |read| (images.iter().zip(read)).try_for_each(|(image, read)| take(image, read?)),
    )?;
    progress(samples);
    bookmark.remove();
    let computed = pass.table.entries.len() - resumed;
    Ok((pass.table.finish(), computed))
}

fn cropped(pixels: &RgbImage, [left, top, right, bottom]: [f32; 4]) -> RgbImage {
    let (width, height) = (pixels.width() as f32, pixels.height() as f32);
    let (x, y) = ((left * width) as u32, (top * height) as u32);
    let (x2, y2) = (
        (right * width).ceil() as u32,
        (bottom * height).ceil() as u32,
    );
    crop_imm(pixels, x, y, x2 - x, y2 - y).to_image()
}

fn background(embedder: &Embedder) -> Result<Background> {
    embedder
        .embed_texts(&Background::queries())?
        .vectors()
        .map(Background)
}

fn entry(start: f64, end: f64, time: f64, cut: bool) -> Entry {
    Entry {
        source: Channel::Picture,
        track: 0,
        start,
        end,
        time,
        cut,
        text: String::new(),
    }
}

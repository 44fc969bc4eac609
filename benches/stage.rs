//! Times one stage once, for the scripts that let it take turns with a peer. It prints JSON.
//!
//! ```sh
//! stage frames VIDEO SIDE INDEX...   # opens the video, and decodes those frames at that long side
//! stage embed|vision VIDEO COUNT     # the default model's seconds for each frame, once it is warm
//! ```

#[allow(dead_code)]
#[path = "../src/config/allocator.rs"]
mod allocator;

use std::env;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use vlrig_models::{Engine, Image, Part, Precision, Request, Settings};

fn frames(engine: &Engine, video: &Path, side: usize, indices: &[usize]) -> Result<Value> {
    // The peers need no hash of the file, and it is kept from one run to the next.
    engine.open(video)?;
    let started = Instant::now();
    let video = engine.open(video)?;
    let image = |&index| Some(video.image(index)?.shrunk_to(side as u32));
    let images: Option<Vec<_>> = indices.iter().map(image).collect();
    let frames = Image::read_all(&images.context("an index is past the end")?, |frames| {
        frames.collect::<Result<Vec<_>, _>>()
    })?;
    let seconds = started.elapsed().as_secs_f64();
    let mean =
        |bytes: &[u8]| bytes.iter().map(|&it| f64::from(it)).sum::<f64>() / bytes.len() as f64;
    Ok(json!({"seconds": seconds, "means": Vec::from_iter(frames.iter().map(|it| mean(it)))}))
}

fn model(engine: &Engine, video: &Path, count: usize, embeds: bool) -> Result<Value> {
    let video = engine.open(video)?;
    let images: Option<Vec<_>> = (0..=count).map(|index| video.image(index)).collect();
    let images = images.context("the video is too short")?;
    // As the peers' times, these leave decoding out.
    Image::read_all(&images, |frames| frames.for_each(drop));
    let total = |images: &[Image]| -> Result<f64> {
        if embeds {
            engine.embed_images(images)?;
            return Ok(engine.timings().embed);
        }
        engine.generate(&Request::new(
            images.iter().cloned().map(Part::Image).collect(),
            1,
        ))?;
        Ok(engine.timings().vision)
    };
    let warm = total(&images[..1])?;
    Ok(
        json!({"seconds": (total(&images[1..])? - warm) / count as f64, "precision": engine.precision()}),
    )
}

fn main() -> Result<()> {
    allocator::keep_freed_memory();
    let arguments = Vec::from_iter(env::args().skip(1));
    let [stage, video, numbers @ ..] = &arguments[..] else {
        bail!("give a stage, a video and numbers, as benches/stage.rs describes");
    };
    let (video, mut settings) = (Path::new(video), Settings::default());
    let numbers = numbers
        .iter()
        .map(|it| it.parse())
        .collect::<Result<Vec<usize>, _>>()?;
    settings.protocol.precision = Precision::Auto;
    if stage == "frames" {
        settings.cache_dir = Some(video.with_extension("cache"));
    }
    let engine = Engine::new(settings)?;
    let result = match (stage.as_str(), &numbers[..]) {
        ("frames", [side, indices @ ..]) => frames(&engine, video, *side, indices)?,
        ("embed" | "vision", &[count]) => model(&engine, video, count, stage == "embed")?,
        _ => bail!(
            "{stage} with {} numbers is not a stage of benches/stage.rs",
            numbers.len()
        ),
    };
    println!("{result}");
    Ok(())
}

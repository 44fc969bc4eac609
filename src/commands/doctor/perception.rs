//! Tries each perception model that is named or already downloaded, on a drawn picture.

use anyhow::Result;
use vlrig_media::RgbImage;
use vlrig_models::{Engine, GroundOptions, Image, PixelBox, Role, SegmentPrompt};

use super::Report;

const SQUARE: [f32; 4] = [40.0, 30.0, 90.0, 80.0];

pub fn check(engine: &Engine, report: &mut Report) {
    for role in Role::PERCEPTION {
        let Some(name) = engine.model_for(role) else {
            continue;
        };
        if !engine.settings().optional_models.contains(&role) || engine.is_downloaded(role) {
            let (tool, result) = try_model(engine, role);
            report.add(tool, result.map(|detail| format!("{name}: {detail}")));
        } else {
            report.untried.push(name.to_owned());
        }
    }
}

fn try_model(engine: &Engine, role: Role) -> (&'static str, Result<String>) {
    let image = red_square(0.0);
    match role {
        Role::Grounder => ("ground", ground(engine, &image)),
        Role::Segmenter => ("segment", segment(engine, &image)),
        Role::OcrModel => ("ocr", ocr(engine, image)),
        Role::DepthModel => ("depth", depth(engine, &image)),
        Role::CameraModel => ("camera", camera(engine, image)),
        Role::Model | Role::Embedder | Role::SpeechModel | Role::TextEmbedder => {
            unreachable!("not a perception role")
        }
    }
}

/// On grey, `shift` pixels to the right of [`SQUARE`].
fn red_square(shift: f32) -> Image {
    let [x1, y1, x2, y2] = SQUARE;
    Image::from_pixels(RgbImage::from_fn(160, 120, |x, y| {
        let inside = (x1..x2).contains(&(x as f32 - shift)) && (y1..y2).contains(&(y as f32));
        image::Rgb(if inside { [220, 20, 20] } else { [200; 3] })
    }))
}

fn ground(engine: &Engine, image: &Image) -> Result<String> {
    let mut options = GroundOptions::default();
    options.masks = false;
    let found = engine.ground(image, &["red square".into()], &options)?;
    let count: usize = found.iter().map(|found| found.objects.len()).sum();
    Ok(format!("finds {count} where there is one red square"))
}

fn segment(engine: &Engine, image: &Image) -> Result<String> {
    let bounds = PixelBox::from(SQUARE);
    let found = engine.segment(image, &[SegmentPrompt::from(bounds)])?;
    let masks = found.objects.iter().flat_map(|object| &object.mask);
    let area: u64 = masks.map(|mask| mask.area()).sum();
    Ok(format!(
        "outlines {area} pixels for a square of {}",
        bounds.area()
    ))
}

fn ocr(engine: &Engine, image: Image) -> Result<String> {
    let labelled = Image::sheet(&[image], 1, 160, vec!["RED SQUARE".into()])?;
    let read = engine.ocr(&labelled, 12)?;
    Ok(format!("reads RED SQUARE as {:?}", read.text))
}

fn depth(engine: &Engine, image: &Image) -> Result<String> {
    let map = engine.depth(image)?;
    let unit = serde_json::to_value(map.scale())?;
    Ok(format!(
        "gives a median of {:.2} in the unit {unit}",
        map.median()
    ))
}

fn camera(engine: &Engine, image: Image) -> Result<String> {
    let path = engine.camera(&[image, red_square(20.0)])?;
    let unit = if path.metric { "metric" } else { "relative" };
    Ok(format!("gives {unit} poses for {} views", path.views.len()))
}

//! `ground` and `segment`: numbered objects, their masks and an overlay.

use anyhow::Result;
use serde_json::{Value, json};
use vlrig_models::{Engine, GroundOptions, Image, Object, PixelBox, SegmentPrompt, Tiles};

use super::{Arguments, Findings, Folder};

/// Looks in `part`, and answers in the pixels of `whole`.
pub fn ground(
    engine: &Engine,
    whole: &Image,
    part: &Image,
    arguments: &Arguments,
    folder: &mut Folder,
) -> Result<Findings> {
    let mut options = GroundOptions::default();
    options.threshold = arguments.threshold;
    options.tiles = arguments.tiles.map_or(Tiles::Auto, Tiles::Grid);
    options.masks = !arguments.no_masks;
    let (mut objects, mut queries, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    let results = engine.ground(part, &arguments.queries, &options)?;
    for (query, found) in arguments.queries.iter().zip(results) {
        let count = found.objects.len();
        counts.push(match (count, found.truncated) {
            (0, _) => format!("{query}: none found; try a plainer noun, or a lower --threshold"),
            (_, true) => format!("{query}: more than {count}, of which these are the best"),
            _ => format!("{query}: {count}"),
        });
        queries.push(json!({
            "query": query,
            "count": count,
            "presence": found.presence,
            "tiles": found.tiles,
            "truncated": found.truncated,
            "cached": found.cached,
        }));
        let found = found.mapped_to(whole).objects.into_iter();
        objects.extend(found.map(|object| (Some(query.as_str()), object)));
    }
    let mut findings = numbered(whole, &objects, folder)?;
    findings.object["queries"] = Value::Array(queries);
    findings.lines.splice(..0, counts);
    Ok(findings)
}

pub fn segment(
    engine: &Engine,
    image: &Image,
    arguments: &Arguments,
    folder: &mut Folder,
) -> Result<Findings> {
    let boxes = arguments.boxes.iter().copied().map(PixelBox::from);
    let mut cues = Vec::from_iter(boxes.map(SegmentPrompt::from));
    cues.resize_with(cues.len().max(1), SegmentPrompt::default);
    (cues[0].on, cues[0].off) = (arguments.points.clone(), arguments.points_off.clone());
    let found = engine.segment(image, &cues)?;
    let objects = Vec::from_iter(found.objects.into_iter().map(|object| (None, object)));
    let mut findings = numbered(image, &objects, folder)?;
    findings.object["cached"] = json!(found.cached);
    Ok(findings)
}

fn numbered(
    image: &Image,
    objects: &[(Option<&str>, Object)],
    folder: &mut Folder,
) -> Result<Findings> {
    let marks = objects
        .iter()
        .map(|(_, object)| (object.bounds, object.mask.as_ref()));
    let overlay = folder.picture("overlay.png", || image.overlay(&Vec::from_iter(marks)))?;
    let (mut entries, mut lines) = (Vec::new(), Vec::new());
    for (
        number,
        (
            label,
            Object {
                bounds,
                score,
                mask,
                ..
            },
        ),
    ) in (1..).zip(objects)
    {
        let name = format!("mask-{number}.png");
        let path = mask
            .as_ref()
            .map(|mask| folder.mask(&name, mask))
            .transpose()?;
        let area = mask
            .as_ref()
            .map_or(bounds.area().round() as u64, |mask| mask.area());
        entries.push(json!({
            "number": number,
            "label": label,
            "box": bounds,
            "score": score,
            "area": area,
            "mask": path.flatten(),
        }));
        let label = label.map(|label| format!("{label}  ")).unwrap_or_default();
        lines.push(format!(
            "{number:>3}  {label}score {score:.2}  box {bounds}  {area} pixels"
        ));
    }
    let object = json!({"units": "pixels", "objects": entries, "overlay": overlay});
    Ok(Findings { object, lines })
}

//! `vlrig tool`: one perception tool on pictures, with its results as files.

mod files;
mod geometry;
mod objects;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use clap::{Args, ValueEnum};
use files::Folder;
use serde_json::{Value, json};
use vlrig_media::Media;
use vlrig_models::{Engine, Image, PixelBox};

use crate::config::{Config, UsageError};
use crate::output::Terminal;

const MAX_OCR_TOKENS: usize = 2048;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Tool {
    /// Find and outline every instance of each --query
    Ground,
    /// Outline what each --box, or the --points, mark
    Segment,
    /// Read the text
    Ocr,
    /// Estimate how far away each pixel is
    Depth,
    /// Estimate how the camera moved over two or more ordered views
    Camera,
    /// Cut out a --box
    Zoom,
}

#[derive(Args)]
pub struct Arguments {
    #[arg(ignore_case = true)]
    name: Tool,
    /// A picture; for camera, the views in order
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// The folder for overlays, masks, maps and result.json [default: none is written]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A short noun phrase; repeat it for several
    #[arg(long = "query", value_name = "TEXT", help_heading = "For ground")]
    queries: Vec<String>,
    /// In pixels. For segment, repeat it for several objects; other tools look only inside it
    #[arg(long = "box", value_name = "X1,Y1,X2,Y2", value_parser = numbers::<4>, allow_hyphen_values = true)]
    boxes: Vec<[f32; 4]>,
    /// A pixel on the object
    #[arg(long = "point", value_name = "X,Y", value_parser = numbers::<2>, allow_hyphen_values = true, help_heading = "For segment")]
    points: Vec<[f32; 2]>,
    /// A pixel that is not on the object
    #[arg(long = "not", value_name = "X,Y", value_parser = numbers::<2>, allow_hyphen_values = true, help_heading = "For segment")]
    points_off: Vec<[f32; 2]>,
    /// The score that an object must exceed [default: the model's usual one]
    #[arg(long, value_name = "SCORE", help_heading = "For ground")]
    threshold: Option<f32>,
    /// Also search this many tiles along each side [default: if the picture is crowded]
    #[arg(long, value_name = "N", help_heading = "For ground")]
    tiles: Option<u32>,
    /// Give boxes only, where masks would need the segmenter
    #[arg(long, help_heading = "For ground")]
    no_masks: bool,
}

/// Takes them as people paste them: in brackets or not, between commas, semicolons or spaces.
fn numbers<const N: usize>(text: &str) -> Result<[f32; N], String> {
    let fields = text.split([',', ';', ' ', '\t', '[', ']', '(', ')']);
    let numbers = fields.filter(|field| !field.is_empty()).map(|field| {
        let number = field.parse::<f32>().ok();
        number.filter(|number| number.is_finite())
    });
    let numbers: Option<Vec<_>> = numbers.collect();
    let numbers = numbers.and_then(|numbers| numbers.try_into().ok());
    numbers.ok_or_else(|| format!("give {N} numbers of pixels, with commas between them"))
}

/// What a tool found: for `--json`, and for people.
struct Findings {
    object: Value,
    lines: Vec<String>,
}

impl Arguments {
    fn check(&self) -> Result<(), String> {
        let tool = self.name;
        let only = [
            ("--query", !self.queries.is_empty(), Tool::Ground),
            ("--threshold", self.threshold.is_some(), Tool::Ground),
            ("--tiles", self.tiles.is_some(), Tool::Ground),
            ("--no-masks", self.no_masks, Tool::Ground),
            ("--point", !self.points.is_empty(), Tool::Segment),
            ("--not", !self.points_off.is_empty(), Tool::Segment),
        ];
        if let Some((flag, _, owner)) = only
            .iter()
            .find(|(_, given, owner)| *given && *owner != tool)
        {
            return Err(format!("{flag} is for {owner}, not {tool}; leave it out"));
        }
        let (images, boxes) = (self.images.len(), self.boxes.len());
        let points = self.points.len() + self.points_off.len();
        Err(match tool {
            Tool::Camera if images < 2 => {
                "camera needs two or more views of one scene, in order; for one picture, use depth"
                    .into()
            }
            Tool::Camera if boxes > 0 => "camera takes whole pictures; leave out --box".into(),
            Tool::Camera => return Ok(()),
            _ if images > 1 => {
                format!("{tool} takes one picture, not {images}; run it once for each")
            }
            Tool::Ground if self.queries.is_empty() => {
                "ground needs to know what to find; add --query, such as --query bottle".into()
            }
            Tool::Segment if boxes == 0 && self.points.is_empty() => {
                "segment needs to know what to outline; add --box X1,Y1,X2,Y2 or --point X,Y".into()
            }
            Tool::Segment if boxes > 1 && points > 0 => {
                "points refine one object; give them with one --box at most".into()
            }
            Tool::Segment => return Ok(()),
            Tool::Zoom if boxes == 0 => {
                "zoom needs to know what to cut out; add --box X1,Y1,X2,Y2".into()
            }
            Tool::Zoom if self.out.is_none() => {
                "zoom needs a folder for the crop; add --out DIR".into()
            }
            _ if boxes > 1 => format!("{tool} takes one --box, not {boxes}"),
            _ => return Ok(()),
        })
    }
}

impl std::fmt::Display for Tool {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let value = self.to_possible_value().ok_or(std::fmt::Error)?;
        f.write_str(value.get_name())
    }
}

pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    arguments.check().map_err(UsageError)?;
    let started = Instant::now();
    let engine = config.open_engine([], terminal.observer())?;
    let open = |path: &PathBuf| picture(&engine, path, terminal);
    let images = arguments
        .images
        .iter()
        .map(open)
        .collect::<Result<Vec<_>>>()?;
    let mut folder = Folder::new(arguments.out.as_deref(), &arguments.images)?;

    let Findings {
        mut object,
        mut lines,
    } = apply(&engine, &arguments, &images, &mut folder).map_err(|error| match error
        .downcast_ref::<vlrig_models::Error>(
    ) {
        Some(refusal) if refusal.is_request_fault() => {
            UsageError(format!("{}: {refusal}", arguments.images[0].display())).into()
        }
        _ => error,
    })?;
    object["tool"] = json!(arguments.name.to_string());
    object["timings"] = json!(engine.timings());
    object["timings"]["total"] = json!(started.elapsed().as_secs_f64());
    folder.write("result.json", format!("{object:#}\n").as_bytes())?;
    lines.extend(folder.publish()?);
    terminal.result(&object, &lines.join("\n"))
}

fn picture(engine: &Engine, path: &Path, terminal: &Terminal) -> Result<Image> {
    let source = engine.open(path)?;
    let warnings = source.media().warnings();
    warnings.iter().for_each(|warning| terminal.warn(warning));
    let image = source.image(0);
    let image = image.filter(|_| matches!(source.media(), Media::Picture(_)));
    Ok(image.ok_or_else(|| {
        UsageError(format!(
            "{} is not a picture; `vlrig frames` saves a video's frames as pictures",
            path.display()
        ))
    })?)
}

fn apply(
    engine: &Engine,
    arguments: &Arguments,
    images: &[Image],
    folder: &mut Folder,
) -> Result<Findings> {
    let whole = &images[0];
    let part = match arguments.boxes.first() {
        Some(&corners) if arguments.name != Tool::Segment => whole.crop(corners.into())?,
        _ => whole.clone(),
    };
    let mut findings = match arguments.name {
        Tool::Camera => return geometry::camera(engine, images, &arguments.images, folder),
        Tool::Ground => objects::ground(engine, whole, &part, arguments, folder)?,
        Tool::Segment => objects::segment(engine, whole, arguments, folder)?,
        Tool::Depth => geometry::depth(engine, &part, folder)?,
        Tool::Ocr => ocr(engine, &part, folder)?,
        Tool::Zoom => zoom(&part, folder)?,
    };
    let (width, height) = whole.size();
    let path = arguments.images[0].to_string_lossy();
    findings.object["image"] = json!({"path": path, "width": width, "height": height});
    // The part that was looked at, in the picture's pixels.
    let mapping = part.mapping_to(whole);
    let place = mapping.map(|mapping| mapping.bounds(PixelBox::whole(part.size())));
    findings.object["box"] =
        json!(place.map(|place| <[f32; 4]>::from(place).map(|at| at.round() as u32)));
    Ok(findings)
}

fn ocr(engine: &Engine, image: &Image, folder: &mut Folder) -> Result<Findings> {
    let read = engine.ocr(image, MAX_OCR_TOKENS)?;
    let path = folder.write("text.txt", format!("{}\n", read.text).as_bytes())?;
    let object = json!({"text": read.text, "truncated": read.truncated, "cached": read.cached, "path": path});
    let mut lines = vec![read.text];
    if read.truncated {
        lines.push("The text was cut short; read it in parts with --box.".into());
    }
    Ok(Findings { object, lines })
}

fn zoom(crop: &Image, folder: &mut Folder) -> Result<Findings> {
    let (width, height) = crop.size();
    let path = folder.picture("zoom.png", || Ok(crop.clone()))?;
    Ok(Findings {
        object: json!({"width": width, "height": height, "path": path}),
        lines: vec![format!("{width} x {height} pixels")],
    })
}

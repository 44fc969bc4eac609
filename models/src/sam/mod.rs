//! Segment Anything: a heavy encoder that sees a picture once, and a light decoder that outlines
//! what each box or set of points marks in it.
//!
//! The picture is resized to fill the model's square along its longer side, and lies in the top
//! left corner.

mod config;
mod cues;
mod decoder;
mod tower;
mod two_way;
mod windows;

use std::array::from_fn;
use std::sync::Arc;

use candle_core::Tensor;
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;
use vlrig_kernels::{Activation, Kernels};
use vlrig_media::RgbImage;

use self::config::Config;
use self::decoder::Decoder;
use self::tower::Tower;
use self::two_way::Picture;
use crate::checkpoint::{Checkpoint, Weights};
use crate::encoder::Mlp;
use crate::engine::Seat;
use crate::patches::{PixelSettings, Size, resize};
use crate::perception::{Plane, Segmenter};
use crate::windows::WindowOrder;
use crate::{Cue, Image, Mask, Result};

/// The norms between convolutions do not take the config's.
const CONVOLUTION_NORM_EPS: f32 = 1e-6;
/// Each holds 10 MB on its way through the decoder, and other work gets the device between batches.
const BATCH_CUES: usize = 16;
/// A mask has this many logits along a patch's side.
const LOGITS_PER_PATCH: usize = 4;

#[derive(Deserialize)]
struct Processor {
    #[serde(flatten)]
    pixels: PixelSettings,
    size: LongestEdge,
}

#[derive(Deserialize)]
struct LongestEdge {
    longest_edge: usize,
}

struct Sam {
    config: Arc<Config>,
    processor: Processor,
}

struct Model {
    tower: Tower,
    decoder: Decoder,
}

/// A transformer layer's, in the tower or the decoder.
fn mlp(weights: &Weights, width: usize, inner: usize, activation: Activation) -> Result<Mlp> {
    let name = |index| format!("mlp.lin{}", index + 1);
    Mlp::named(weights, name, &[width, inner, width], activation)
}

pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn Segmenter>> {
    let config = Config::read(checkpoint)?;
    let processor: Processor = checkpoint.image_settings(json!({
        "resample": 2, "size": {"longest_edge": 1024},
        "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225],
    }))?;
    let (vision, edge) = (&config.vision_config, processor.size.longest_edge);
    let covered = vision.side() * vision.patch_size();
    if covered != vision.image_size() || !(1..=covered).contains(&edge) {
        return Err(checkpoint.error(format!(
            "longest_edge = {edge}, image_size = {} and patch_size = {} do not fit together; compare the configs with the published ones",
            vision.image_size(),
            vision.patch_size()
        )));
    }
    Ok(Box::new(Sam {
        config: config.into(),
        processor,
    }))
}

impl Sam {
    fn loader(&self) -> impl FnOnce(&Weights) -> Result<Model> + Send + 'static {
        let config = self.config.clone();
        move |weights| {
            Ok(Model {
                tower: Tower::load(&weights.at("vision_encoder"), &config.vision_config)?,
                decoder: Decoder::load(weights, &config)?,
            })
        }
    }

    /// A sliver keeps one row or column, where transformers would fail.
    fn resized(&self, (width, height): (u32, u32)) -> Size {
        let scale = self.processor.size.longest_edge as f64 / f64::from(width.max(height));
        let side = |side| ((f64::from(side) * scale + 0.5) as usize).max(1);
        (side(width), side(height))
    }

    /// The tower's input. The padding is zero after normalising, which no 8-bit level gives.
    fn patches(&self, picture: &RgbImage) -> Vec<f32> {
        let (vision, settings) = (&self.config.vision_config, &self.processor.pixels);
        let (patch, (width, height)) = (vision.patch_size(), self.resized(picture.dimensions()));
        let picture = resize(picture, (width, height), settings.resample);
        let levels: [[f32; 256]; 3] =
            from_fn(|channel| from_fn(|level| settings.normalise(level as f64, channel)));
        let pixels = picture.as_chunks::<3>().0;
        let order = WindowOrder::new(vision.side(), vision.window_size()).cells;
        let mut values = vec![0.0; order.len() * 3 * patch * patch];
        for (planes, (column, row)) in values.chunks_exact_mut(3 * patch * patch).zip(order) {
            for (channel, plane) in planes.chunks_exact_mut(patch * patch).enumerate() {
                for (cells, y) in plane.chunks_exact_mut(patch).zip(row * patch..height) {
                    let line = &pixels[y * width..][width.min(column * patch)..width];
                    for (cell, pixel) in cells.iter_mut().zip(line) {
                        *cell = levels[channel][usize::from(pixel[channel])];
                    }
                }
            }
        }
        values
    }

    /// As transformers: to the model's resolution, without the padding, and then to the picture's.
    fn mask(&self, logits: &Plane, size: (u32, u32)) -> Mask {
        let enlarge = |side| side / LOGITS_PER_PATCH * self.config.vision_config.patch_size();
        let padded = (enlarge(logits.size.0), enlarge(logits.size.1));
        logits.above_after_cut(0.0, padded, self.resized(size), size)
    }
}

impl Segmenter for Sam {
    fn segment(&self, seat: &Seat, image: &Image, cues: &[Cue]) -> Result<Vec<(Mask, f32)>> {
        let vision = &self.config.vision_config;
        let (side, size) = (vision.side(), image.size());
        let encode = move |model: &Model, patches: Vec<f32>, kernels: &Kernels| {
            let patches = Tensor::new(patches, kernels.device())?.reshape((side * side, ()))?;
            let features = model.tower.forward(&patches.to_dtype(kernels.dtype())?)?;
            let picture = model.decoder.receive(&features)?;
            Ok(vec![picture.features, picture.projected])
        };
        let encoding = seat.encoding(
            image,
            |picture, _| Ok(self.patches(picture)),
            self.loader(),
            encode,
        )?;

        let (width, height) = self.resized(size);
        let scale = [width as f32 / size.0 as f32, height as f32 / size.1 as f32];
        // Logits past the picture matter only as far as interpolation reaches: into the next patch.
        let reach = |pixels: usize| (pixels.div_ceil(vision.patch_size()) + 1).min(side);
        let patches = (reach(width), reach(height));
        let mut outlines = Vec::new();
        for cues in cues.chunks(BATCH_CUES).map(<[Cue]>::to_vec) {
            let picture = Picture {
                features: encoding[0].clone(),
                projected: encoding[1].clone(),
            };
            let decode = move |model: &Model, _: &Kernels| {
                model.decoder.forward(&picture, &cues, scale, patches)
            };
            let planes = seat.run(self.loader(), decode)?;
            outlines.par_extend(
                planes
                    .par_iter()
                    .map(|(logits, score)| (self.mask(logits, size), *score)),
            );
        }
        Ok(outlines)
    }
}

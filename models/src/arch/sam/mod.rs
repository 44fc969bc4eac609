//! Segment Anything: a heavy encoder that sees a picture once, and a light decoder that outlines
//! what each box or set of points marks in it.
//!
//! The picture is resized to fill the model's square along its longer side, and lies in the top
//! left corner.

mod config;
mod decoder;
mod prompt_encoder;
mod tower;
mod two_way;
mod windows;

use std::array::from_fn;

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::json;
use vlrig_kernels::{Activation, Kernels};
use vlrig_media::RgbImage;

use self::config::Config;
use self::decoder::Decoder;
use self::tower::Tower;
use self::two_way::Picture;
use crate::arch::grounding::{PlacedPrompt, SegmenterFamily};
use crate::arch::memory_profile::{CacheProfile, MemoryProfile};
use crate::arch::promptable::{PreparedPicture, Promptable, PromptableNetwork};
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::encoder::{EncoderConfig, Mlp};
use crate::nn::patches::PixelSettings;
use crate::nn::windows::WindowOrder;
use crate::types::{Mask, Plane, Result, Size, resize};

/// The norms between convolutions do not take the config's.
const CONVOLUTION_NORM_EPS: f32 = 1e-6;
/// A mask has this many logits along a patch's side.
const LOGITS_PER_PATCH: usize = 4;
const PROMPTS_PER_PASS: usize = 16;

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
    config: Config,
    pixels: PixelSettings,
    square: Square,
}

struct Model {
    tower: Tower,
    decoder: Decoder,
    square: Square,
}

/// The model's input, in which a picture is placed.
#[derive(Clone, Copy)]
struct Square {
    longest_edge: usize,
    patch_size: usize,
    /// In patches.
    side: usize,
}

/// A transformer layer's, in the tower or the decoder.
fn mlp(weights: &Weights, hidden_size: usize, inner: usize, activation: Activation) -> Result<Mlp> {
    let name = |index| format!("mlp.lin{}", index + 1);
    Mlp::named(
        weights,
        name,
        &[hidden_size, inner, hidden_size],
        activation,
    )
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    let config = Config::read(checkpoint)?;
    let (vision, decoder) = (&config.vision_config, &config.mask_decoder_config);
    let encoder = EncoderConfig {
        hidden_size: vision.hidden_size,
        intermediate_size: vision.mlp_dim(),
        num_hidden_layers: vision.num_hidden_layers,
        num_attention_heads: vision.num_attention_heads,
        hidden_act: vision.hidden_act,
        layer_norm_eps: vision.layer_norm_eps,
    };
    let (patches, patch_size) = (vision.side().pow(2), 3 * vision.patch_size().pow(2));
    let (channels, layers) = (vision.output_channels, decoder.num_hidden_layers.get());
    // The neck, the decoder's layers and its small heads, and a table of positions for the picture.
    let rest = channels * (layers * (8 * channels + 2 * decoder.mlp_dim) + 40 * channels + patches);
    let bias_terms = 4 * vision.num_attention_heads.get() * vision.side();
    Ok(MemoryProfile {
        parameters: encoder.parameters()
            + (patch_size + patches + channels) * vision.hidden_size
            + rest,
        activations: (encoder.activations(patch_size) + bias_terms)
            .max(PROMPTS_PER_PASS * 4 * channels),
        input_tokens: patches,
        cache: CacheProfile::Encodings(patches * (channels + 3 * decoder.cross_attention_dim())),
    })
}

pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn SegmenterFamily>> {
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
    let square = Square {
        longest_edge: edge,
        patch_size: vision.patch_size(),
        side: vision.side(),
    };
    Ok(Box::new(Sam {
        config,
        pixels: processor.pixels,
        square,
    }))
}

impl Square {
    /// A sliver keeps one row or column, where transformers would fail.
    fn resized(self, (width, height): (u32, u32)) -> Size {
        let scale = self.longest_edge as f64 / f64::from(width.max(height));
        let side = |side| ((f64::from(side) * scale + 0.5) as usize).max(1);
        (side(width), side(height))
    }
}

impl Sam {
    /// The tower's input. The padding is zero after normalising, which no 8-bit level gives.
    fn patches(&self, picture: &RgbImage) -> Vec<f32> {
        let (vision, settings) = (&self.config.vision_config, &self.pixels);
        let (patch, (width, height)) = (
            vision.patch_size(),
            self.square.resized(picture.dimensions()),
        );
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
}

impl Promptable for Sam {
    type Prompt = PlacedPrompt;
    type Answer = (Plane, f32);

    fn prompts_per_pass(&self) -> usize {
        PROMPTS_PER_PASS
    }

    fn preprocess(&self, picture: &RgbImage, _: Option<&Kernels>) -> Result<PreparedPicture> {
        Ok(PreparedPicture::Patches {
            values: self.patches(picture),
            count: self.square.side.pow(2),
        })
    }

    fn load(
        &self,
        weights: &Weights,
    ) -> Result<Box<dyn PromptableNetwork<PlacedPrompt, (Plane, f32)>>> {
        Ok(Box::new(Model {
            tower: Tower::load(&weights.at("vision_encoder"), &self.config.vision_config)?,
            decoder: Decoder::load(weights, &self.config)?,
            square: self.square,
        }))
    }
}

impl PromptableNetwork<PlacedPrompt, (Plane, f32)> for Model {
    fn encode(&self, patches: &Tensor) -> Result<Vec<Tensor>> {
        let picture = self.decoder.receive(&self.tower.forward(patches)?)?;
        Ok(vec![picture.features, picture.projected])
    }

    fn forward(
        &self,
        encoding: &[Tensor],
        prompts: Vec<PlacedPrompt>,
    ) -> Result<Vec<(Plane, f32)>> {
        let (square, size) = (self.square, prompts[0].1);
        let (width, height) = square.resized(size);
        let scale = [width as f32 / size.0 as f32, height as f32 / size.1 as f32];
        // Logits past the picture matter only as far as interpolation reaches: into the next patch.
        let reach = |pixels: usize| (pixels.div_ceil(square.patch_size) + 1).min(square.side);
        let picture = Picture {
            features: encoding[0].clone(),
            projected: encoding[1].clone(),
        };
        let prompts = Vec::from_iter(prompts.into_iter().map(|(prompt, _)| prompt));
        (self.decoder).forward(&picture, &prompts, scale, (reach(width), reach(height)))
    }
}

impl SegmenterFamily for Sam {
    /// As transformers: to the model's resolution, without the padding, and then to the picture's.
    fn postprocess(&self, logits: &Plane, size: (u32, u32)) -> Mask {
        let enlarge = |side| side / LOGITS_PER_PATCH * self.square.patch_size;
        let padded = (enlarge(logits.size.0), enlarge(logits.size.1));
        logits.above_after_cut(0.0, padded, self.square.resized(size), size)
    }
}

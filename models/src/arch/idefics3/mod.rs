//! Idefics3 and SmolVLM: a SigLIP tower over square tiles, a pixel shuffle and a Llama decoder.

mod tiling;

use std::num::NonZeroUsize;

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::json;
use tiling::Tiling;
use vlrig_kernels::Linear;
use vlrig_media::RgbImage;

use crate::arch::ImageTower;
use crate::arch::memory_profile::{CacheProfile, FrameTokens, MemoryProfile, VlmProfile};
use crate::arch::vlm::VlmFamily;
use crate::checkpoint::{CONFIG, Checkpoint, Weights};
use crate::nn::decoder::{Decoder, DecoderConfig, DecoderSpec, MixerSpec};
use crate::nn::encoder::{EncoderConfig, VisionConfig, VisionTransformer};
use crate::nn::patches::{Patches, Pixels};
use crate::nn::rope::{Rope, RopeConfig};
use crate::text::{Layout, Markers, Tokenizer, Treatment, View};
use crate::types::{Image, Result};

const IMAGE: &str = "<image>";
const BORDER: &str = "<fake_token_around_image>";

#[derive(Deserialize)]
struct Config {
    text_config: Llama,
    vision_config: VisionConfig,
    image_token_id: u32,
    scale_factor: NonZeroUsize,
    #[serde(default)]
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct Llama {
    model_type: String,
    #[serde(flatten)]
    common: DecoderConfig,
    #[serde(flatten)]
    rope: RopeConfig,
}

struct Idefics3 {
    config: Config,
    decoder: DecoderSpec,
    tiling: Tiling,
}

fn read_config(checkpoint: &Checkpoint) -> Result<(Config, DecoderSpec)> {
    let defaults = json!({
        "image_token_id": 128_257, "scale_factor": 2,
        "vision_config": {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32},
        "text_config": {
            "model_type": "llama", "vocab_size": 32_000, "hidden_size": 4096,
            "intermediate_size": 11_008, "num_hidden_layers": 32, "num_attention_heads": 32,
            "hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 2048,
            "rope_theta": 10_000,
        },
    });
    let defaults = [
        defaults,
        json!({"vision_config": EncoderConfig::siglip_defaults()}),
    ];
    let config: Config = checkpoint.settings(CONFIG, checkpoint.json(CONFIG)?, &defaults)?;
    let Llama {
        model_type,
        common,
        rope,
    } = &config.text_config;
    if model_type != "llama" {
        return Err(checkpoint.error(format!(
            "its {model_type:?} decoder is not supported; choose a model with a \"llama\" one"
        )));
    }
    let attention = common.attention(Rope::new(&rope.parameters(), common.heads().dim)?);
    let decoder = common.decoder(vec![attention], |_| MixerSpec::Attention(0));
    Ok((config, decoder))
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    /// Four by four and the overview, in the published processors.
    const MAX_TILES: usize = 17;
    let (config, decoder) = read_config(checkpoint)?;
    let (vision, patches) = (&config.vision_config, config.scale_factor.get().pow(2));
    let connector = patches * vision.encoder.hidden_size * decoder.hidden_size;
    let tile_tokens = vision.patches() / patches;
    Ok(MemoryProfile {
        parameters: vision.parameters()
            + connector
            + decoder.parameters(checkpoint.ties_head(config.tie_word_embeddings)),
        activations: patches * vision.activations(),
        input_tokens: MAX_TILES * tile_tokens,
        cache: CacheProfile::Sequences(Box::new(VlmProfile {
            tower_parameters: vision.parameters() + connector,
            visual_size: decoder.hidden_size,
            frame_tokens: FrameTokens::Fixed(tile_tokens),
            decoder,
        })),
    })
}

pub fn open(checkpoint: &Checkpoint, _: &mut Tokenizer) -> Result<Box<dyn VlmFamily>> {
    let (config, decoder) = read_config(checkpoint)?;
    let tiling: Tiling = checkpoint.image_settings(Tiling::defaults())?;
    let vision = &config.vision_config;
    let side = vision.patches_per_side();
    if tiling.tile() / vision.patch_size() != side || side % config.scale_factor != 0 {
        return Err(checkpoint.error(format!(
            "tiles of {} pixels do not fit image_size {} and scale_factor {} in {CONFIG}; restore the published max_image_size",
            tiling.tile(), vision.image_size(), config.scale_factor
        )));
    }
    Ok(Box::new(Idefics3 {
        decoder,
        config,
        tiling,
    }))
}

impl VlmFamily for Idefics3 {
    fn decoder(&self) -> &DecoderSpec {
        &self.decoder
    }

    fn markers(&self) -> Markers {
        Markers {
            image: IMAGE.into(),
            video: Vec::new(),
            visual_ids: vec![self.config.image_token_id],
        }
    }

    fn image_layout(&self, image: &Image, treatment: Treatment) -> Layout {
        let per_tile =
            (self.config.vision_config.patches_per_side() / self.config.scale_factor).pow(2);
        let (tile, (columns, rows)) = (
            IMAGE.repeat(per_tile),
            self.tiling
                .grid(image.size(), treatment)
                .unwrap_or_default(),
        );
        let mut text = String::new();
        for row in 1..=rows {
            text.extend(
                (1..=columns).map(|column| format!("{BORDER}<row_{row}_col_{column}>{tile}")),
            );
            text.push_str(if row == rows { "\n\n" } else { "\n" });
        }
        text.push_str(&format!("{BORDER}<global-img>{tile}{BORDER}"));
        let size = (self.tiling.tile(), self.tiling.tile());
        Layout {
            text,
            views: vec![View::new(
                std::slice::from_ref(image),
                treatment,
                size,
                (per_tile, rows * columns + 1),
            )],
        }
    }

    fn pixels(&self, view: &View, frames: &[RgbImage]) -> Vec<Pixels> {
        let pixels = |tile| {
            self.tiling
                .pixels
                .pixels(&[tile], view.size, self.config.vision_config.patch_size())
        };
        self.tiling
            .tiles(&frames[0], view.treatment)
            .into_iter()
            .map(pixels)
            .collect()
    }

    fn load(&self, weights: &Weights) -> Result<(Box<dyn ImageTower>, Decoder)> {
        let (model, vision, scale) = (
            weights.at("model"),
            &self.config.vision_config,
            self.config.scale_factor.get(),
        );
        let shuffled = vision.encoder.hidden_size * scale * scale;
        let tower = Tower {
            vision_model: VisionTransformer::load(&model.at("vision_model"), vision)?,
            projection: model.linear(
                "connector.modality_projection.proj",
                shuffled,
                self.decoder.hidden_size,
                false,
            )?,
            side: vision.patches_per_side(),
            scale,
        };
        Ok((
            Box::new(tower),
            Decoder::load(
                &model.at("text_model"),
                weights,
                self.config.tie_word_embeddings,
                &self.decoder,
            )?,
        ))
    }
}

struct Tower {
    vision_model: VisionTransformer,
    projection: Linear,
    /// Patches along a tile's side.
    side: usize,
    scale: usize,
}

impl ImageTower for Tower {
    fn forward(
        &self,
        Patches {
            values: patches, ..
        }: &Patches,
    ) -> Result<Tensor> {
        // One tile is a large enough product for a CPU, and keeps its activations in cache.
        let step = self.side * self.side * if patches.device().is_cpu() { 1 } else { 32 };
        let (rows, mut tokens) = (patches.dim(0)?, Vec::new());
        for first in (0..rows).step_by(step) {
            let x =
                self.vision_model
                    .forward(&patches.narrow(0, first, step.min(rows - first))?)?;
            // Pixel shuffle: each block of scale × scale patches becomes one row, row-major.
            let run = self.scale * x.dim(1)?;
            let blocks = x
                .reshape(((), self.scale, self.side / self.scale, run))?
                .transpose(1, 2)?;
            tokens.push(
                self.projection
                    .forward(&blocks.reshape(((), self.scale * run))?)?,
            );
        }
        Ok(Tensor::cat(&tokens, 0)?)
    }
}

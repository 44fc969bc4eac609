//! Idefics3 and SmolVLM: a SigLIP tower over square tiles, a pixel shuffle and a Llama decoder.

mod tiling;

use std::num::NonZeroUsize;

use candle_core::Tensor;
use serde::Deserialize;
use tiling::Tiling;
use vlrig_kernels::Linear;
use vlrig_media::RgbImage;

use crate::Result;
use crate::checkpoint::{CONFIG, Checkpoint, Weights};
use crate::decoder::{Decoder, DecoderConfig};
use crate::encoder::{VisionConfig, VisionTransformer};
use crate::family::{Detail, ImagePrompt, ImageTower, VlmFamily};

const IMAGE: &str = "<image>";
const BORDER: &str = "<fake_token_around_image>";

#[derive(Deserialize)]
struct Config {
    text_config: DecoderConfig,
    vision_config: VisionConfig,
    image_token_id: u32,
    scale_factor: NonZeroUsize,
    #[serde(default)]
    tie_word_embeddings: bool,
}

pub struct Idefics3 {
    config: Config,
    tiling: Tiling,
}

impl Idefics3 {
    pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn VlmFamily>> {
        // The tower's defaults differ from SigLIP's in these three.
        let defaults = [
            ("hidden_size", 1152),
            ("num_attention_heads", 16),
            ("patch_size", 32),
        ];
        let config: Config = checkpoint.config_with_defaults("vision_config", &defaults)?;
        let tiling: Tiling = checkpoint.image_settings()?;
        let (vision, decoder) = (&config.vision_config, &config.text_config.model_type);
        if decoder != "llama" {
            return Err(checkpoint.error(format!(
                "its {decoder:?} decoder is not supported; choose a model with a \"llama\" one"
            )));
        }
        let side = vision.patches_per_side();
        if side == 0 || tiling.tile() / vision.patch_size != side || side % config.scale_factor != 0
        {
            return Err(checkpoint.error(format!(
                "tiles of {} pixels do not fit image_size {} and scale_factor {} in {CONFIG}; restore the published max_image_size",
                tiling.tile(), vision.image_size, config.scale_factor
            )));
        }
        Ok(Box::new(Self { config, tiling }))
    }
}

impl VlmFamily for Idefics3 {
    fn context_length(&self) -> usize {
        self.config.text_config.max_position_embeddings
    }

    fn image_placeholder(&self) -> &str {
        IMAGE
    }

    fn image_token_id(&self) -> u32 {
        self.config.image_token_id
    }

    fn image_prompt(&self, size: (u32, u32), detail: Detail) -> ImagePrompt {
        let per_tile =
            (self.config.vision_config.patches_per_side() / self.config.scale_factor).pow(2);
        let (tile, (columns, rows)) = (
            IMAGE.repeat(per_tile),
            self.tiling.grid(size, detail).unwrap_or_default(),
        );
        let mut text = String::new();
        for row in 1..=rows {
            text.extend(
                (1..=columns).map(|column| format!("{BORDER}<row_{row}_col_{column}>{tile}")),
            );
            text.push_str(if row == rows { "\n\n" } else { "\n" });
        }
        text.push_str(&format!("{BORDER}<global-img>{tile}{BORDER}"));
        ImagePrompt {
            text,
            tokens: (rows * columns + 1) * per_tile,
        }
    }

    fn patches(&self, image: &RgbImage, detail: Detail) -> Result<Tensor> {
        self.tiling.pixels.patches(
            &self.tiling.tiles(image, detail),
            self.config.vision_config.patch_size.get(),
        )
    }

    fn load(&self, weights: &Weights) -> Result<(Box<dyn ImageTower>, Decoder)> {
        let Config {
            text_config,
            vision_config,
            ..
        } = &self.config;
        let (model, scale) = (weights.at("model"), self.config.scale_factor.get());
        let shuffled = vision_config.encoder.hidden_size * scale * scale;
        let tower = Tower {
            vision_model: VisionTransformer::load(&model.at("vision_model"), vision_config)?,
            projection: model.linear(
                "connector.modality_projection.proj",
                shuffled,
                text_config.hidden_size,
                false,
            )?,
            side: vision_config.patches_per_side(),
            scale,
        };
        let text = model.at("text_model");
        let head = if self.config.tie_word_embeddings {
            weights.ignore("lm_head");
            text.at("embed_tokens")
        } else {
            weights.at("lm_head")
        };
        Ok((Box::new(tower), Decoder::load(&text, &head, text_config)?))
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
    fn forward(&self, patches: &Tensor) -> Result<Tensor> {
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

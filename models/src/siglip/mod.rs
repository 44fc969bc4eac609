//! SigLIP: an image tower and a text tower whose outputs share one space.

mod towers;

use serde::Deserialize;
use towers::{SiglipImageTower, SiglipTextTower};
use vlrig_kernels::Filter;
use vlrig_media::RgbImage;

use crate::Result;
use crate::checkpoint::{CONFIG, Checkpoint, Weights};
use crate::encoder::{EncoderConfig, VisionConfig};
use crate::family::{EmbedderFamily, ImageTower, TextTower};
use crate::patches::{PixelSettings, resize};
use crate::prompt::Tokenizer;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    text_config: TextConfig,
    vision_config: VisionConfig,
}

#[derive(Deserialize)]
#[serde(default)]
struct TextConfig {
    #[serde(flatten)]
    encoder: EncoderConfig,
    vocab_size: usize,
    max_position_embeddings: usize,
    projection_size: Option<usize>,
}

impl Default for TextConfig {
    fn default() -> Self {
        Self {
            encoder: EncoderConfig::default(),
            vocab_size: 32_000,
            max_position_embeddings: 64,
            projection_size: None,
        }
    }
}

pub struct Siglip {
    config: Config,
    pixels: PixelSettings,
    tokenizer: Tokenizer,
    pad_id: u32,
}

impl Siglip {
    pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn EmbedderFamily>> {
        let config: Config = checkpoint.json(CONFIG)?;
        if config.vision_config.patches_per_side() == 0
            || config.text_config.max_position_embeddings == 0
        {
            return Err(checkpoint.error(format!(
                "{CONFIG} leaves no room for a patch or a token; compare it with the published one"
            )));
        }
        let tokenizer = Tokenizer::open(checkpoint)?;
        let pad_id = tokenizer.named_id("pad_token").ok_or_else(|| {
            checkpoint.error("tokenizer_config.json names no pad_token; restore the published file")
        })?;
        Ok(Box::new(Self {
            config,
            pixels: checkpoint.image_settings()?,
            tokenizer,
            pad_id,
        }))
    }
}

impl EmbedderFamily for Siglip {
    fn patches(&self, image: &RgbImage) -> Result<candle_core::Tensor> {
        let VisionConfig {
            image_size,
            patch_size,
            ..
        } = self.config.vision_config;
        let filter = self.pixels.resample.unwrap_or(Filter::Bicubic);
        self.pixels.patches(
            &[resize(image, (image_size, image_size), filter)],
            patch_size.get(),
        )
    }

    /// The tower pools its last position and was trained without a mask, so every text is padded
    /// to the full length.
    fn token_ids(&self, text: &str) -> Result<Vec<u32>> {
        // transformers drops all ASCII punctuation, while tokenizer.json keeps `<`, `>` and `/`.
        let drops_punctuation = self.tokenizer.is_class("SiglipTokenizer");
        let text = text.replace(|c: char| drops_punctuation && c.is_ascii_punctuation(), "");
        let len = self.config.text_config.max_position_embeddings;
        let mut ids = self.tokenizer.encode_sentence(&text, len)?;
        ids.resize(len, self.pad_id);
        Ok(ids)
    }

    fn load_image_tower(&self, weights: &Weights) -> Result<Box<dyn ImageTower>> {
        let weights = weights.at("vision_model");
        let tower = SiglipImageTower::load(&weights, &self.config.vision_config)?;
        weights.expect_all_used()?;
        Ok(Box::new(tower))
    }

    fn load_text_tower(&self, weights: &Weights) -> Result<Box<dyn TextTower>> {
        let weights = weights.at("text_model");
        let tower = SiglipTextTower::load(&weights, &self.config.text_config)?;
        weights.expect_all_used()?;
        Ok(Box::new(tower))
    }
}

//! Gemma 3: every image is stretched to a square, run through SigLIP and pooled to 256 tokens.

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::json;
use vlrig_kernels::Linear;
use vlrig_media::RgbImage;

use super::text::{self, Gemma3Text};
use crate::arch::ImageTower;
use crate::arch::memory_profile::{CacheProfile, FrameTokens, MemoryProfile, VlmProfile};
use crate::arch::vlm::VlmFamily;
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::decoder::{Decoder, DecoderSpec};
use crate::nn::encoder::{EncoderConfig, VisionConfig, VisionTransformer};
use crate::nn::layers::Norm;
use crate::nn::patches::{Patches, PixelSettings, Pixels};
use crate::text::{Layout, Markers, Tokenizer, Treatment, View};
use crate::types::{Image, Result};

#[derive(Deserialize)]
struct Config {
    text_config: Gemma3Text,
    vision_config: VisionConfig,
    mm_tokens_per_image: usize,
    boi_token_index: u32,
    eoi_token_index: u32,
    image_token_index: u32,
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct ImageSettings {
    #[serde(flatten)]
    pixels: PixelSettings,
    do_pan_and_scan: bool,
}

struct Gemma3 {
    config: Config,
    decoder: DecoderSpec,
    pixels: PixelSettings,
    start: String,
    soft_token: String,
    end: String,
}

fn read_config(checkpoint: &Checkpoint) -> Result<Config> {
    let defaults = json!({
        "mm_tokens_per_image": 256, "boi_token_index": 255_999, "eoi_token_index": 256_000,
        "image_token_index": 262_144, "vision_config": EncoderConfig::siglip_defaults(),
    });
    text::config(checkpoint, &[defaults, Gemma3Text::defaults()])
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    let config = read_config(checkpoint)?;
    let (decoder, vision) = (config.text_config.spec()?, &config.vision_config);
    let tokens = config.mm_tokens_per_image.max(1);
    let tower = vision.parameters() + vision.encoder.hidden_size * decoder.hidden_size;
    Ok(MemoryProfile {
        parameters: tower + decoder.parameters(checkpoint.ties_head(config.tie_word_embeddings)),
        activations: vision.patches().div_ceil(tokens) * vision.activations(),
        input_tokens: tokens,
        cache: CacheProfile::Sequences(Box::new(VlmProfile {
            tower_parameters: tower,
            visual_size: decoder.hidden_size,
            frame_tokens: FrameTokens::Fixed(tokens),
            decoder,
        })),
    })
}

pub fn open(checkpoint: &Checkpoint, tokenizer: &mut Tokenizer) -> Result<Box<dyn VlmFamily>> {
    let config = read_config(checkpoint)?;
    let settings: ImageSettings =
        checkpoint.image_settings(json!({"resample": 2, "do_pan_and_scan": false}))?;
    if settings.do_pan_and_scan {
        return Err(checkpoint.error(
            "do_pan_and_scan is not supported; turn it off in the image processor's settings",
        ));
    }
    if !config
        .vision_config
        .patches_per_side()
        .is_multiple_of(config.mm_tokens_per_image.isqrt())
    {
        return Err(checkpoint.error("mm_tokens_per_image does not divide the patches evenly; compare config.json with the published one"));
    }
    let mut token = |id| tokenizer.control_token(checkpoint, id);
    Ok(Box::new(Gemma3 {
        decoder: config.text_config.spec()?,
        pixels: settings.pixels,
        start: token(config.boi_token_index)?,
        soft_token: token(config.image_token_index)?,
        end: token(config.eoi_token_index)?,
        config,
    }))
}

impl VlmFamily for Gemma3 {
    fn decoder(&self) -> &DecoderSpec {
        &self.decoder
    }

    fn markers(&self) -> Markers {
        Markers {
            image: self.start.clone(),
            video: Vec::new(),
            visual_ids: vec![self.config.image_token_index],
        }
    }

    fn image_layout(&self, image: &Image, _: Treatment) -> Layout {
        let (side, tokens) = (
            self.config.vision_config.image_size(),
            self.config.mm_tokens_per_image.isqrt(),
        );
        let view = View::new(
            std::slice::from_ref(image),
            Treatment::Picture,
            (side, side),
            (tokens, tokens),
        );
        Layout {
            text: format!(
                "\n\n{}{}{}\n\n",
                self.start,
                self.soft_token.repeat(view.tokens()),
                self.end
            ),
            views: vec![view],
        }
    }

    fn pixels(&self, view: &View, frames: &[RgbImage]) -> Vec<Pixels> {
        vec![
            self.pixels
                .pixels(frames, view.size, self.config.vision_config.patch_size()),
        ]
    }

    fn load(&self, weights: &Weights) -> Result<(Box<dyn ImageTower>, Decoder)> {
        let vision = &self.config.vision_config;
        let tower = weights.at("vision_tower");
        let (projector, hidden_size) = (
            weights.at("multi_modal_projector"),
            vision.encoder.hidden_size,
        );
        let tower = Tower {
            vision_model: VisionTransformer::load(&tower, vision)?,
            kernel: vision.patches_per_side() / self.config.mm_tokens_per_image.isqrt(),
            norm: Norm::rms_plus_one(
                &projector.at("mm_soft_emb_norm"),
                hidden_size,
                vision.encoder.layer_norm_eps,
            )?,
            // Stored as [inputs, outputs].
            projection: weights.kernels.linear_over(
                &projector
                    .tensor(
                        "mm_input_projection_weight",
                        &[hidden_size, self.decoder.hidden_size],
                    )?
                    .t()?,
            )?,
        };
        let (text, head) = (
            weights.at("language_model.model"),
            weights.at("language_model"),
        );
        Ok((
            Box::new(tower),
            Decoder::load(&text, &head, self.config.tie_word_embeddings, &self.decoder)?,
        ))
    }
}

struct Tower {
    vision_model: VisionTransformer,
    kernel: usize,
    norm: Norm,
    projection: Linear,
}

impl ImageTower for Tower {
    fn forward(&self, patches: &Patches) -> Result<Tensor> {
        let x = self.vision_model.forward(&patches.values)?;
        let pooled = super::average_pool(&x, patches.grid.0, self.kernel)?.to_dtype(x.dtype())?;
        Ok(self.projection.forward(&self.norm.forward(&pooled)?)?)
    }
}

//! SAM 3's `config.json`, whether it is the detector's own or a video model's.

use std::num::{NonZeroU16, NonZeroUsize};

use serde::Deserialize;
use serde_json::{Value, json};
use vlrig_kernels::Activation;

use crate::checkpoint::{CONFIG, Checkpoint};
use crate::nn::encoder::{EncoderConfig, TextEncoderConfig};
use crate::nn::layers::activation_by_name;
use crate::nn::rope::RopeConfig;
use crate::types::Result;

/// Outside its two towers, SAM 3 leaves its norms at torch's default whatever the config says.
pub const NORM_EPS: f32 = 1e-5;
/// The pixel decoder's norms divide the channels into this many groups.
pub const NORM_GROUPS: usize = 8;
/// Seven times the published model's, and low enough for its tables to fit in memory.
const MAX_PATCHES_PER_SIDE: usize = 512;

#[derive(Deserialize)]
pub struct Config {
    pub vision_config: VisionConfig,
    pub text_config: TextEncoderConfig,
    pub detr_encoder_config: DetrConfig,
    pub detr_decoder_config: DecoderConfig,
    pub mask_decoder_config: MaskConfig,
}

#[derive(Deserialize)]
pub struct VisionConfig {
    pub backbone_config: BackboneConfig,
    /// Also the width of everything after the towers.
    pub fpn_hidden_size: usize,
    scale_factors: Vec<f32>,
}

#[derive(Deserialize)]
pub struct BackboneConfig {
    #[serde(flatten)]
    pub encoder: EncoderConfig,
    #[serde(flatten)]
    pub rope: RopeConfig,
    image_size: NonZeroU16,
    patch_size: NonZeroU16,
    pretrain_image_size: usize,
    pub window_size: NonZeroUsize,
    pub global_attn_indexes: Vec<usize>,
}

#[derive(Deserialize)]
pub struct DetrConfig {
    num_layers: NonZeroUsize,
    num_attention_heads: NonZeroUsize,
    intermediate_size: usize,
    #[serde(deserialize_with = "activation_by_name")]
    hidden_act: Activation,
}

#[derive(Deserialize)]
pub struct DecoderConfig {
    #[serde(flatten)]
    pub layers: DetrConfig,
    pub num_queries: NonZeroUsize,
}

#[derive(Deserialize)]
pub struct MaskConfig {
    pub num_attention_heads: NonZeroUsize,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let mut values: Value = checkpoint.json(CONFIG)?;
        if let Some(detector) = values.get_mut("detector_config") {
            values = detector.take();
        }
        let detr = json!({
            "num_layers": 6, "num_attention_heads": 8, "intermediate_size": 2048,
            "hidden_act": "relu", "num_queries": 200,
        });
        let defaults = json!({
            "vision_config": {
                "fpn_hidden_size": 256, "scale_factors": [4.0, 2.0, 1.0, 0.5],
                "backbone_config": {
                    "hidden_size": 1024, "intermediate_size": 4736, "num_hidden_layers": 32,
                    "num_attention_heads": 16, "hidden_act": "gelu", "layer_norm_eps": 1e-6,
                    "image_size": 1008, "patch_size": 14, "pretrain_image_size": 336,
                    "window_size": 24, "global_attn_indexes": [7, 15, 23, 31], "rope_theta": 1e4,
                },
            },
            "text_config": {
                "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24,
                "num_attention_heads": 16, "hidden_act": "gelu", "layer_norm_eps": 1e-5,
                "vocab_size": 49_408, "max_position_embeddings": 32,
            },
            "detr_encoder_config": detr,
            "detr_decoder_config": detr,
            "mask_decoder_config": {"num_attention_heads": 8},
        });
        let config: Self = checkpoint.settings(CONFIG, values, &[defaults])?;
        match config.fault() {
            Some(fault) => Err(checkpoint.error(format!(
                "cannot use {CONFIG}: {fault}; compare it with the published one"
            ))),
            None => Ok(config),
        }
    }

    pub fn hidden_size(&self) -> usize {
        self.vision_config.fpn_hidden_size
    }

    /// What is wrong, among the things that no tensor's shape would show.
    fn fault(&self) -> Option<String> {
        let (vision, hidden_size) = (&self.vision_config, self.hidden_size());
        let (backbone, sides) = (&vision.backbone_config, 1..=MAX_PATCHES_PER_SIDE);
        let (side, window) = (backbone.patches_per_side(), backbone.window_size.get());
        if !sides.contains(&side) || !sides.contains(&window) {
            return Some(format!(
                "an image is {side} patches wide and a window {window}, but each must be from 1 to {MAX_PATCHES_PER_SIDE}"
            ));
        }
        if vision.levels().is_empty() || !vision.levels().iter().all(|f| [1., 2., 4.].contains(f)) {
            return Some(format!(
                "scale_factors is {:?}, but there must be several, and all but the last 1, 2 or 4",
                vision.scale_factors
            ));
        }
        let vit_heads = backbone.encoder.num_attention_heads.get();
        // A head of the backbone turns pairs of dimensions along each of two axes.
        let divisions = [
            (backbone.encoder.hidden_size, vit_heads.saturating_mul(4)),
            (hidden_size, NORM_GROUPS),
            (
                hidden_size,
                self.detr_encoder_config.num_attention_heads.get(),
            ),
            (
                hidden_size,
                self.detr_decoder_config.layers.num_attention_heads.get(),
            ),
            (
                hidden_size,
                self.mask_decoder_config.num_attention_heads.get(),
            ),
        ];
        divisions
            .into_iter()
            .find(|&(width, parts)| !width.is_multiple_of(parts))
            .map(|(width, parts)| format!("a width of {width} does not divide into {parts} parts"))
    }
}

impl VisionConfig {
    /// The scales that the detector reads, finest first. It drops the pyramid's last.
    pub fn levels(&self) -> &[f32] {
        &self.scale_factors[..self.scale_factors.len().saturating_sub(1)]
    }
}

impl BackboneConfig {
    pub fn image_size(&self) -> usize {
        self.image_size.get().into()
    }

    pub fn patch_size(&self) -> usize {
        self.patch_size.get().into()
    }

    pub fn patches_per_side(&self) -> usize {
        self.image_size() / self.patch_size()
    }

    /// The side of the position table, which is laid over the image like tiles. At least one, so
    /// that a config with none fails on the table's shape.
    pub fn positions_per_side(&self) -> usize {
        (self.pretrain_image_size / self.patch_size()).clamp(1, u16::MAX.into())
    }
}

impl DetrConfig {
    pub fn with_hidden_size(&self, hidden_size: usize) -> EncoderConfig {
        EncoderConfig {
            hidden_size,
            intermediate_size: self.intermediate_size,
            num_hidden_layers: self.num_layers.get(),
            num_attention_heads: self.num_attention_heads,
            hidden_act: self.hidden_act,
            layer_norm_eps: NORM_EPS,
        }
    }
}

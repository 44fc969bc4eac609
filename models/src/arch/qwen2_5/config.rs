//! Qwen2.5-VL's `config.json`, with transformers' defaults for what it leaves out.

use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::json;
use vlrig_kernels::Activation;

use crate::arch::qwen::Patching;
use crate::checkpoint::{CONFIG, Checkpoint};
use crate::nn::decoder::{AttentionSpec, DecoderConfig, DecoderSpec, MixerSpec};
use crate::nn::layers::activation_by_name;
use crate::nn::rope::{Rope, RopeConfig};
use crate::types::Result;

#[derive(Deserialize)]
pub struct Config {
    text_config: Text,
    pub vision_config: VisionConfig,
    pub image_token_id: u32,
    pub video_token_id: u32,
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct Text {
    #[serde(flatten)]
    common: DecoderConfig,
    #[serde(flatten)]
    rope: RopeConfig,
    use_sliding_window: bool,
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
pub struct VisionConfig {
    pub depth: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_heads: NonZeroUsize,
    #[serde(deserialize_with = "activation_by_name")]
    pub hidden_act: Activation,
    #[serde(flatten)]
    pub patching: Patching,
    /// In pixels.
    pub window_size: usize,
    pub fullatt_block_indexes: Vec<usize>,
    /// How many positions a second of video counts for.
    pub tokens_per_second: f64,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let defaults = json!({
            "image_token_id": 151_655, "video_token_id": 151_656, "tie_word_embeddings": false,
            "text_config": {
                "vocab_size": 152_064, "num_key_value_heads": 8, "hidden_act": "silu",
                "rms_norm_eps": 1e-5, "max_position_embeddings": 32_768, "rope_theta": 1_000_000,
                "use_sliding_window": false, "tie_word_embeddings": false,
            },
            "vision_config": {
                "depth": 32, "hidden_size": 3584, "intermediate_size": 3420, "num_heads": 16,
                "hidden_act": "silu", "patch_size": 14, "spatial_merge_size": 2,
                "temporal_patch_size": 2, "window_size": 112, "tokens_per_second": 4,
                "fullatt_block_indexes": [7, 15, 23, 31],
            },
        });
        let config: Self =
            checkpoint.settings(CONFIG, checkpoint.config_with_text_section()?, &[defaults])?;
        match config.text_config.use_sliding_window {
            true => Err(checkpoint.error(format!(
                "use_sliding_window is not supported; turn it off in {CONFIG}, as the published models have it"
            ))),
            false => Ok(config),
        }
    }

    pub fn is_tied(&self) -> bool {
        self.tie_word_embeddings || self.text_config.tie_word_embeddings
    }

    pub fn decoder(&self) -> Result<DecoderSpec> {
        let Text { common, rope, .. } = &self.text_config;
        let parameters = rope.parameters();
        let rope = Rope::new(&parameters, common.heads().dim)?
            .in_runs(parameters.mrope_section.unwrap_or([16, 24, 24]))?;
        let attention = AttentionSpec {
            bias: true,
            output_bias: false,
            ..common.attention(rope)
        };
        Ok(common.decoder(vec![attention], |_| MixerSpec::Attention(0)))
    }
}

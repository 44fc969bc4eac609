//! PaddleOCR-VL's `config.json`, with transformers' defaults for what it leaves out.

use std::num::NonZeroU8;

use serde::Deserialize;
use serde_json::json;

use crate::checkpoint::{CONFIG, Checkpoint};
use crate::nn::decoder::{AttentionSpec, DecoderConfig, DecoderSpec, MixerSpec};
use crate::nn::encoder;
use crate::nn::rope::{Rope, RopeConfig, VisionRope};
use crate::types::Result;

#[derive(Deserialize)]
pub struct Config {
    pub text_config: Ernie,
    pub vision_config: VisionConfig,
    pub image_token_id: u32,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let defaults = json!({
            "image_token_id": 100_295,
            "text_config": {
                "vocab_size": 103_424, "hidden_size": 1024, "intermediate_size": 3072,
                "num_hidden_layers": 18, "num_attention_heads": 16, "num_key_value_heads": 2,
                "head_dim": 128, "hidden_act": "silu", "rms_norm_eps": 1e-5, "use_bias": false,
                "max_position_embeddings": 131_072, "rope_theta": 500_000,
            },
            "vision_config": {
                "hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27,
                "num_attention_heads": 16, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
                "image_size": 384, "patch_size": 14, "spatial_merge_size": 2,
                "rope_parameters": {"rope_theta": 10_000},
            },
        });
        checkpoint.settings(CONFIG, checkpoint.config_with_text_section()?, &[defaults])
    }
}

#[derive(Deserialize)]
pub struct Ernie {
    #[serde(flatten)]
    common: DecoderConfig,
    #[serde(flatten)]
    rope: RopeConfig,
    use_bias: bool,
}

impl Ernie {
    pub fn spec(&self) -> Result<DecoderSpec> {
        let parameters = self.rope.parameters();
        let rope = Rope::new(&parameters, self.common.heads().dim)?
            .in_runs(parameters.mrope_section.unwrap_or([16, 24, 24]))?;
        let attention = AttentionSpec {
            bias: self.use_bias,
            output_bias: self.use_bias,
            ..self.common.attention(rope)
        };
        Ok(DecoderSpec {
            mlp_bias: self.use_bias,
            ..self
                .common
                .decoder(vec![attention], |_| MixerSpec::Attention(0))
        })
    }
}

#[derive(Deserialize)]
pub struct VisionConfig {
    #[serde(flatten)]
    pub siglip: encoder::VisionConfig,
    spatial_merge_size: NonZeroU8,
    pub rope_parameters: VisionRope,
}

impl VisionConfig {
    /// Patches along the side of one visual token.
    pub fn merge(&self) -> usize {
        self.spatial_merge_size.get().into()
    }

    pub fn token_pixels(&self) -> usize {
        self.siglip.patch_size() * self.merge()
    }
}

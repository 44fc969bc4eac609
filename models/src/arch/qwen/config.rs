//! `config.json` for the two families, with transformers' defaults for what it leaves out.

use std::num::{NonZeroU8, NonZeroUsize};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use vlrig_kernels::Activation;

use crate::checkpoint::{CONFIG, Checkpoint};
use crate::nn::decoder::{
    AttentionSpec, DecoderConfig, DecoderSpec, DeltaSpec, ExpertsSpec, LayerType, MixerSpec,
    is_full,
};
use crate::nn::encoder::EncoderConfig;
use crate::nn::layers::activation_by_name;
use crate::nn::rope::{Rope, RopeConfig, VisionRope};
use crate::types::Result;

#[derive(Deserialize)]
pub struct Config<Text> {
    pub text_config: Text,
    pub vision_config: VisionConfig,
    pub image_token_id: u32,
    pub video_token_id: u32,
    pub vision_start_token_id: u32,
    pub vision_end_token_id: u32,
    #[serde(default)]
    pub tie_word_embeddings: bool,
}

impl<Text: DeserializeOwned> Config<Text> {
    /// `own` has the family's defaults.
    pub fn read(checkpoint: &Checkpoint, own: Value) -> Result<Self> {
        checkpoint.settings(CONFIG, checkpoint.json(CONFIG)?, &[own, vision_defaults()])
    }
}

pub fn qwen3_vl_defaults() -> Value {
    json!({
        "image_token_id": 151_655, "video_token_id": 151_656,
        "vision_start_token_id": 151_652, "vision_end_token_id": 151_653,
        "text_config": {
            "vocab_size": 151_936, "head_dim": 128, "hidden_act": "silu", "rms_norm_eps": 1e-6,
            "max_position_embeddings": 128_000, "rope_theta": 500_000,
        },
        "vision_config": {"deepstack_visual_indexes": [8, 16, 24]},
    })
}

pub fn qwen3_5_defaults() -> Value {
    json!({
        "image_token_id": 248_056, "video_token_id": 248_057,
        "vision_start_token_id": 248_053, "vision_end_token_id": 248_054,
        "text_config": {
            "vocab_size": 248_320, "head_dim": 256, "num_key_value_heads": 4, "hidden_act": "silu",
            "rms_norm_eps": 1e-6, "max_position_embeddings": 32_768, "rope_theta": 10_000,
            "partial_rotary_factor": 0.25, "full_attention_interval": 4,
            "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
            "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        },
        "vision_config": {"deepstack_visual_indexes": []},
    })
}

fn vision_defaults() -> Value {
    json!({"vision_config": {
        "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16,
        "hidden_act": "gelu_pytorch_tanh", "patch_size": 16, "spatial_merge_size": 2,
        "temporal_patch_size": 2, "num_position_embeddings": 2304,
        "rope_parameters": {"rope_theta": 10_000},
    }})
}

/// The fields of the mixtures of experts, which the dense models lack.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Experts {
    num_experts: Option<u16>,
    /// What transformers 5 saves that as.
    num_local_experts: Option<u16>,
    num_experts_per_tok: Option<u8>,
    moe_intermediate_size: Option<usize>,
    shared_expert_intermediate_size: Option<usize>,
    decoder_sparse_step: Option<usize>,
    mlp_only_layers: Option<Vec<usize>>,
}

impl Experts {
    fn add_to(&self, mut decoder: DecoderSpec) -> DecoderSpec {
        let experts = ExpertsSpec {
            count: self
                .num_experts
                .or(self.num_local_experts)
                .unwrap_or(0)
                .into(),
            top_k: self.num_experts_per_tok.unwrap_or(0).into(),
            intermediate_size: self.moe_intermediate_size.unwrap_or(0),
        };
        for (index, layer) in decoder.layers.iter_mut().enumerate() {
            let is_dense = self.mlp_only_layers.iter().flatten().any(|it| *it == index)
                || !(index + 1).is_multiple_of(self.decoder_sparse_step.unwrap_or(1));
            if experts.count > 0 && !is_dense {
                layer.experts = Some(experts);
                layer.intermediate_size = self.shared_expert_intermediate_size.unwrap_or(0);
            }
        }
        decoder
    }
}

#[derive(Deserialize)]
pub struct Qwen3Text {
    #[serde(flatten)]
    common: DecoderConfig,
    #[serde(flatten)]
    rope: RopeConfig,
    #[serde(flatten)]
    experts: Experts,
}

impl Qwen3Text {
    pub fn spec(&self) -> Result<DecoderSpec> {
        let mut rope = self.rope.parameters();
        rope.mrope_section.get_or_insert([24, 20, 20]);
        let attention = AttentionSpec {
            qk_norm: true,
            ..self
                .common
                .attention(Rope::new(&rope, self.common.heads().dim)?)
        };
        let dense = (self.common).decoder(vec![attention], |_| MixerSpec::Attention(0));
        Ok(self.experts.add_to(dense))
    }
}

#[derive(Deserialize)]
pub struct Qwen35Text {
    #[serde(flatten)]
    common: DecoderConfig,
    #[serde(flatten)]
    rope: RopeConfig,
    #[serde(flatten)]
    experts: Experts,
    partial_rotary_factor: f64,
    layer_types: Option<Vec<LayerType>>,
    full_attention_interval: usize,
    linear_conv_kernel_dim: NonZeroUsize,
    linear_key_head_dim: usize,
    linear_value_head_dim: usize,
    linear_num_key_heads: usize,
    linear_num_value_heads: usize,
}

impl Qwen35Text {
    pub fn spec(&self) -> Result<DecoderSpec> {
        let mut rope = self.rope.parameters();
        rope.mrope_section.get_or_insert([11, 11, 10]);
        rope.partial_rotary_factor
            .get_or_insert(self.partial_rotary_factor);
        let attention = AttentionSpec {
            qk_norm: true,
            output_gate: true,
            ..self
                .common
                .attention(Rope::new(&rope, self.common.heads().dim)?)
        };
        let delta = DeltaSpec {
            num_key_heads: self.linear_num_key_heads,
            num_value_heads: self.linear_num_value_heads,
            key_head_dim: self.linear_key_head_dim,
            value_head_dim: self.linear_value_head_dim,
            conv_kernel_dim: self.linear_conv_kernel_dim.get(),
        };
        let mixer = |index| match is_full(
            self.layer_types.as_deref(),
            self.full_attention_interval,
            index,
        ) {
            true => MixerSpec::Attention(0),
            false => MixerSpec::Delta(delta),
        };
        Ok(DecoderSpec {
            norms_add_one: true,
            ..(self.experts).add_to(self.common.decoder(vec![attention], mixer))
        })
    }
}

#[derive(Deserialize)]
pub struct VisionConfig {
    depth: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_heads: NonZeroUsize,
    #[serde(deserialize_with = "activation_by_name")]
    hidden_act: Activation,
    #[serde(flatten)]
    pub patching: Patching,
    pub num_position_embeddings: NonZeroUsize,
    pub deepstack_visual_indexes: Vec<usize>,
    pub rope_parameters: VisionRope,
}

/// How Qwen's towers cut a picture up.
#[derive(Deserialize)]
pub struct Patching {
    patch_size: NonZeroU8,
    spatial_merge_size: NonZeroU8,
    temporal_patch_size: NonZeroU8,
}

impl Patching {
    pub fn patch(&self) -> usize {
        self.patch_size.get().into()
    }

    /// Patches along the side of one visual token.
    pub fn merge(&self) -> usize {
        self.spatial_merge_size.get().into()
    }

    pub fn token_pixels(&self) -> usize {
        self.patch() * self.merge()
    }

    pub fn frames_per_patch(&self) -> usize {
        self.temporal_patch_size.get().into()
    }
}

impl VisionConfig {
    pub fn encoder(&self) -> EncoderConfig {
        EncoderConfig {
            hidden_size: self.hidden_size,
            intermediate_size: self.intermediate_size,
            num_hidden_layers: self.depth,
            num_attention_heads: self.num_heads,
            hidden_act: self.hidden_act,
            layer_norm_eps: 1e-6,
        }
    }
}

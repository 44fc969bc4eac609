//! The decoder's configuration, under the names that transformers' text models share.

use std::num::NonZeroUsize;

use serde::Deserialize;
use vlrig_kernels::{Activation, Heads};

use super::rope::RopeConfig;
use crate::layers::activation_by_name;

/// Published configs leave out fields that have their default value, which here is Llama's.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct DecoderConfig {
    pub model_type: String,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    #[serde(deserialize_with = "activation_by_name")]
    pub hidden_act: Activation,
    pub rms_norm_eps: f32,
    pub max_position_embeddings: usize,
    pub attention_bias: bool,
    pub mlp_bias: bool,
    #[serde(flatten)]
    pub rope: RopeConfig,
}

impl Default for DecoderConfig {
    fn default() -> Self {
        Self {
            model_type: "llama".into(),
            vocab_size: 32_000,
            hidden_size: 4096,
            intermediate_size: 11_008,
            num_hidden_layers: 32,
            num_attention_heads: const { NonZeroUsize::new(32).unwrap() },
            num_key_value_heads: None,
            head_dim: None,
            hidden_act: Activation::Silu,
            rms_norm_eps: 1e-6,
            max_position_embeddings: 2048,
            attention_bias: false,
            mlp_bias: false,
            rope: RopeConfig::default(),
        }
    }
}

impl DecoderConfig {
    pub fn heads(&self) -> Heads {
        let query = self.num_attention_heads.get();
        let dim = self.head_dim.unwrap_or(self.hidden_size / query);
        Heads {
            query,
            key_value: self.num_key_value_heads.unwrap_or(query),
            dim,
            scale: (dim as f32).sqrt().recip(),
        }
    }
}

//! The fields that transformers' text configs share, and the plain decoder that they describe.

use std::num::NonZeroUsize;

use serde::Deserialize;
use vlrig_kernels::{Activation, Heads};

use super::{AttentionSpec, DecoderSpec, LayerSpec, MixerSpec};
use crate::nn::layers::activation_by_name;
use crate::nn::rope::Rope;

#[derive(Deserialize)]
pub struct DecoderConfig {
    vocab_size: usize,
    pub hidden_size: usize,
    /// A model whose layers all have experts may lack it.
    #[serde(default)]
    intermediate_size: usize,
    /// Narrow, so that a damaged config cannot ask for billions of layers.
    pub num_hidden_layers: u8,
    num_attention_heads: NonZeroUsize,
    num_key_value_heads: Option<NonZeroUsize>,
    head_dim: Option<NonZeroUsize>,
    #[serde(deserialize_with = "activation_by_name")]
    hidden_act: Activation,
    rms_norm_eps: f32,
    max_position_embeddings: usize,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
}

impl DecoderConfig {
    pub fn heads(&self) -> Heads {
        let query = self.num_attention_heads.get();
        let dim = self
            .head_dim
            .map_or(self.hidden_size / query, NonZeroUsize::get);
        Heads {
            query,
            key_value: self.num_key_value_heads.map_or(query, NonZeroUsize::get),
            dim,
            scale: (dim as f32).sqrt().recip(),
        }
    }

    /// Llama's attention, for a family to amend.
    pub fn attention(&self, rope: Rope) -> AttentionSpec {
        AttentionSpec {
            heads: self.heads(),
            rope,
            bias: self.attention_bias,
            output_bias: self.attention_bias,
            window: None,
            bidirectional_images: false,
            qk_norm: false,
            value_norm: false,
            values_from_keys: false,
            output_gate: false,
        }
    }

    /// Llama's decoder with `mixer(index)` in each layer, for a family to amend.
    pub fn decoder(
        &self,
        attentions: Vec<AttentionSpec>,
        mixer: impl Fn(usize) -> MixerSpec,
    ) -> DecoderSpec {
        let layer = |index| LayerSpec {
            mixer: mixer(index),
            intermediate_size: self.intermediate_size,
            experts: None,
        };
        DecoderSpec {
            vocab_size: self.vocab_size,
            hidden_size: self.hidden_size,
            context: self.max_position_embeddings,
            activation: self.hidden_act,
            mlp_bias: self.mlp_bias,
            rms_norm_eps: self.rms_norm_eps,
            norms_add_one: false,
            norms_after_branches: false,
            scaled_embeddings: false,
            layer_scalars: false,
            per_layer_inputs: None,
            logit_cap: None,
            pad_token_id: 0,
            attentions,
            layers: (0..self.num_hidden_layers.into()).map(layer).collect(),
        }
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
pub enum LayerType {
    #[serde(rename = "full_attention")]
    Full,
    #[serde(rename = "sliding_attention")]
    Sliding,
    #[serde(rename = "linear_attention")]
    Linear,
}

/// Whether layer `index` has full attention: as `listed`, or else if it ends a `period`.
pub fn is_full(listed: Option<&[LayerType]>, period: usize, index: usize) -> bool {
    listed
        .and_then(|types| types.get(index))
        .map_or((index + 1).is_multiple_of(period), |kind| {
            *kind == LayerType::Full
        })
}

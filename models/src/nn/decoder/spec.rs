//! A decoder's structure as plain data. A family describes its variant here and writes no layers.

use vlrig_kernels::{Activation, Heads};

use crate::nn::rope::Rope;

#[derive(Clone)]
pub struct DecoderSpec {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub context: usize,
    pub activation: Activation,
    pub mlp_bias: bool,
    pub rms_norm_eps: f32,
    /// Norms multiply by one plus their stored weight.
    pub norms_add_one: bool,
    /// Each branch is normalised again before it joins the residual.
    pub norms_after_branches: bool,
    /// Token embeddings, but not visual tokens, are multiplied by the root of the width.
    pub scaled_embeddings: bool,
    /// Each layer ends by multiplying by a stored number.
    pub layer_scalars: bool,
    pub per_layer_inputs: Option<PerLayerSpec>,
    /// Logits become `cap * tanh(logits / cap)`.
    pub logit_cap: Option<f64>,
    /// Looked up in place of a visual token, whose own id may lie outside the vocabulary.
    pub pad_token_id: u32,
    /// Layers name these by index, and share the masks and angles of a step.
    pub attentions: Vec<AttentionSpec>,
    pub layers: Vec<LayerSpec>,
}

#[derive(Clone, Copy)]
pub struct LayerSpec {
    pub mixer: MixerSpec,
    /// Of the MLP that every token goes through; zero if there is none beside the experts.
    pub intermediate_size: usize,
    pub experts: Option<ExpertsSpec>,
}

#[derive(Clone, Copy)]
pub struct ExpertsSpec {
    pub count: usize,
    /// How many each token goes to.
    pub top_k: usize,
    pub intermediate_size: usize,
}

#[derive(Clone, Copy)]
pub enum MixerSpec {
    Attention(usize),
    /// Has queries only, and reads the keys and values of the last layer with this attention.
    SharedAttention(usize),
    Delta(DeltaSpec),
}

#[derive(Clone)]
pub struct AttentionSpec {
    pub heads: Heads,
    pub rope: Rope,
    /// On queries, keys and values.
    pub bias: bool,
    pub output_bias: bool,
    /// How far back a token sees, itself included.
    pub window: Option<usize>,
    /// A visual token also sees the later tokens of its image.
    pub bidirectional_images: bool,
    /// Queries and keys are normalised by head, before RoPE.
    pub qk_norm: bool,
    /// Values are normalised by head, without a weight.
    pub value_norm: bool,
    /// Values come from the key projection.
    pub values_from_keys: bool,
    /// The query projection also gives a sigmoid gate on each head's output.
    pub output_gate: bool,
}

#[derive(Clone, Copy)]
pub struct DeltaSpec {
    pub num_key_heads: usize,
    pub num_value_heads: usize,
    pub key_head_dim: usize,
    pub value_head_dim: usize,
    pub conv_kernel_dim: usize,
}

#[derive(Clone, Copy)]
pub struct PerLayerSpec {
    pub vocab_size: usize,
    pub hidden_size: usize,
}

impl DecoderSpec {
    /// Whether an image's tokens must go through in one step.
    pub fn needs_whole_images(&self) -> bool {
        self.attentions
            .iter()
            .any(|attention| attention.bidirectional_images)
    }

    /// Whether visual tokens take positions by row and column.
    pub fn has_spatial_positions(&self) -> bool {
        self.attentions
            .iter()
            .any(|attention| attention.rope.is_spatial())
    }
}

impl AttentionSpec {
    pub(super) fn kv_size(&self) -> usize {
        self.heads.key_value * self.heads.dim
    }
}

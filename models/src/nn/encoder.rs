//! The pre-norm transformer encoder of SigLIP, CLIP, Whisper and the vision towers built like them.

use std::num::{NonZeroU16, NonZeroUsize};

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::{Value, json};
use vlrig_kernels::{Activation, AttentionPlan, Heads, Kernels, Linear, Sequence};

use crate::checkpoint::Weights;
use crate::nn::layers::{Norm, activation_by_name, add_positions};
use crate::nn::rope::Angles;
use crate::types::Result;

#[derive(Deserialize)]
pub struct EncoderConfig {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: NonZeroUsize,
    #[serde(deserialize_with = "activation_by_name")]
    pub hidden_act: Activation,
    pub layer_norm_eps: f32,
}

impl EncoderConfig {
    /// SigLIP's values, for the fields that published configs leave out.
    pub fn siglip_defaults() -> Value {
        json!({
            "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
            "num_attention_heads": 12, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
            "image_size": 224, "patch_size": 16, "vocab_size": 32_000, "max_position_embeddings": 64,
        })
    }

    pub fn heads(&self) -> Heads {
        heads(self.hidden_size, self.num_attention_heads)
    }

    /// Of the layers alone.
    pub fn parameters(&self) -> usize {
        let (hidden, intermediate_size) = (self.hidden_size, self.intermediate_size);
        self.num_hidden_layers
            * (hidden * (4 * hidden + 2 * intermediate_size + 9) + intermediate_size)
    }

    /// The most values alive at once for a token whose input has `inputs`. That input is there
    /// twice, as each image's own and joined.
    pub fn activations(&self, inputs: usize) -> usize {
        10 * self.hidden_size + self.intermediate_size + 2 * inputs
    }

    pub fn norm(&self, weights: &Weights, name: &str) -> Result<Norm> {
        Norm::layer(&weights.at(name), self.hidden_size, self.layer_norm_eps)
    }
}

/// `num_heads` heads that share `hidden_size` columns.
pub fn heads(hidden_size: usize, num_heads: NonZeroUsize) -> Heads {
    let dim = hidden_size / num_heads;
    Heads {
        query: num_heads.get(),
        key_value: num_heads.get(),
        dim,
        scale: (dim as f32).sqrt().recip(),
    }
}

/// Linear layers with an activation between each and the next.
pub struct Mlp {
    hidden: Vec<Linear>,
    activation: Activation,
    last: Linear,
}

impl Mlp {
    /// A transformer layer's. The two layers' names are `prefix` and then `fc1` or `fc2`.
    pub fn load(weights: &Weights, prefix: &str, config: &EncoderConfig) -> Result<Self> {
        let (hidden_size, intermediate_size) = (config.hidden_size, config.intermediate_size);
        let name = |index| format!("{prefix}fc{}", index + 1);
        Self::named(
            weights,
            name,
            &[hidden_size, intermediate_size, hidden_size],
            config.hidden_act,
        )
    }

    /// A layer from each of `sizes` to the next. `name` is given its index.
    pub fn named(
        weights: &Weights,
        name: impl Fn(usize) -> String,
        sizes: &[usize],
        activation: Activation,
    ) -> Result<Self> {
        let layer = |index| weights.linear(&name(index), sizes[index], sizes[index + 1], true);
        let last = sizes.len() - 2;
        Ok(Self {
            hidden: (0..last).map(layer).collect::<Result<_>>()?,
            activation,
            last: layer(last)?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.last.forward(&self.through_hidden(x)?)?)
    }

    /// `residual + self(x)`.
    pub fn forward_added(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        let hidden = self.through_hidden(x)?;
        Ok(self.last.forward_added(&hidden, residual)?)
    }

    fn through_hidden(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        let step = |x, layer: &Linear| layer.forward_activated(&x, self.activation);
        self.hidden.iter().try_fold(x.clone(), step)
    }
}

pub struct EncoderLayer {
    pub kernels: Kernels,
    pub head_dim: usize,
    pub norm1: Norm,
    pub qkv: Linear,
    pub out_proj: Linear,
    pub norm2: Norm,
    pub mlp: Mlp,
}

impl EncoderLayer {
    pub fn forward(
        &self,
        x: &Tensor,
        plan: &AttentionPlan,
        angles: Option<&Angles>,
    ) -> Result<Tensor> {
        self.finish(self.attend(&self.norm1.forward(x)?, plan, angles)?, x)
    }

    /// From the output of `norm1` to the input of `out_proj`.
    pub fn attend(
        &self,
        normed: &Tensor,
        plan: &AttentionPlan,
        angles: Option<&Angles>,
    ) -> Result<Tensor> {
        let qkv = self.qkv.forward(normed)?;
        attend_to_self(&self.kernels, &qkv, self.head_dim, plan, angles)
    }

    /// The rest of the layer whose input was `x`.
    pub fn finish(&self, attended: Tensor, x: &Tensor) -> Result<Tensor> {
        let (x, normed) = self
            .out_proj
            .forward_added_normed(&attended, x, &self.norm2.weights)?;
        drop(attended);
        self.mlp.forward_added(&normed, &x)
    }
}

/// Attention over queries, keys and values that lie side by side, with RoPE given `angles`.
pub fn attend_to_self(
    kernels: &Kernels,
    qkv: &Tensor,
    head_dim: usize,
    plan: &AttentionPlan,
    angles: Option<&Angles>,
) -> Result<Tensor> {
    let hidden_size = qkv.dim(1)? / 3;
    let mut qk = qkv.narrow(1, 0, 2 * hidden_size)?;
    if let Some(angles) = angles {
        qk = kernels.rope(&qk, head_dim, &angles.cos, &angles.sin)?;
    }
    let (q, k, v) = (
        qk.narrow(1, 0, hidden_size)?,
        qk.narrow(1, hidden_size, hidden_size)?,
        qkv.narrow(1, 2 * hidden_size, hidden_size)?,
    );
    Ok(kernels.attention(&q, &k, &v, plan)?)
}

/// Sequences of `len` rows stacked in `rows`, each of which attends to all of itself.
pub fn stacked(rows: usize, len: usize) -> Vec<Sequence> {
    (0..rows)
        .step_by(len)
        .map(|first| Sequence::full(len, first..first + len))
        .collect()
}

pub struct Encoder {
    kernels: Kernels,
    heads: Heads,
    layers: Vec<EncoderLayer>,
}

impl Encoder {
    pub fn new(kernels: &Kernels, heads: Heads, layers: Vec<EncoderLayer>) -> Self {
        Self {
            kernels: kernels.clone(),
            heads,
            layers,
        }
    }

    pub fn load(weights: &Weights, config: &EncoderConfig) -> Result<Self> {
        let hidden_size = config.hidden_size;
        let layer = |index| {
            let weights = weights.at("layers").at(index);
            let attention = weights.at("self_attn");
            Ok(EncoderLayer {
                kernels: weights.kernels.clone(),
                head_dim: config.heads().dim,
                norm1: config.norm(&weights, "layer_norm1")?,
                qkv: attention.merged_linear(
                    &[
                        ("q_proj", hidden_size),
                        ("k_proj", hidden_size),
                        ("v_proj", hidden_size),
                    ],
                    &[hidden_size],
                    true,
                )?,
                out_proj: attention.linear("out_proj", hidden_size, hidden_size, true)?,
                norm2: config.norm(&weights, "layer_norm2")?,
                mlp: Mlp::load(&weights, "mlp.", config)?,
            })
        };
        let layers = (0..config.num_hidden_layers)
            .map(layer)
            .collect::<Result<_>>()?;
        Ok(Self::new(weights.kernels, config.heads(), layers))
    }

    pub fn forward(&self, x: Tensor, sequences: Vec<Sequence>) -> Result<Tensor> {
        self.forward_rotated(x, sequences, None)
    }

    /// With RoPE on queries and keys, given `angles`.
    pub fn forward_rotated(
        &self,
        x: Tensor,
        sequences: Vec<Sequence>,
        angles: Option<&Angles>,
    ) -> Result<Tensor> {
        let plan = self.kernels.plan_attention(self.heads, sequences)?;
        self.layers
            .iter()
            .try_fold(x, |x, layer| layer.forward(&x, &plan, angles))
    }

    pub fn forward_stacked(&self, x: Tensor, len: usize) -> Result<Tensor> {
        let sequences = stacked(x.dim(0)?, len);
        self.forward(x, sequences)
    }
}

#[derive(Deserialize)]
pub struct TextEncoderConfig {
    #[serde(flatten)]
    pub encoder: EncoderConfig,
    pub vocab_size: usize,
    pub max_position_embeddings: NonZeroUsize,
    /// SigLIP's alone. CLIP gives one width for both towers.
    pub projection_size: Option<usize>,
}

impl TextEncoderConfig {
    pub fn parameters(&self) -> usize {
        let rows = self.vocab_size + self.max_position_embeddings.get();
        self.encoder.parameters() + rows * self.encoder.hidden_size
    }
}

#[derive(Deserialize)]
pub struct VisionConfig {
    #[serde(flatten)]
    pub encoder: EncoderConfig,
    image_size: NonZeroU16,
    patch_size: NonZeroU16,
}

impl VisionConfig {
    pub fn image_size(&self) -> usize {
        self.image_size.get().into()
    }

    pub fn patch_size(&self) -> usize {
        self.patch_size.get().into()
    }

    /// At least one, so that a config with none fails on the shape of its position table.
    pub fn patches_per_side(&self) -> usize {
        (self.image_size() / self.patch_size()).max(1)
    }

    pub fn patches(&self) -> usize {
        self.patches_per_side().pow(2)
    }

    pub fn parameters(&self) -> usize {
        let rows = 3 * self.patch_size().pow(2) + self.patches() + 8;
        self.encoder.parameters() + rows * self.encoder.hidden_size
    }

    /// For each patch.
    pub fn activations(&self) -> usize {
        self.encoder.activations(3 * self.patch_size().pow(2))
    }
}

/// SigLIP's tower: square images at the size it was trained on, to one vector a patch.
pub struct VisionTransformer {
    patch_embedding: Linear,
    position_embedding: Tensor,
    encoder: Encoder,
    post_layernorm: Norm,
}

impl VisionTransformer {
    pub fn load(weights: &Weights, config: &VisionConfig) -> Result<Self> {
        let (embeddings, hidden_size, patch) = (
            weights.at("embeddings"),
            config.encoder.hidden_size,
            config.patch_size(),
        );
        Ok(Self {
            patch_embedding: embeddings.merged_linear(
                &[("patch_embedding", hidden_size)],
                &[3, patch, patch],
                true,
            )?,
            position_embedding: embeddings.tensor(
                "position_embedding.weight",
                &[config.patches_per_side().pow(2), hidden_size],
            )?,
            encoder: Encoder::load(&weights.at("encoder"), &config.encoder)?,
            post_layernorm: config.encoder.norm(weights, "post_layernorm")?,
        })
    }

    fn patches_per_image(&self) -> usize {
        self.position_embedding.dims()[0]
    }

    /// `[images * patches, 3 * patch²]` to `[images * patches, hidden]`.
    pub fn forward(&self, patches: &Tensor) -> Result<Tensor> {
        let x = add_positions(
            &self.patch_embedding.forward(patches)?,
            &self.position_embedding,
        )?;
        self.post_layernorm
            .forward(&self.encoder.forward_stacked(x, self.patches_per_image())?)
    }
}

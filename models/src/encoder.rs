//! The pre-norm transformer encoder of SigLIP's two towers and of the vision towers built on it.

use candle_core::Tensor;
use serde::Deserialize;
use vlrig_kernels::{Activation, Heads, Kernels, Linear, Sequence};

use crate::Result;
use crate::checkpoint::Weights;
use crate::layers::{Norm, activation_by_name, add_positions};

/// Published configs leave out fields that have their default value, which here is SigLIP's.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct EncoderConfig {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: std::num::NonZeroUsize,
    #[serde(deserialize_with = "activation_by_name")]
    pub hidden_act: Activation,
    pub layer_norm_eps: f32,
}

impl Default for EncoderConfig {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: const { std::num::NonZeroUsize::new(12).unwrap() },
            hidden_act: Activation::GeluTanh,
            layer_norm_eps: 1e-6,
        }
    }
}

impl EncoderConfig {
    pub fn heads(&self) -> Heads {
        let (count, dim) = (
            self.num_attention_heads.get(),
            self.hidden_size / self.num_attention_heads,
        );
        Heads {
            query: count,
            key_value: count,
            dim,
            scale: (dim as f32).sqrt().recip(),
        }
    }

    pub fn norm(&self, weights: &Weights, name: &str) -> Result<Norm> {
        Norm::layer(&weights.at(name), self.hidden_size, self.layer_norm_eps)
    }
}

pub struct Mlp {
    fc1: Linear,
    fc2: Linear,
    activation: Activation,
}

impl Mlp {
    pub fn load(weights: &Weights, config: &EncoderConfig) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        Ok(Self {
            fc1: weights.linear("fc1", width, inner, true)?,
            fc2: weights.linear("fc2", inner, width, true)?,
            activation: config.hidden_act,
        })
    }

    /// `residual + self(x)`.
    pub fn forward_added(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        Ok(self
            .fc2
            .forward_added(&self.fc1.forward_activated(x, self.activation)?, residual)?)
    }
}

struct Layer {
    layer_norm1: Norm,
    qkv: Linear,
    out_proj: Linear,
    layer_norm2: Norm,
    mlp: Mlp,
}

pub struct Encoder {
    kernels: Kernels,
    heads: Heads,
    layers: Vec<Layer>,
}

impl Encoder {
    pub fn load(weights: &Weights, config: &EncoderConfig) -> Result<Self> {
        let width = config.hidden_size;
        let layer = |index| {
            let weights = weights.at("layers").at(index);
            let attention = weights.at("self_attn");
            Ok(Layer {
                layer_norm1: config.norm(&weights, "layer_norm1")?,
                qkv: attention.merged_linear(
                    &[("q_proj", width), ("k_proj", width), ("v_proj", width)],
                    &[width],
                    true,
                )?,
                out_proj: attention.linear("out_proj", width, width, true)?,
                layer_norm2: config.norm(&weights, "layer_norm2")?,
                mlp: Mlp::load(&weights.at("mlp"), config)?,
            })
        };
        let layers = (0..config.num_hidden_layers)
            .map(layer)
            .collect::<Result<_>>()?;
        Ok(Self {
            kernels: weights.kernels.clone(),
            heads: config.heads(),
            layers,
        })
    }

    /// `x` stacks sequences of `len` rows, each of which attends to itself alone.
    pub fn forward(&self, mut x: Tensor, len: usize) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        let sequences: Vec<_> = (0..rows)
            .step_by(len)
            .map(|first| Sequence::full(len, first..first + len))
            .collect();
        for layer in &self.layers {
            x = {
                let qkv = layer.qkv.forward(&layer.layer_norm1.forward(&x)?)?;
                let part = |index| qkv.narrow(1, index * width, width);
                let mixed = self.kernels.attention(
                    &part(0)?,
                    &part(1)?,
                    &part(2)?,
                    self.heads,
                    &sequences,
                )?;
                layer.out_proj.forward_added(&mixed, &x)?
            };
            x = layer
                .mlp
                .forward_added(&layer.layer_norm2.forward(&x)?, &x)?;
        }
        Ok(x)
    }
}

#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct VisionConfig {
    #[serde(flatten)]
    pub encoder: EncoderConfig,
    pub image_size: usize,
    pub patch_size: std::num::NonZeroUsize,
}

impl Default for VisionConfig {
    fn default() -> Self {
        Self {
            encoder: EncoderConfig::default(),
            image_size: 224,
            patch_size: const { std::num::NonZeroUsize::new(16).unwrap() },
        }
    }
}

impl VisionConfig {
    pub fn patches_per_side(&self) -> usize {
        self.image_size / self.patch_size
    }
}

/// Square images at the size they were trained on, to one vector a patch.
pub struct VisionTransformer {
    patch_embedding: Linear,
    position_embedding: Tensor,
    encoder: Encoder,
    post_layernorm: Norm,
}

impl VisionTransformer {
    pub fn load(weights: &Weights, config: &VisionConfig) -> Result<Self> {
        let (embeddings, width, patch) = (
            weights.at("embeddings"),
            config.encoder.hidden_size,
            config.patch_size.get(),
        );
        Ok(Self {
            patch_embedding: embeddings.merged_linear(
                &[("patch_embedding", width)],
                &[3, patch, patch],
                true,
            )?,
            position_embedding: embeddings.tensor(
                "position_embedding.weight",
                &[config.patches_per_side().pow(2), width],
            )?,
            encoder: Encoder::load(&weights.at("encoder"), &config.encoder)?,
            post_layernorm: config.encoder.norm(weights, "post_layernorm")?,
        })
    }

    pub fn patches_per_image(&self) -> usize {
        self.position_embedding.dims()[0]
    }

    /// `[images * patches, 3 * patch²]` to `[images * patches, hidden]`.
    pub fn forward(&self, patches: &Tensor) -> Result<Tensor> {
        let x = add_positions(
            &self.patch_embedding.forward(patches)?,
            &self.position_embedding,
        )?;
        self.post_layernorm
            .forward(&self.encoder.forward(x, self.patches_per_image())?)
    }
}

//! Gemma 4's vision tower: decoder-style layers with 2-D RoPE and clipped linear layers.

use std::num::NonZeroU8;

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::{Value, json};
use vlrig_kernels::{Activation, AttentionPlan, Heads, Kernels, Linear, block_order};

use crate::arch::ImageTower;
use crate::checkpoint::Weights;
use crate::nn::encoder::stacked;
use crate::nn::layers::{Norm, activation_by_name};
use crate::nn::patches::Patches;
use crate::nn::rope::{Angles, Rope, RopeParameters};
use crate::types::Result;

#[derive(Deserialize)]
pub struct VisionConfig {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    head_dim: u16,
    #[serde(deserialize_with = "activation_by_name")]
    hidden_activation: Activation,
    rms_norm_eps: f32,
    #[serde(default)]
    rope_parameters: RopeParameters,
    pooling_kernel_size: NonZeroU8,
    patch_size: NonZeroU8,
    position_embedding_size: usize,
    use_clipped_linears: bool,
    standardize: bool,
}

impl VisionConfig {
    pub fn defaults() -> Value {
        json!({
            "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16,
            "num_attention_heads": 12, "num_key_value_heads": 12, "head_dim": 64,
            "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
            "pooling_kernel_size": 3, "patch_size": 16, "position_embedding_size": 10_240,
            "use_clipped_linears": false, "standardize": false,
        })
    }

    pub fn patch(&self) -> usize {
        self.patch_size.get().into()
    }

    pub fn token_pixels(&self) -> usize {
        self.patch() * usize::from(self.pooling_kernel_size.get())
    }

    pub fn max_tokens_a_side(&self) -> usize {
        (self.position_embedding_size / usize::from(self.pooling_kernel_size.get())).max(1)
    }

    /// With the projection to a decoder of the width `outputs`.
    pub fn parameters(&self, outputs: usize) -> usize {
        let heads = 2 * (self.num_attention_heads + self.num_key_value_heads);
        let layer = heads * usize::from(self.head_dim) + 3 * self.intermediate_size + 8;
        let tables = 3 * self.patch().pow(2) + 2 * self.position_embedding_size + outputs;
        (self.num_hidden_layers * layer + tables) * self.hidden_size
    }

    /// The most values alive at once for each visual token. Clipping copies a layer's input and output.
    pub fn activations(&self) -> usize {
        let patch = 14 * self.hidden_size + 4 * self.intermediate_size + 6 * self.patch().pow(2);
        usize::from(self.pooling_kernel_size.get()).pow(2) * patch
    }

    fn heads(&self) -> Heads {
        Heads {
            query: self.num_attention_heads,
            key_value: self.num_key_value_heads,
            dim: self.head_dim.into(),
            scale: 1.0,
        }
    }
}

/// A linear layer whose input and output are limited to bounds found in training.
struct Clipped {
    kernels: Kernels,
    linear: Linear,
    /// The least and greatest input, then output.
    bounds: Option<[f32; 4]>,
}

impl Clipped {
    fn load(weights: &Weights, inputs: usize, outputs: usize, clipped: bool) -> Result<Self> {
        let bounds = || {
            Ok::<_, crate::types::Error>([
                weights.number("input_min")?,
                weights.number("input_max")?,
                weights.number("output_min")?,
                weights.number("output_max")?,
            ])
        };
        Ok(Self {
            kernels: weights.kernels.clone(),
            linear: weights.linear("linear", inputs, outputs, false)?,
            bounds: clipped.then(bounds).transpose()?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let Some([input_min, input_max, output_min, output_max]) = self.bounds else {
            return Ok(self.linear.forward(x)?);
        };
        Ok(self.kernels.clamp(
            &self
                .linear
                .forward(&self.kernels.clamp(x, input_min, input_max)?)?,
            output_min,
            output_max,
        )?)
    }
}

struct Layer {
    input_layernorm: Norm,
    q_proj: Clipped,
    k_proj: Clipped,
    v_proj: Clipped,
    q_norm: Norm,
    k_norm: Norm,
    o_proj: Clipped,
    post_attention_layernorm: Norm,
    pre_feedforward_layernorm: Norm,
    gate_proj: Clipped,
    up_proj: Clipped,
    down_proj: Clipped,
    post_feedforward_layernorm: Norm,
}

impl Layer {
    fn load(weights: &Weights, config: &VisionConfig) -> Result<Self> {
        let (
            hidden_size,
            inner,
            Heads {
                query,
                key_value,
                dim,
                ..
            },
        ) = (config.hidden_size, config.intermediate_size, config.heads());
        let norm =
            |name, hidden_size| Norm::rms(&weights.at(name), hidden_size, config.rms_norm_eps);
        let linear = |name, inputs, outputs| {
            Clipped::load(
                &weights.at(name),
                inputs,
                outputs,
                config.use_clipped_linears,
            )
        };
        Ok(Self {
            input_layernorm: norm("input_layernorm", hidden_size)?,
            q_proj: linear("self_attn.q_proj", hidden_size, query * dim)?,
            k_proj: linear("self_attn.k_proj", hidden_size, key_value * dim)?,
            v_proj: linear("self_attn.v_proj", hidden_size, key_value * dim)?,
            q_norm: norm("self_attn.q_norm", dim)?,
            k_norm: norm("self_attn.k_norm", dim)?,
            o_proj: linear("self_attn.o_proj", query * dim, hidden_size)?,
            post_attention_layernorm: norm("post_attention_layernorm", hidden_size)?,
            pre_feedforward_layernorm: norm("pre_feedforward_layernorm", hidden_size)?,
            gate_proj: linear("mlp.gate_proj", hidden_size, inner)?,
            up_proj: linear("mlp.up_proj", hidden_size, inner)?,
            down_proj: linear("mlp.down_proj", inner, hidden_size)?,
            post_feedforward_layernorm: norm("post_feedforward_layernorm", hidden_size)?,
        })
    }
}

pub struct Tower {
    kernels: Kernels,
    heads: Heads,
    activation: Activation,
    pooling: usize,
    input_proj: Linear,
    /// `[2, positions, hidden]`: for columns, then rows.
    position_table: Tensor,
    rope: Rope,
    layers: Vec<Layer>,
    v_norm: Norm,
    /// A bias to subtract and a scale, in f32.
    standardization: Option<(Tensor, Tensor)>,
    final_norm: Norm,
    projection: Linear,
}

impl Tower {
    pub fn load(model: &Weights, config: &VisionConfig, outputs: usize) -> Result<Self> {
        let (weights, kernels, hidden_size) =
            (model.at("vision_tower"), model.kernels, config.hidden_size);
        let layer = |index| Layer::load(&weights.at("encoder.layers").at(index), config);
        let standardization = || {
            Ok::<_, crate::types::Error>((
                weights.tensor_f32("std_bias", &[hidden_size])?,
                weights.tensor_f32("std_scale", &[hidden_size])?,
            ))
        };
        Ok(Self {
            kernels: kernels.clone(),
            heads: config.heads(),
            activation: config.hidden_activation,
            pooling: config.pooling_kernel_size.get().into(),
            input_proj: weights.linear(
                "patch_embedder.input_proj",
                3 * config.patch().pow(2),
                hidden_size,
                false,
            )?,
            position_table: weights.tensor(
                "patch_embedder.position_embedding_table",
                &[2, config.position_embedding_size, hidden_size],
            )?,
            rope: Rope::axial(
                config.rope_parameters.rope_theta.unwrap_or(100.0),
                config.heads().dim,
                [2, 1],
            ),
            layers: (0..config.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
            v_norm: Norm::constant(kernels, config.heads().dim, 1.0, config.rms_norm_eps)?,
            standardization: config.standardize.then(standardization).transpose()?,
            final_norm: Norm::constant(kernels, hidden_size, 1.0, config.rms_norm_eps)?,
            projection: model.linear(
                "embed_vision.embedding_projection",
                hidden_size,
                outputs,
                false,
            )?,
        })
    }

    /// Each half of a head turns within itself. Swapping the head's middle quarters makes that
    /// the usual half-split rotation, and leaves the products of queries and keys as they were.
    fn turn(&self, x: &Tensor, angles: &Angles) -> Result<Tensor> {
        let swapped = x
            .reshape(((), 2, 2, self.heads.dim / 4))?
            .transpose(1, 2)?
            .reshape(x.shape())?;
        Ok(self
            .kernels
            .rope(&swapped, self.heads.dim, &angles.cos, &angles.sin)?)
    }

    fn layer(
        &self,
        layer: &Layer,
        x: &Tensor,
        plan: &AttentionPlan,
        angles: &Angles,
    ) -> Result<Tensor> {
        let normed = layer.input_layernorm.forward(x)?;
        let q = self.turn(
            &layer.q_norm.forward(&layer.q_proj.forward(&normed)?)?,
            angles,
        )?;
        let k = self.turn(
            &layer.k_norm.forward(&layer.k_proj.forward(&normed)?)?,
            angles,
        )?;
        let v = self.v_norm.forward(&layer.v_proj.forward(&normed)?)?;
        let mixed = self.kernels.attention(&q, &k, &v, plan)?;
        let x = (layer
            .post_attention_layernorm
            .forward(&layer.o_proj.forward(&mixed)?)?
            + x)?;
        let normed = layer.pre_feedforward_layernorm.forward(&x)?;
        let inner = self.kernels.gated(
            &layer.gate_proj.forward(&normed)?,
            &layer.up_proj.forward(&normed)?,
            self.activation,
        )?;
        Ok((layer
            .post_feedforward_layernorm
            .forward(&layer.down_proj.forward(&inner)?)?
            + x)?)
    }
}

impl ImageTower for Tower {
    fn forward(&self, patches: &Patches) -> Result<Tensor> {
        let Patches { values, grid, .. } = patches;
        let along = |axis, count| self.position_table.get(axis)?.narrow(0, 0, count);
        let positions = along(1, grid.1)?
            .unsqueeze(1)?
            .broadcast_add(&along(0, grid.0)?)?
            .flatten_to(1)?;
        let angles = self.rope.angles(
            block_order(*grid, 1).map(|(x, y)| [0, y as u32, x as u32]),
            self.kernels.device(),
        )?;
        let angles = angles.for_each_image(patches)?;
        let plan = self
            .kernels
            .plan_attention(self.heads, stacked(values.dim(0)?, patches.per_image()))?;
        let x = self
            .input_proj
            .forward_added(values, &patches.for_each_image(&positions)?)?;
        let x = self
            .layers
            .iter()
            .try_fold(x, |x, layer| self.layer(layer, &x, &plan, &angles))?;

        let mut pooled =
            (super::average_pool(&x, grid.0, self.pooling)? * (x.dim(1)? as f64).sqrt())?;
        if let Some((bias, scale)) = &self.standardization {
            pooled = pooled.broadcast_sub(bias)?.broadcast_mul(scale)?;
        }
        Ok(self
            .projection
            .forward(&self.final_norm.forward(&pooled.to_dtype(x.dtype())?)?)?)
    }
}

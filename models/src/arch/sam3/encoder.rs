//! `Sam3DetrEncoder`: the coarsest map attends to itself and to a phrase, layer after layer.

use candle_core::Tensor;
use vlrig_kernels::{AttentionPlan, Heads, Kernels};

use super::blocks::Attention;
use super::text::Phrases;
use crate::checkpoint::Weights;
use crate::nn::encoder::{EncoderConfig, Mlp, stacked};
use crate::nn::layers::Norm;
use crate::types::Result;

pub struct DetrEncoder {
    kernels: Kernels,
    heads: Heads,
    /// At least one.
    layers: Vec<Layer>,
}

struct Layer {
    layer_norm1: Norm,
    self_attn: Attention,
    layer_norm2: Norm,
    cross_attn: Attention,
    layer_norm3: Norm,
    mlp: Mlp,
}

impl DetrEncoder {
    pub fn load(weights: &Weights, config: &EncoderConfig) -> Result<Self> {
        let layer = |index| {
            let weights = weights.at("layers").at(index);
            Ok(Layer {
                layer_norm1: config.norm(&weights, "layer_norm1")?,
                self_attn: Attention::load(&weights, "self_attn", config.hidden_size)?,
                layer_norm2: config.norm(&weights, "layer_norm2")?,
                cross_attn: Attention::load(&weights, "cross_attn", config.hidden_size)?,
                layer_norm3: config.norm(&weights, "layer_norm3")?,
                mlp: Mlp::load(&weights, "mlp.", config)?,
            })
        };
        Ok(Self {
            kernels: weights.kernels.clone(),
            heads: config.heads(),
            layers: (0..config.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
        })
    }

    /// The first layer's self-attention, which comes before any phrase and so serves them all.
    pub fn begin(&self, x: &Tensor, positions: &Tensor) -> Result<Tensor> {
        let pixels = x.dim(0)?;
        let plan = self
            .kernels
            .plan_attention(self.heads, stacked(pixels, pixels))?;
        Ok(self.layers[0]
            .look_around(&self.kernels, x, positions, &plan)?
            .0)
    }

    /// The rest, on a copy of the map for each phrase. `positions` is repeated likewise.
    pub fn finish(&self, begun: &Tensor, positions: &Tensor, phrases: &Phrases) -> Result<Tensor> {
        let (kernels, pixels) = (&self.kernels, begun.dim(0)?);
        let mut x = begun.repeat(phrases.rows.len())?;
        let around = kernels.plan_attention(self.heads, stacked(x.dim(0)?, pixels))?;
        let to_phrase = kernels.plan_attention(self.heads, phrases.seen_by(pixels))?;
        for (index, layer) in self.layers.iter().enumerate() {
            let (seen, normed) = match index {
                0 => (x.clone(), layer.layer_norm2.forward(&x)?),
                _ => layer.look_around(kernels, &x, positions, &around)?,
            };
            let (tokens, attention) = (&phrases.tokens, &layer.cross_attn);
            let attended = attention.attend([&normed, tokens, tokens], &to_phrase)?;
            let (told, normed) = attention.add_and_norm(&attended, &seen, &layer.layer_norm3)?;
            x = layer.mlp.forward_added(&normed, &told)?;
        }
        Ok(x)
    }
}

impl Layer {
    /// `x` after self-attention, and its norm for the next step.
    fn look_around(
        &self,
        kernels: &Kernels,
        x: &Tensor,
        positions: &Tensor,
        plan: &AttentionPlan,
    ) -> Result<(Tensor, Tensor)> {
        let normed = self.layer_norm1.forward(x)?;
        let placed = kernels.scaled_sum(&normed, Some(positions), 1.0)?;
        let attended = self.self_attn.attend([&placed, &placed, &normed], plan)?;
        self.self_attn.add_and_norm(&attended, x, &self.layer_norm2)
    }
}

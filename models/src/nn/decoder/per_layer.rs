//! Gemma 4's per-layer embeddings: a second, narrow input that each layer gates in after its MLP.

use std::f64::consts::FRAC_1_SQRT_2;

use candle_core::Tensor;
use vlrig_kernels::{Activation, Kernels, Linear};

use super::{DecoderSpec, PerLayerSpec};
use crate::checkpoint::Weights;
use crate::nn::layers::{EmbeddingTable, Norm};
use crate::types::Result;

pub struct PerLayerInputs {
    kernels: Kernels,
    activation: Activation,
    hidden_size: usize,
    table: EmbeddingTable,
    projection: Linear,
    norm: Norm,
    branches: Vec<Branch>,
}

struct Branch {
    gate: Linear,
    projection: Linear,
    norm: Norm,
}

impl PerLayerInputs {
    pub fn load(
        weights: &Weights,
        decoder: &DecoderSpec,
        PerLayerSpec {
            vocab_size,
            hidden_size,
        }: PerLayerSpec,
    ) -> Result<Self> {
        let branch = |index| {
            let weights = weights.at("layers").at(index);
            Ok(Branch {
                gate: weights.linear(
                    "per_layer_input_gate",
                    decoder.hidden_size,
                    hidden_size,
                    false,
                )?,
                projection: weights.linear(
                    "per_layer_projection",
                    hidden_size,
                    decoder.hidden_size,
                    false,
                )?,
                norm: decoder.norm(
                    &weights.at("post_per_layer_input_norm"),
                    decoder.hidden_size,
                )?,
            })
        };
        let all_layers = decoder.layers.len() * hidden_size;
        Ok(Self {
            kernels: weights.kernels.clone(),
            activation: decoder.activation,
            hidden_size,
            table: EmbeddingTable::load(
                &weights.at("embed_tokens_per_layer"),
                vocab_size,
                all_layers,
            )?,
            projection: weights.linear(
                "per_layer_model_projection",
                decoder.hidden_size,
                all_layers,
                false,
            )?,
            norm: decoder.norm(&weights.at("per_layer_projection_norm"), hidden_size)?,
            branches: (0..decoder.layers.len())
                .map(branch)
                .collect::<Result<_>>()?,
        })
    }

    /// `[tokens, layers * hidden_size]`, from the ids and the merged text and visual embeddings.
    pub fn inputs(&self, ids: &[u32], embeddings: &Tensor) -> Result<Tensor> {
        let looked_up = (self.table.forward(ids)? * (self.hidden_size as f64).sqrt())?;
        let projected =
            (self.projection.forward(embeddings)? / (embeddings.dim(1)? as f64).sqrt())?;
        Ok(((self.norm.forward(&projected)? + looked_up)? * FRAC_1_SQRT_2)?)
    }

    pub fn add(&self, x: &Tensor, inputs: &Tensor, layer: usize) -> Result<Tensor> {
        let Branch {
            gate,
            projection,
            norm,
        } = &self.branches[layer];
        let gated = self.kernels.gated(
            &gate.forward(x)?,
            &inputs.narrow(1, layer * self.hidden_size, self.hidden_size)?,
            self.activation,
        )?;
        Ok(self
            .kernels
            .scaled_sum(&norm.forward(&projection.forward(&gated)?)?, Some(x), 1.0)?)
    }
}

//! Gated DeltaNet, the linear attention in three of every four layers of Qwen3.5.

use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use vlrig_kernels::{Activation, DeltaPlan, DeltaWeights, Kernels, Linear, allocating};

use super::{DecoderSpec, DeltaSpec};
use crate::checkpoint::Weights;
use crate::nn::layers::Norm;
use crate::types::Result;

/// What a sequence carries in its recurrent layers, as one vector. It cannot be rewound. A clone is
/// a snapshot, and the first step after it makes the copy.
#[derive(Clone, Default)]
pub struct RecurrentState(Option<Arc<Tensor>>);

impl RecurrentState {
    /// The vector of `size` values, for a step to update in place.
    pub(super) fn writable(&mut self, size: usize, device: &Device) -> Result<Tensor> {
        let vector = allocating(device, || match &self.0 {
            None => Tensor::zeros(size, DType::F32, device),
            Some(shared) if Arc::strong_count(shared) > 1 => shared.copy(),
            Some(own) => Ok(Tensor::clone(own)),
        })?;
        self.0 = Some(Arc::new(vector.clone()));
        Ok(vector)
    }
}

impl DeltaSpec {
    pub(super) fn conv_dim(&self) -> usize {
        2 * self.num_key_heads * self.key_head_dim + self.num_value_heads * self.value_head_dim
    }

    pub(super) fn state_size(&self) -> usize {
        self.num_value_heads * self.key_head_dim * self.value_head_dim
            + self.conv_kernel_dim * self.conv_dim()
    }
}

pub struct DeltaNet {
    kernels: Kernels,
    /// Queries, keys and values; the output gate; beta; the decay's input.
    projection: Linear,
    weights: DeltaWeights,
    norm: Norm,
    pub out_proj: Linear,
}

impl DeltaNet {
    pub fn load(
        weights: &Weights,
        decoder: &DecoderSpec,
        spec: DeltaSpec,
        layer: usize,
    ) -> Result<Self> {
        let (heads, value_dim, conv_dim) =
            (spec.num_value_heads, spec.value_head_dim, spec.conv_dim());
        let parts = [
            ("in_proj_qkv", conv_dim),
            ("in_proj_z", heads * value_dim),
            ("in_proj_b", heads),
            ("in_proj_a", heads),
        ];
        let taps = weights.tensor("conv1d.weight", &[conv_dim, 1, spec.conv_kernel_dim])?;
        Ok(Self {
            kernels: weights.kernels.clone(),
            projection: weights.merged_linear(&parts, &[decoder.hidden_size], false)?,
            weights: DeltaWeights {
                key_heads: spec.num_key_heads,
                heads,
                key_dim: spec.key_head_dim,
                value_dim,
                taps: taps.squeeze(1)?.t()?.contiguous()?,
                dt_bias: weights.tensor_f32("dt_bias", &[heads])?,
                decay_rate: weights.tensor_f32("A_log", &[heads])?.exp()?.neg()?,
                state_offset: decoder.state_size(layer),
            },
            // Unlike the family's other norms, this one has a plain weight.
            norm: Norm::rms(&weights.at("norm"), value_dim, decoder.rms_norm_eps)?,
            out_proj: weights.linear("out_proj", heads * value_dim, decoder.hidden_size, false)?,
        })
    }

    /// The heads' outputs, before `out_proj`. Moves this layer's part of each sequence's state on.
    pub fn mix(&self, x: &Tensor, plan: &DeltaPlan) -> Result<Tensor> {
        let (heads, conv_dim) = (self.weights.heads, self.weights.conv_dim());
        let (projected, width) = (self.projection.forward(x)?, heads * self.weights.value_dim);
        let mixed = self.kernels.gated_delta(
            &projected.narrow(1, 0, conv_dim)?,
            &projected.narrow(1, conv_dim + width, 2 * heads)?,
            &self.weights,
            plan,
        )?;
        let gate = projected.narrow(1, conv_dim, width)?;
        Ok((self.kernels).gated(&gate, &self.norm.forward(&mixed)?, Activation::Silu)?)
    }
}

//! Gated DeltaNet, the linear attention in three of every four layers of Qwen3.5.

use std::collections::HashMap;

use candle_core::{DType, Tensor};
use vlrig_kernels::{Activation, DeltaInputs, Kernels, Linear};

use super::{Chunk, DecoderSpec, DeltaSpec};
use crate::checkpoint::Weights;
use crate::nn::layers::Norm;
use crate::types::Result;

/// What a sequence carries in its recurrent layers, by layer. It cannot be rewound, but its
/// tensors are never written to, so a clone is a snapshot that costs nothing to take.
#[derive(Clone, Default)]
pub struct RecurrentState(HashMap<usize, Carried>);

#[derive(Clone)]
struct Carried {
    /// The convolution's last `conv_kernel_dim - 1` inputs.
    history: Tensor,
    matrix: Tensor,
}

impl DeltaSpec {
    pub(super) fn conv_dim(&self) -> usize {
        2 * self.num_key_heads * self.key_head_dim + self.num_value_heads * self.value_head_dim
    }

    pub(super) fn state_bytes(&self) -> usize {
        size_of::<f32>()
            * (self.num_value_heads * self.key_head_dim * self.value_head_dim
                + self.conv_kernel_dim * self.conv_dim())
    }
}

pub struct DeltaNet {
    kernels: Kernels,
    spec: DeltaSpec,
    /// Queries, keys and values; the output gate; beta; the decay's input.
    projection: Linear,
    conv_weight: Tensor,
    q_norm: Norm,
    k_norm: Norm,
    dt_bias: Tensor,
    /// `-exp(A_log)`.
    decay_rate: Tensor,
    norm: Norm,
    start: Carried,
    pub out_proj: Linear,
}

impl DeltaNet {
    pub fn load(weights: &Weights, decoder: &DecoderSpec, spec: DeltaSpec) -> Result<Self> {
        let DeltaSpec {
            num_value_heads: heads,
            key_head_dim,
            value_head_dim,
            conv_kernel_dim,
            ..
        } = spec;
        let (kernels, convolved) = (weights.kernels, spec.conv_dim());
        let parts = [
            ("in_proj_qkv", convolved),
            ("in_proj_z", heads * value_head_dim),
            ("in_proj_b", heads),
            ("in_proj_a", heads),
        ];
        // Unit length is the RMS norm divided by the root of the size.
        let unit_norm = |scale: f64| {
            Norm::constant(
                kernels,
                key_head_dim,
                scale / (key_head_dim as f64).sqrt(),
                1e-6 / key_head_dim as f32,
            )
        };
        Ok(Self {
            kernels: kernels.clone(),
            spec,
            projection: weights.merged_linear(&parts, &[decoder.hidden_size], false)?,
            conv_weight: weights
                .tensor("conv1d.weight", &[convolved, 1, conv_kernel_dim])?
                .squeeze(1)?
                .t()?
                .contiguous()?,
            q_norm: unit_norm((key_head_dim as f64).sqrt().recip())?,
            k_norm: unit_norm(1.0)?,
            dt_bias: weights.tensor_f32("dt_bias", &[heads])?,
            decay_rate: weights.tensor_f32("A_log", &[heads])?.exp()?.neg()?,
            // Unlike the family's other norms, this one has a plain weight.
            norm: Norm::rms(&weights.at("norm"), value_head_dim, decoder.rms_norm_eps)?,
            start: Carried {
                history: Tensor::zeros(
                    (conv_kernel_dim - 1, convolved),
                    kernels.dtype(),
                    kernels.device(),
                )?,
                matrix: Tensor::zeros(
                    (heads, key_head_dim, value_head_dim),
                    DType::F32,
                    kernels.device(),
                )?,
            },
            out_proj: weights.linear(
                "out_proj",
                heads * value_head_dim,
                decoder.hidden_size,
                false,
            )?,
        })
    }

    /// The heads' outputs, before `out_proj`. Moves each chunk's state for `layer` on.
    pub fn mix(&self, x: &Tensor, chunks: &mut [Chunk], layer: usize) -> Result<Tensor> {
        let DeltaSpec {
            num_key_heads,
            num_value_heads: heads,
            key_head_dim,
            value_head_dim,
            conv_kernel_dim,
        } = self.spec;
        let (convolved, key_dim, value_dim) = (
            self.spec.conv_dim(),
            num_key_heads * key_head_dim,
            heads * value_head_dim,
        );
        let projected = self.projection.forward(x)?;
        let gates = projected
            .narrow(1, convolved + value_dim, 2 * heads)?
            .to_dtype(DType::F32)?;
        let beta = (gates.narrow(1, 0, heads)?.neg()?.exp()? + 1.0)?.recip()?;
        let interval = gates
            .narrow(1, heads, heads)?
            .broadcast_add(&self.dt_bias)?;
        let softplus = (interval.relu()? + (interval.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
        let decay = softplus.broadcast_mul(&self.decay_rate)?.exp()?;

        let (mut outputs, mut first) = (Vec::new(), 0);
        for chunk in chunks {
            let (carried, len) = (
                chunk
                    .state
                    .0
                    .entry(layer)
                    .or_insert_with(|| self.start.clone()),
                chunk.tokens.len(),
            );
            let rows = |x: &Tensor| x.narrow(0, first, len);
            let padded = Tensor::cat(
                &[
                    &carried.history,
                    &rows(&projected)?.narrow(1, 0, convolved)?.contiguous()?,
                ],
                0,
            )?;
            let qkv = self.kernels.convolve_silu(&padded, &self.conv_weight)?;
            let inputs = DeltaInputs {
                q: self.q_norm.forward(&qkv.narrow(1, 0, key_dim)?)?,
                k: self.k_norm.forward(&qkv.narrow(1, key_dim, key_dim)?)?,
                v: qkv.narrow(1, 2 * key_dim, value_dim)?,
                decay: rows(&decay)?,
                beta: rows(&beta)?,
            };
            let (out, matrix) = self.kernels.delta_rule(&inputs, &carried.matrix)?;
            // A copy, because a view would keep the whole chunk's memory alive.
            *carried = Carried {
                history: padded
                    .narrow(0, len, conv_kernel_dim - 1)?
                    .force_contiguous()?,
                matrix,
            };
            outputs.push(out);
            first += len;
        }
        let gate = projected.narrow(1, convolved, value_dim)?;
        Ok(self.kernels.gated(
            &gate,
            &self.norm.forward(&Tensor::cat(&outputs, 0)?)?,
            Activation::Silu,
        )?)
    }
}

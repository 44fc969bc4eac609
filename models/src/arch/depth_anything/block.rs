//! One block of DINOv2, with Depth Anything 3's norms and rotary positions for queries and keys.

use candle_core::Tensor;
use vlrig_kernels::{Activation, AttentionPlan, Kernels, Linear};

use super::TORCH_EPS;
use super::config::{BackboneConfig, Layout};
use crate::checkpoint::Weights;
use crate::nn::layers::Norm;
use crate::nn::maps::derived_linear;
use crate::nn::rope::Angles;
use crate::types::Result;

pub struct Block {
    kernels: Kernels,
    head_dim: usize,
    norm1: Norm,
    qkv: Linear,
    qk_norms: Option<[Norm; 2]>,
    proj: Linear,
    norm2: Norm,
    swiglu: bool,
    mlp_in: Linear,
    mlp_out: Linear,
}

/// The reference rotates each half of a head by itself, the first by row and the second by column.
/// With the middle quarters exchanged, that is one ordinary rotation of the whole head. Scores do
/// not change, since queries and keys are reordered alike.
const QUARTERS: [usize; 4] = [0, 2, 1, 3];

fn exchange_quarters(vector: &Tensor, head_dim: usize) -> Result<Tensor> {
    let order = Tensor::new(&QUARTERS.map(|quarter| quarter as u32), vector.device())?;
    let quarters = vector.reshape(((), 4, head_dim / 4))?;
    Ok(quarters.index_select(&order, 1)?.flatten_all()?)
}

fn load_fused_qkv(weights: &Weights, hidden_size: usize, head_dim: usize) -> Result<Linear> {
    let stored = weights.stored("weight", &[3 * hidden_size, hidden_size])?;
    let whole = stored.matrix(3 * hidden_size, hidden_size);
    let quarter = head_dim / 4;
    let parts: Vec<_> = (0..2 * hidden_size)
        .step_by(head_dim)
        .flat_map(|head| QUARTERS.map(|index| head + index * quarter))
        .map(|first| whole.rows(first..first + quarter))
        .chain([whole.rows(2 * hidden_size..3 * hidden_size)])
        .collect();
    let bias = weights.tensor("bias", &[3 * hidden_size])?;
    let bias = [
        exchange_quarters(&bias.narrow(0, 0, 2 * hidden_size)?, head_dim)?,
        bias.narrow(0, 2 * hidden_size, hidden_size)?,
    ];
    Ok(weights
        .kernels
        .linear(&parts, Some(&Tensor::cat(&bias, 0)?))?)
}

fn load_head_norm(weights: &Weights, head_dim: usize) -> Result<Norm> {
    let mut norm = Norm::layer(weights, head_dim, TORCH_EPS)?;
    for vector in std::iter::once(&mut norm.weights.weight).chain(&mut norm.weights.bias) {
        *vector = exchange_quarters(vector, head_dim)?;
    }
    Ok(norm)
}

impl Block {
    pub fn load(weights: &Weights, config: &BackboneConfig, index: usize) -> Result<Self> {
        let (hidden_size, head_dim) = (config.hidden_size, config.hidden_size / config.num_heads);
        let (qkv, [proj, scale1, scale2], gated) = match config.layout {
            Layout::Transformers => (
                weights.at("attention.attention").merged_linear(
                    &[
                        ("query", hidden_size),
                        ("key", hidden_size),
                        ("value", hidden_size),
                    ],
                    &[hidden_size],
                    true,
                )?,
                [
                    "attention.output.dense",
                    "layer_scale1.lambda1",
                    "layer_scale2.lambda1",
                ],
                ["mlp.weights_in", "mlp.weights_out"],
            ),
            Layout::Makers => (
                load_fused_qkv(&weights.at("attn.qkv"), hidden_size, head_dim)?,
                ["attn.proj", "ls1.gamma", "ls2.gamma"],
                ["mlp.w12", "mlp.w3"],
            ),
        };
        let plain = hidden_size * config.mlp_ratio;
        let ([mlp_in, mlp_out], inner, halves) = match config.swiglu {
            true => (gated, (plain * 2 / 3).next_multiple_of(8), 2),
            false => (["mlp.fc1", "mlp.fc2"], plain, 1),
        };
        // A layer scale is folded into the layer before it.
        let scaled = |name: &str, inputs: usize, scale: &str| {
            let (layer, scale) = (weights.at(name), weights.tensor_f32(scale, &[hidden_size])?);
            let weight = layer.tensor_f32("weight", &[hidden_size, inputs])?;
            let bias = (layer.tensor_f32("bias", &[hidden_size])? * &scale)?;
            let weight = weight.broadcast_mul(&scale.unsqueeze(1)?)?;
            derived_linear(weights.kernels, &weight, Some(&bias))
        };
        let head_norm = |name| load_head_norm(&weights.at(name), head_dim);
        Ok(Self {
            kernels: weights.kernels.clone(),
            head_dim,
            norm1: Norm::layer(&weights.at("norm1"), hidden_size, config.eps)?,
            qkv,
            qk_norms: match config.qknorm_start {
                Some(start) if index >= start => {
                    Some([head_norm("attn.q_norm")?, head_norm("attn.k_norm")?])
                }
                _ => None,
            },
            proj: scaled(proj, hidden_size, scale1)?,
            norm2: Norm::layer(&weights.at("norm2"), hidden_size, config.eps)?,
            swiglu: config.swiglu,
            mlp_in: weights.linear(mlp_in, hidden_size, halves * inner, true)?,
            mlp_out: scaled(mlp_out, inner, scale2)?,
        })
    }

    pub fn forward(
        &self,
        x: &Tensor,
        plan: &AttentionPlan,
        angles: Option<&Angles>,
    ) -> Result<Tensor> {
        let attended = self.attend(&self.norm1.forward(x)?, plan, angles)?;
        let (x, normed) = self
            .proj
            .forward_added_normed(&attended, x, &self.norm2.weights)?;
        let hidden = if self.swiglu {
            let halves = self.mlp_in.forward(&normed)?.chunk(2, 1)?;
            self.kernels
                .gated(&halves[0], &halves[1], Activation::Silu)?
        } else {
            self.mlp_in.forward_activated(&normed, Activation::Gelu)?
        };
        Ok(self.mlp_out.forward_added(&hidden, &x)?)
    }

    fn attend(&self, x: &Tensor, plan: &AttentionPlan, angles: Option<&Angles>) -> Result<Tensor> {
        let mut qkv = self.qkv.forward(x)?.chunk(3, 1)?;
        for (part, norm) in qkv.iter_mut().zip(self.qk_norms.iter().flatten()) {
            *part = norm.forward(part)?;
        }
        if let Some(Angles { cos, sin }) = angles {
            for part in &mut qkv[..2] {
                *part = self.kernels.rope(part, self.head_dim, cos, sin)?;
            }
        }
        Ok(self.kernels.attention(&qkv[0], &qkv[1], &qkv[2], plan)?)
    }
}

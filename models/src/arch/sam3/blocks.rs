//! The small layers that SAM 3's encoder, decoder and heads share.

use candle_core::Tensor;
use vlrig_kernels::{Activation, AttentionPlan, Kernels, Linear};

use crate::checkpoint::Weights;
use crate::nn::encoder::Mlp;
use crate::nn::layers::Norm;
use crate::types::Result;

/// `Sam3Attention`. Queries, keys and values each have an input of their own.
pub struct Attention {
    kernels: Kernels,
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    pub o_proj: Linear,
}

impl Attention {
    pub fn load(weights: &Weights, name: &str, hidden_size: usize) -> Result<Self> {
        let linear = |projection| {
            weights
                .at(name)
                .linear(projection, hidden_size, hidden_size, true)
        };
        Ok(Self {
            kernels: weights.kernels.clone(),
            q_proj: linear("q_proj")?,
            k_proj: linear("k_proj")?,
            v_proj: linear("v_proj")?,
            o_proj: linear("o_proj")?,
        })
    }

    pub fn project(&self, [query, key, value]: [&Tensor; 3]) -> Result<[Tensor; 3]> {
        Ok([
            self.q_proj.forward(query)?,
            self.k_proj.forward(key)?,
            self.v_proj.forward(value)?,
        ])
    }

    /// Up to `o_proj`, which callers fuse with what follows it.
    pub fn attend(&self, inputs: [&Tensor; 3], plan: &AttentionPlan) -> Result<Tensor> {
        let [q, k, v] = self.project(inputs)?;
        Ok(self.kernels.attention(&q, &k, &v, plan)?)
    }

    /// `residual + o_proj(attended)`, and the norm of that.
    pub fn add_and_norm(
        &self,
        attended: &Tensor,
        residual: &Tensor,
        norm: &Norm,
    ) -> Result<(Tensor, Tensor)> {
        Ok(self
            .o_proj
            .forward_added_normed(attended, residual, &norm.weights)?)
    }
}

/// `Sam3DecoderMLP`: layers `layer1` and on, from each of `widths` to the next.
pub fn perceptron(weights: &Weights, name: &str, widths: &[usize]) -> Result<Mlp> {
    let name = |index| format!("{name}.layer{}", index + 1);
    Mlp::named(weights, name, widths, Activation::Relu)
}

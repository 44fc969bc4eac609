//! The small layers that SAM 3's encoder, decoder and heads share.

use candle_core::Tensor;
use vlrig_kernels::{Activation, AttentionPlan, Kernels, Linear};

use crate::Result;
use crate::checkpoint::Weights;
use crate::layers::Norm;

/// `Sam3Attention`. Queries, keys and values each have an input of their own.
pub struct Attention {
    kernels: Kernels,
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    pub o_proj: Linear,
}

impl Attention {
    pub fn load(weights: &Weights, name: &str, width: usize) -> Result<Self> {
        let linear = |projection| weights.at(name).linear(projection, width, width, true);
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

/// `Sam3DecoderMLP`: linear layers with a ReLU between each two.
pub struct Perceptron {
    layers: Vec<Linear>,
}

impl Perceptron {
    /// Layers `layer1` and on, from each of `widths` to the next.
    pub fn load(weights: &Weights, name: &str, widths: &[usize]) -> Result<Self> {
        Self::named(
            weights,
            |index| format!("{name}.layer{}", index + 1),
            widths,
        )
    }

    pub fn named(
        weights: &Weights,
        name: impl Fn(usize) -> String,
        widths: &[usize],
    ) -> Result<Self> {
        let layer = |index| weights.linear(&name(index), widths[index], widths[index + 1], true);
        Ok(Self {
            layers: (0..widths.len() - 1).map(layer).collect::<Result<_>>()?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for (index, layer) in self.layers.iter().enumerate() {
            x = match index + 1 < self.layers.len() {
                true => layer.forward_activated(&x, Activation::Relu)?,
                false => layer.forward(&x)?,
            };
        }
        Ok(x)
    }
}

//! The second half of a decoder layer: a gated MLP, a mixture of experts, or both.

use candle_core::Tensor;
use vlrig_kernels::{Activation, ExpertInputs, Experts, Kernels, Linear, Routing};

use super::{DecoderSpec, ExpertsSpec, LayerSpec};
use crate::checkpoint::Weights;
use crate::nn::layers::{GatedMlp, Norm};
use crate::types::Result;

pub enum Mlp {
    Dense(Box<GatedMlp>),
    /// Qwen's. Qwen3.5 adds an expert that all tokens share, with a gate on it.
    Sparse {
        mixture: Box<Mixture>,
        shared: Option<Box<(GatedMlp, Linear)>>,
    },
    /// Gemma 4's, whose two branches each have their own norms.
    Both(Box<Both>),
}

pub struct Mixture {
    router: Linear,
    experts: Experts,
}

pub struct Both {
    kernels: Kernels,
    dense: GatedMlp,
    after_dense: Norm,
    before_router: Norm,
    before_experts: Norm,
    mixture: Mixture,
    after_experts: Norm,
}

impl Mixture {
    fn load(
        [router, experts]: [&Weights; 2],
        (hidden_size, activation): (usize, Activation),
        spec: ExpertsSpec,
        scales: Option<Tensor>,
    ) -> Result<Self> {
        let routing = Routing {
            top_k: spec.top_k,
            scales,
        };
        let shape = [spec.count, hidden_size, spec.intermediate_size];
        Ok(Self {
            router: router.as_linear(hidden_size, spec.count)?,
            experts: experts.experts(shape, activation, routing)?,
        })
    }
}

impl Mlp {
    /// `weights` are the layer's.
    pub fn load(weights: &Weights, spec: &DecoderSpec, layer: &LayerSpec) -> Result<Self> {
        let (hidden_size, mlp) = (spec.hidden_size, weights.at("mlp"));
        let dense = |weights: &Weights| {
            let sizes = (hidden_size, layer.intermediate_size);
            GatedMlp::load(weights, sizes, spec.mlp_bias, spec.activation)
        };
        let Some(experts) = layer.experts else {
            return dense(&mlp).map(Box::new).map(Self::Dense);
        };
        let kind = (hidden_size, spec.activation);
        if !spec.norms_after_branches {
            let shared = || -> Result<_> {
                let gate = mlp.linear("shared_expert_gate", hidden_size, 1, false)?;
                Ok(Box::new((dense(&mlp.at("shared_expert"))?, gate)))
            };
            return Ok(Self::Sparse {
                mixture: Mixture::load([&mlp.at("gate"), &mlp.at("experts")], kind, experts, None)?
                    .into(),
                shared: (layer.intermediate_size > 0).then(shared).transpose()?,
            });
        }
        let (router, norm) = (weights.at("router"), |name| {
            spec.norm(&weights.at(name), hidden_size)
        });
        let gains = (router.tensor_f32("scale", &[hidden_size])? / (hidden_size as f64).sqrt())?;
        let scales = router.tensor_f32("per_expert_scale", &[experts.count])?;
        let parts = [&router.at("proj"), &weights.at("experts")];
        Ok(Self::Both(Box::new(Both {
            kernels: weights.kernels.clone(),
            dense: dense(&mlp)?,
            after_dense: norm("post_feedforward_layernorm_1")?,
            before_router: Norm::new(weights.kernels, gains, None, spec.rms_norm_eps)?,
            before_experts: norm("pre_feedforward_layernorm_2")?,
            mixture: Mixture::load(parts, kind, experts, Some(scales))?,
            after_experts: norm("post_feedforward_layernorm_2")?,
        })))
    }

    /// `normed` is the norm of `x`. With `adds`, the result is added to `x`.
    pub fn forward(&self, normed: &Tensor, x: &Tensor, adds: bool) -> Result<Tensor> {
        let residual = adds.then_some(x);
        match self {
            Self::Dense(mlp) => mlp.forward(normed, residual),
            Self::Sparse { mixture, shared } => {
                let shared = (shared.as_deref()).map(|(mlp, gate)| -> Result<_> {
                    Ok((mlp.forward(normed, None)?, gate.forward(normed)?))
                });
                Ok(mixture.experts.forward(&ExpertInputs {
                    x: normed,
                    logits: &mixture.router.forward(normed)?,
                    shared: (shared.transpose()?.as_ref()).map(|(output, gate)| (output, gate)),
                    residual,
                })?)
            }
            // Its sum is always normalised before it is added.
            Self::Both(both) => {
                let routed = both.mixture.experts.forward(&ExpertInputs {
                    x: &both.before_experts.forward(x)?,
                    logits: &both
                        .mixture
                        .router
                        .forward(&both.before_router.forward(x)?)?,
                    shared: None,
                    residual: None,
                })?;
                let dense = both
                    .after_dense
                    .forward(&both.dense.forward(normed, None)?)?;
                let routed = both.after_experts.forward(&routed)?;
                Ok(both.kernels.scaled_sum(&dense, Some(&routed), 1.0)?)
            }
        }
    }
}

//! Softmax attention over the paged pool, with each family's variations.

use candle_core::Tensor;
use vlrig_kernels::{Activation, HeadSteps, Kernels, Linear, NewKv, Slots};

use super::kv::LayerKv;
use super::step::AttentionMetadata;
use super::{AttentionSpec, DecoderSpec};
use crate::checkpoint::Weights;
use crate::nn::layers::Norm;
use crate::types::Result;

pub struct Attention {
    kernels: Kernels,
    spec: AttentionSpec,
    /// Queries (with their gates), then keys and values if the layer has its own.
    projection: Linear,
    owns_kv: bool,
    q_norm: Option<Norm>,
    k_norm: Option<Norm>,
    eps: f32,
    pub o_proj: Linear,
}

impl Attention {
    pub fn load(
        weights: &Weights,
        decoder: &DecoderSpec,
        spec: &AttentionSpec,
        owns_kv: bool,
    ) -> Result<Self> {
        let (dim, q_size) = (spec.heads.dim, spec.heads.query * spec.heads.dim);
        let mut parts = vec![("q_proj", q_size * (1 + usize::from(spec.output_gate)))];
        if owns_kv {
            parts.push(("k_proj", spec.kv_size()));
            parts.extend((!spec.values_from_keys).then_some(("v_proj", spec.kv_size())));
        } else {
            // Some checkpoints store these for layers that never use them.
            ["k_proj", "v_proj", "k_norm", "v_norm"]
                .iter()
                .for_each(|name| weights.ignore(name));
        }
        let norm = |wanted: bool, name| {
            wanted
                .then(|| decoder.norm(&weights.at(name), dim))
                .transpose()
        };
        Ok(Self {
            kernels: weights.kernels.clone(),
            spec: spec.clone(),
            projection: weights.merged_linear(&parts, &[decoder.hidden_size], spec.bias)?,
            owns_kv,
            q_norm: norm(spec.qk_norm, "q_norm")?,
            k_norm: norm(spec.qk_norm && owns_kv, "k_norm")?,
            eps: decoder.rms_norm_eps,
            o_proj: weights.linear("o_proj", q_size, decoder.hidden_size, spec.output_bias)?,
        })
    }

    /// The heads' outputs, before `o_proj`. New keys and values go to the pool's `slots`.
    pub fn mix(
        &self,
        x: &Tensor,
        metadata: &AttentionMetadata,
        LayerKv { keys, values }: &LayerKv,
        slots: &Slots,
    ) -> Result<Tensor> {
        let (heads, kv_size, tokens) = (self.spec.heads, self.spec.kv_size(), x.dim(0)?);
        let projected = self.projection.forward(x)?;
        let q_size = heads.query * heads.dim * (1 + usize::from(self.spec.output_gate));
        let (mut q, mut gate) = (projected.narrow(1, 0, q_size)?, None);
        if self.spec.output_gate {
            let by_head = q.reshape((tokens, heads.query, 2, heads.dim))?;
            let half = |index| by_head.narrow(2, index, 1)?.reshape((tokens, q_size / 2));
            (q, gate) = (half(0)?, Some(half(1)?));
        }
        let [q_norm, k_norm] =
            [&self.q_norm, &self.k_norm].map(|norm| norm.as_ref().map(|norm| &norm.weights.weight));
        let (cos, sin) = (&metadata.angles.cos, &metadata.angles.sin);
        let steps = HeadSteps {
            dim: heads.dim,
            q_norm,
            k_norm,
            value_norm: self.spec.value_norm,
            eps: self.eps,
            cos,
            sin,
        };
        let q = if self.owns_kv {
            let (k, v) = (
                &projected.narrow(1, q_size, kv_size)?,
                &projected.narrow(1, projected.dim(1)? - kv_size, kv_size)?,
            );
            self.kernels.prepare_heads(
                &q,
                Some(&NewKv {
                    k,
                    v,
                    keys,
                    values,
                    slots,
                }),
                &steps,
            )?
        } else {
            self.kernels.prepare_heads(&q, None, &steps)?
        };
        let mixed = self.kernels.attention(&q, keys, values, &metadata.plan)?;
        Ok(match gate {
            Some(gate) => self.kernels.gated(&gate, &mixed, Activation::Sigmoid)?,
            None => mixed,
        })
    }
}

//! One decoder layer: a mixer across tokens, then an MLP or experts.

use candle_core::Tensor;
use vlrig_kernels::Kernels;

use super::attention::Attention;
use super::delta::DeltaNet;
use super::mlp::Mlp;
use super::step::Step;
use super::{DecoderSpec, KvPool, MixerSpec};
use crate::checkpoint::Weights;
use crate::nn::layers::Norm;
use crate::types::{Error, Result};

enum Mixer {
    Attention {
        attention: Box<Attention>,
        kind: usize,
        kv_layer: usize,
    },
    Delta(Box<DeltaNet>),
}

pub struct Layer {
    kernels: Kernels,
    before_mixer: Norm,
    mixer: Mixer,
    after_mixer: Option<Norm>,
    before_mlp: Norm,
    mlp: Mlp,
    after_mlp: Option<Norm>,
    pub scalar: Option<f32>,
}

impl Layer {
    pub fn load(weights: &Weights, spec: &DecoderSpec, index: usize) -> Result<Self> {
        let mixer = match spec.layers[index].mixer {
            MixerSpec::Delta(delta) => Mixer::Delta(Box::new(DeltaNet::load(
                &weights.at("linear_attn"),
                spec,
                delta,
                index,
            )?)),
            mixer @ (MixerSpec::Attention(kind) | MixerSpec::SharedAttention(kind)) => {
                let owners: Vec<_> = spec
                    .kv_layers()
                    .take_while(|(layer, _)| *layer <= index)
                    .collect();
                let kv_layer = owners.iter().rposition(|(_, owner)| *owner == kind).ok_or_else(|| {
                    Error::Checkpoint(format!("layer {index} shares keys that no layer makes; compare num_kv_shared_layers with the published config.json"))
                })?;
                let owns_kv = matches!(mixer, MixerSpec::Attention(_));
                let attention = Box::new(Attention::load(
                    &weights.at("self_attn"),
                    spec,
                    &spec.attentions[kind],
                    owns_kv,
                )?);
                Mixer::Attention {
                    attention,
                    kind,
                    kv_layer,
                }
            }
        };
        let norm = |name| spec.norm(&weights.at(name), spec.hidden_size);
        let after = |name| spec.norms_after_branches.then(|| norm(name)).transpose();
        Ok(Self {
            kernels: weights.kernels.clone(),
            before_mixer: norm("input_layernorm")?,
            mixer,
            after_mixer: after("post_attention_layernorm")?,
            before_mlp: norm(if spec.norms_after_branches {
                "pre_feedforward_layernorm"
            } else {
                "post_attention_layernorm"
            })?,
            mlp: Mlp::load(weights, spec, &spec.layers[index])?,
            after_mlp: after("post_feedforward_layernorm")?,
            scalar: spec
                .layer_scalars
                .then(|| weights.number("layer_scalar"))
                .transpose()?,
        })
    }

    pub fn forward(&self, x: &Tensor, step: &Step, pool: &KvPool) -> Result<Tensor> {
        let normed = self.before_mixer.forward(x)?;
        let (mixed, projection) = match &self.mixer {
            Mixer::Attention {
                attention,
                kind,
                kv_layer,
            } => (
                attention.mix(
                    &normed,
                    &step.attention_metadata[*kind],
                    &pool.layers[*kv_layer],
                    &step.slots,
                )?,
                &attention.o_proj,
            ),
            Mixer::Delta(delta) => {
                let plan = step
                    .delta
                    .as_ref()
                    .expect("a recurrent decoder plans each step");
                (delta.mix(&normed, plan)?, &delta.out_proj)
            }
        };
        let (x, normed) = match &self.after_mixer {
            Some(norm) => {
                let x = self.add_normed(x, &projection.forward(&mixed)?, norm)?;
                (x.clone(), self.before_mlp.forward(&x)?)
            }
            None => projection.forward_added_normed(&mixed, x, &self.before_mlp.weights)?,
        };
        let branch = self.mlp.forward(&normed, &x, self.after_mlp.is_none())?;
        match &self.after_mlp {
            Some(norm) => self.add_normed(&x, &branch, norm),
            None => Ok(branch),
        }
    }

    fn add_normed(&self, residual: &Tensor, branch: &Tensor, norm: &Norm) -> Result<Tensor> {
        Ok(self
            .kernels
            .scaled_sum(&norm.forward(branch)?, Some(residual), 1.0)?)
    }
}

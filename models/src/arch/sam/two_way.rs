//! The decoder's transformer, in which a prompt's tokens and the picture's attend to each other.
//!
//! The tokens of all prompts form one batch. Each prompt gets its own copy of the picture only when
//! the first layer writes to it, so everything before that is done once and kept with the encoding.

use std::ops::Range;

use candle_core::Tensor;
use vlrig_kernels::{AttentionPlan, Heads, Kernels, Linear, Sequence};

use super::config::DecoderConfig;
use super::mlp;
use crate::checkpoint::Weights;
use crate::nn::encoder::{Mlp, heads};
use crate::nn::layers::Norm;
use crate::types::Result;

const TO_PICTURE: &str = "cross_attn_token_to_image";
const TO_TOKENS: &str = "cross_attn_image_to_token";
const FINAL: &str = "final_attn_token_to_image";
/// torch's default, since the final norm is not given the config's.
const FINAL_NORM_EPS: f32 = 1e-5;

/// The picture as a layer receives it.
#[derive(Clone)]
pub struct Picture {
    /// `[patches, hidden_size]`.
    pub features: Tensor,
    /// The layer's values, keys and (but for the final attention) queries of it, side by side.
    pub projected: Tensor,
}

/// All that one layer projects from the picture, as one product. Keys and queries read the sum of
/// features and positions, and the positions' part of that is computed at load.
struct Projection {
    linear: Linear,
    positions: Tensor,
}

impl Projection {
    /// `names` starts with the values, which read no positions.
    fn load(weights: &Weights, names: &[String], positions: &Tensor, inner: usize) -> Result<Self> {
        let layers = Vec::from_iter(names.iter().map(|name| (name.as_str(), inner)));
        let hidden_size = [positions.dim(1)?];
        let placed = weights.merged_linear(&layers[1..], &hidden_size, false)?;
        Ok(Self {
            linear: weights.merged_linear(&layers, &hidden_size, true)?,
            positions: placed.forward(positions)?.pad_with_zeros(1, inner, 0)?,
        })
    }

    fn forward(&self, features: Tensor) -> Result<Picture> {
        Ok(Picture {
            projected: self.linear.forward_added(&features, &self.positions)?,
            features,
        })
    }
}

/// Some prompts on their way through the layers.
struct Batch<'a> {
    kernels: &'a Kernels,
    /// The tokens as they came in, which every layer adds again as their positions.
    positions: &'a Tensor,
    among_tokens: AttentionPlan,
    prompts: Vec<PromptPlans>,
    /// The width of attention between tokens and picture.
    inner: usize,
}

struct PromptPlans {
    tokens: Range<usize>,
    to_picture: AttentionPlan,
    to_tokens: AttentionPlan,
}

impl Batch<'_> {
    fn placed(&self, tokens: &Tensor) -> Result<Tensor> {
        Ok(self.kernels.scaled_sum(tokens, Some(self.positions), 1.0)?)
    }

    /// The picture's values, keys and queries are parts 0, 1 and 2.
    fn part(&self, picture: &Picture, index: usize) -> Result<Tensor> {
        Ok(picture
            .projected
            .narrow(1, index * self.inner, self.inner)?)
    }
}

/// The tokens' side of attention to the picture, and the norm after it.
struct CrossAttention {
    q_proj: Linear,
    out_proj: Linear,
    norm: Norm,
}

impl CrossAttention {
    fn load(weights: &Weights, [hidden_size, inner]: [usize; 2], norm: Norm) -> Result<Self> {
        Ok(Self {
            q_proj: weights.linear("q_proj", hidden_size, inner, true)?,
            out_proj: weights.linear("out_proj", inner, hidden_size, true)?,
            norm,
        })
    }

    fn forward(&self, tokens: &Tensor, pictures: &[Picture], batch: &Batch) -> Result<Tensor> {
        let q = self.q_proj.forward(&batch.placed(tokens)?)?;
        let mut mixed = Vec::new();
        for (prompt, picture) in batch.prompts.iter().zip(pictures) {
            let q = q.narrow(0, prompt.tokens.start, prompt.tokens.len())?;
            let (k, v) = (batch.part(picture, 1)?, batch.part(picture, 0)?);
            mixed.push(batch.kernels.attention(&q, &k, &v, &prompt.to_picture)?);
        }
        let mixed = Tensor::cat(&mixed, 0)?;
        Ok(self
            .out_proj
            .forward_added_normed(&mixed, tokens, &self.norm.weights)?
            .1)
    }
}

struct Layer {
    is_first: bool,
    self_qk: Linear,
    self_v: Linear,
    self_out: Linear,
    layer_norm1: Norm,
    reader: CrossAttention,
    mlp: Mlp,
    layer_norm3: Norm,
    token_k: Linear,
    token_v: Linear,
    picture_out: Linear,
    layer_norm4: Norm,
}

impl Layer {
    fn load(weights: &Weights, config: &DecoderConfig, is_first: bool) -> Result<Self> {
        let (hidden_size, inner) = (config.hidden_size, config.cross_attention_dim());
        let norm = |name| Norm::layer(&weights.at(name), hidden_size, config.layer_norm_eps);
        let (own, to_tokens) = (weights.at("self_attn"), weights.at(TO_TOKENS));
        Ok(Self {
            is_first,
            self_qk: own.merged_linear(
                &[("q_proj", hidden_size), ("k_proj", hidden_size)],
                &[hidden_size],
                true,
            )?,
            self_v: own.linear("v_proj", hidden_size, hidden_size, true)?,
            self_out: own.linear("out_proj", hidden_size, hidden_size, true)?,
            layer_norm1: norm("layer_norm1")?,
            reader: CrossAttention::load(
                &weights.at(TO_PICTURE),
                [hidden_size, inner],
                norm("layer_norm2")?,
            )?,
            mlp: mlp(weights, hidden_size, config.mlp_dim, config.hidden_act)?,
            layer_norm3: norm("layer_norm3")?,
            token_k: to_tokens.linear("k_proj", hidden_size, inner, true)?,
            token_v: to_tokens.linear("v_proj", hidden_size, inner, true)?,
            picture_out: to_tokens.linear("out_proj", inner, hidden_size, true)?,
            layer_norm4: norm("layer_norm4")?,
        })
    }

    /// The first layer's tokens are their own positions, and are replaced instead of added to.
    fn attend_among(&self, tokens: &Tensor, batch: &Batch) -> Result<Tensor> {
        let qk = match self.is_first {
            true => self.self_qk.forward(tokens)?,
            false => self.self_qk.forward(&batch.placed(tokens)?)?,
        };
        let (qk, v) = (qk.chunk(2, 1)?, self.self_v.forward(tokens)?);
        let mixed = batch
            .kernels
            .attention(&qk[0], &qk[1], &v, &batch.among_tokens)?;
        self.layer_norm1.forward(&match self.is_first {
            true => self.self_out.forward(&mixed)?,
            false => self.self_out.forward_added(&mixed, tokens)?,
        })
    }

    /// Updates each prompt's picture too, and projects it with `next`.
    fn forward(
        &self,
        tokens: &Tensor,
        pictures: &mut [Picture],
        next: &Projection,
        batch: &Batch,
    ) -> Result<Tensor> {
        let tokens = self.attend_among(tokens, batch)?;
        let tokens = self.reader.forward(&tokens, pictures, batch)?;
        let tokens = self
            .layer_norm3
            .forward(&self.mlp.forward_added(&tokens, &tokens)?)?;
        let (k, v) = (
            self.token_k.forward(&batch.placed(&tokens)?)?,
            self.token_v.forward(&tokens)?,
        );
        for (prompt, picture) in batch.prompts.iter().zip(pictures) {
            let mixed =
                batch
                    .kernels
                    .attention(&batch.part(picture, 2)?, &k, &v, &prompt.to_tokens)?;
            let (_, features) = self.picture_out.forward_added_normed(
                &mixed,
                &picture.features,
                &self.layer_norm4.weights,
            )?;
            *picture = next.forward(features)?;
        }
        Ok(tokens)
    }
}

pub struct TwoWay {
    kernels: Kernels,
    own_heads: Heads,
    cross_heads: Heads,
    layers: Vec<Layer>,
    /// One for each layer, and one for `last`.
    projections: Vec<Projection>,
    last: CrossAttention,
}

impl TwoWay {
    /// `positions` are those of the picture's patches.
    pub fn load(weights: &Weights, config: &DecoderConfig, positions: &Tensor) -> Result<Self> {
        let (hidden_size, inner) = (config.hidden_size, config.cross_attention_dim());
        let (mut layers, mut projections) = (Vec::new(), Vec::new());
        for index in 0..config.num_hidden_layers.get() {
            let weights = weights.at("layers").at(index);
            let names = [(TO_PICTURE, "v"), (TO_PICTURE, "k"), (TO_TOKENS, "q")];
            let names = names.map(|(attention, part)| format!("{attention}.{part}_proj"));
            projections.push(Projection::load(&weights, &names, positions, inner)?);
            layers.push(Layer::load(&weights, config, index == 0)?);
        }
        let names = ["v", "k"].map(|part| format!("{FINAL}.{part}_proj"));
        projections.push(Projection::load(weights, &names, positions, inner)?);
        let norm = Norm::layer(
            &weights.at("layer_norm_final_attn"),
            hidden_size,
            FINAL_NORM_EPS,
        )?;
        Ok(Self {
            kernels: weights.kernels.clone(),
            own_heads: heads(hidden_size, config.num_attention_heads),
            cross_heads: heads(inner, config.num_attention_heads),
            layers,
            projections,
            last: CrossAttention::load(&weights.at(FINAL), [hidden_size, inner], norm)?,
        })
    }

    /// What all prompts share.
    pub fn receive(&self, features: Tensor) -> Result<Picture> {
        self.projections[0].forward(features)
    }

    /// `prompts` gives each one's rows of `tokens`. Returns the new tokens, and the picture's
    /// features for each prompt.
    pub fn forward(
        &self,
        picture: &Picture,
        tokens: &Tensor,
        prompts: &[Range<usize>],
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let (kernels, patches) = (&self.kernels, picture.features.dim(0)?);
        let plan = |queries, keys| {
            kernels.plan_attention(self.cross_heads, vec![Sequence::full(queries, keys)])
        };
        let plans = |tokens: &Range<usize>| {
            Ok(PromptPlans {
                tokens: tokens.clone(),
                to_picture: plan(tokens.len(), 0..patches)?,
                to_tokens: plan(patches, tokens.clone())?,
            })
        };
        let own = prompts
            .iter()
            .map(|rows| Sequence::full(rows.len(), rows.clone()));
        let batch = Batch {
            kernels,
            positions: tokens,
            among_tokens: kernels.plan_attention(self.own_heads, own.collect())?,
            prompts: prompts.iter().map(plans).collect::<Result<_>>()?,
            inner: picture.projected.dim(1)? / 3,
        };
        let (mut tokens, mut pictures) = (tokens.clone(), vec![picture.clone(); prompts.len()]);
        for (layer, next) in self.layers.iter().zip(&self.projections[1..]) {
            tokens = layer.forward(&tokens, &mut pictures, next, &batch)?;
        }
        let tokens = self.last.forward(&tokens, &pictures, &batch)?;
        Ok((
            tokens,
            pictures
                .into_iter()
                .map(|picture| picture.features)
                .collect(),
        ))
    }
}

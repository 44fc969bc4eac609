//! `Sam3MaskDecoder`: the encoder's map climbs back up the pyramid, and a query's mask is its
//! product with each pixel there.

use candle_core::{DType, Tensor};
use vlrig_kernels::{Activation, Heads, Kernels, Sequence};

use super::blocks::Attention;
use super::config::{Config, NORM_EPS, NORM_GROUPS};
use crate::checkpoint::Weights;
use crate::nn::encoder::{Mlp, heads};
use crate::nn::layers::Norm;
use crate::nn::maps::{Conv, Map};
use crate::types::Result;

pub struct MaskDecoder {
    kernels: Kernels,
    heads: Heads,
    prompt_cross_attn_norm: Norm,
    prompt_cross_attn: Attention,
    /// The pixel decoder, coarsest first.
    stages: Vec<(Conv, GroupNorm)>,
    instance_projection: Conv,
    mask_embedder: Mlp,
}

impl MaskDecoder {
    pub fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let (hidden_size, pixel_decoder) = (config.hidden_size(), weights.at("pixel_decoder"));
        let stage = |index| {
            let name = format!("conv_layers.{index}");
            Ok((
                Conv::load(&pixel_decoder, &name, (hidden_size, hidden_size), 3, true)?,
                GroupNorm::load(&pixel_decoder.at("norms").at(index), hidden_size)?,
            ))
        };
        // There is a stage for the pyramid's dropped level too, and a head for one mask of all.
        let stages = config.vision_config.levels().len() - 1;
        pixel_decoder.ignore(&format!("conv_layers.{stages}."));
        pixel_decoder.ignore(&format!("norms.{stages}."));
        weights.ignore("semantic_projection.");

        Ok(Self {
            kernels: weights.kernels.clone(),
            heads: heads(hidden_size, config.mask_decoder_config.num_attention_heads),
            prompt_cross_attn_norm: Norm::layer(
                &weights.at("prompt_cross_attn_norm"),
                hidden_size,
                NORM_EPS,
            )?,
            prompt_cross_attn: Attention::load(weights, "prompt_cross_attn", hidden_size)?,
            stages: (0..stages).map(stage).collect::<Result<_>>()?,
            instance_projection: Conv::load(
                weights,
                "instance_projection",
                (hidden_size, hidden_size),
                1,
                true,
            )?,
            mask_embedder: Mlp::named(
                weights,
                |index| format!("mask_embedder.layers.{index}"),
                &[hidden_size; 4],
                Activation::Relu,
            )?,
        })
    }

    /// A vector for each pixel of the finest level. `encoded` and `tokens` are one phrase's, and
    /// `finer` is the rest of the pyramid, finest first.
    pub fn pixels(&self, encoded: &Map, tokens: &Tensor, finer: &[Map]) -> Result<Map> {
        let (x, attention) = (&encoded.values, &self.prompt_cross_attn);
        let to_phrase = vec![Sequence::full(x.dim(0)?, 0..tokens.dim(0)?)];
        let plan = self.kernels.plan_attention(self.heads, to_phrase)?;
        let normed = self.prompt_cross_attn_norm.forward(x)?;
        let attended = attention.attend([&normed, tokens, tokens], &plan)?;
        let mut map = encoded.with(attention.o_proj.forward_added(&attended, x)?);
        for ((conv, norm), level) in self.stages.iter().zip(finer.iter().rev()) {
            let enlarged = map.nearest(level.size)?.values;
            let sum = self
                .kernels
                .scaled_sum(&enlarged, Some(&level.values), 1.0)?;
            let convolved = conv.forward(&level.with(sum))?.values;
            let normed = norm.forward(&convolved)?;
            map = level.with(self.kernels.activate(&normed, Activation::Relu)?);
        }
        self.instance_projection.forward(&map)
    }

    /// f32 `[queries, pixels]`.
    pub fn logits(&self, queries: &Tensor, pixels: &Map) -> Result<Tensor> {
        let embedded = self.mask_embedder.forward(queries)?;
        let logits = self
            .kernels
            .linear_over(&pixels.values)?
            .forward(&embedded)?;
        Ok(logits.to_dtype(DType::F32)?)
    }
}

/// torch's `GroupNorm` over a channels-last map, computed in f32.
struct GroupNorm {
    weight: Tensor,
    bias: Tensor,
}

impl GroupNorm {
    fn load(weights: &Weights, hidden_size: usize) -> Result<Self> {
        Ok(Self {
            weight: weights.tensor_f32("weight", &[hidden_size])?,
            bias: weights.tensor_f32("bias", &[hidden_size])?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (pixels, hidden_size) = x.dims2()?;
        // A product reads the map in order, which candle's sum down its columns does not.
        let shares = Tensor::full((pixels as f32).recip(), pixels, x.device())?.contiguous()?;
        let group_means = |x: &Tensor| {
            let by_channel = shares.unsqueeze(0)?.matmul(x)?.reshape((NORM_GROUPS, ()))?;
            let means = by_channel.mean_keepdim(1)?;
            means.broadcast_as(by_channel.shape())?.reshape(hidden_size)
        };
        let wide = x.to_dtype(DType::F32)?;
        let centred = wide.broadcast_sub(&group_means(&wide)?)?;
        drop(wide);
        let deviations = (group_means(&centred.sqr()?)? + f64::from(NORM_EPS))?.sqrt()?;
        let scaled = centred.broadcast_mul(&(&self.weight / deviations)?)?;
        Ok(scaled.broadcast_add(&self.bias)?.to_dtype(x.dtype())?)
    }
}

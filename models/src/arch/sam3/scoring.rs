//! `Sam3DotProductScoring`: how well each query's object fits the phrase.

use candle_core::{DType, Tensor};
use vlrig_kernels::Linear;

use super::blocks::perceptron;
use super::text::Phrases;
use crate::checkpoint::Weights;
use crate::nn::encoder::{EncoderConfig, Mlp};
use crate::nn::layers::Norm;
use crate::types::Result;

pub struct Scoring {
    text_mlp: Mlp,
    text_mlp_out_norm: Norm,
    text_proj: Linear,
    query_proj: Linear,
}

impl Scoring {
    /// `config` is the decoder's.
    pub fn load(weights: &Weights, config: &EncoderConfig) -> Result<Self> {
        let width = config.hidden_size;
        Ok(Self {
            text_mlp: perceptron(
                weights,
                "text_mlp",
                &[width, config.intermediate_size, width],
            )?,
            text_mlp_out_norm: config.norm(weights, "text_mlp_out_norm")?,
            text_proj: weights.linear("text_proj", width, width, true)?,
            query_proj: weights.linear("query_proj", width, width, true)?,
        })
    }

    /// `[phrases * queries, width]` to f32 logits, `[phrases, queries]`.
    pub fn forward(&self, queries: &Tensor, Phrases { tokens, rows }: &Phrases) -> Result<Tensor> {
        let (dtype, width) = (tokens.dtype(), tokens.dim(1)?);
        let tokens = (self.text_mlp.forward(tokens)? + tokens)?;
        let tokens = self
            .text_mlp_out_norm
            .forward(&tokens)?
            .to_dtype(DType::F32)?;
        let means = rows
            .iter()
            .map(|rows| tokens.narrow(0, rows.start, rows.len())?.mean(0))
            .collect::<candle_core::Result<Vec<_>>>()?;
        let means = Tensor::stack(&means, 0)?.to_dtype(dtype)?;

        let texts = self.text_proj.forward(&means)?.to_dtype(DType::F32)?;
        let queries = self.query_proj.forward(queries)?.to_dtype(DType::F32)?;
        let products = queries
            .reshape((rows.len(), (), width))?
            .broadcast_mul(&texts.unsqueeze(1)?)?;
        Ok((products.sum(2)? / (width as f64).sqrt())?)
    }
}

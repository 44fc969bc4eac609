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
        let hidden_size = config.hidden_size;
        Ok(Self {
            text_mlp: perceptron(
                weights,
                "text_mlp",
                &[hidden_size, config.intermediate_size, hidden_size],
            )?,
            text_mlp_out_norm: config.norm(weights, "text_mlp_out_norm")?,
            text_proj: weights.linear("text_proj", hidden_size, hidden_size, true)?,
            query_proj: weights.linear("query_proj", hidden_size, hidden_size, true)?,
        })
    }

    /// `[phrases * queries, hidden_size]` to f32 logits, `[phrases, queries]`.
    pub fn forward(&self, queries: &Tensor, Phrases { tokens, rows }: &Phrases) -> Result<Tensor> {
        let (dtype, hidden_size) = (tokens.dtype(), tokens.dim(1)?);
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
            .reshape((rows.len(), (), hidden_size))?
            .broadcast_mul(&texts.unsqueeze(1)?)?;
        Ok((products.sum(2)? / (hidden_size as f64).sqrt())?)
    }
}

//! SigLIP's two towers. Each loads alone, since a cached video needs only the text one.

use candle_core::Tensor;
use vlrig_kernels::{Heads, Kernels, Linear, Sequence};

use super::naflex::NaflexTransformer;
use crate::arch::ImageTower;
use crate::arch::embedder::TextTower;
use crate::checkpoint::Weights;
use crate::nn::encoder::{Encoder, Mlp, TextEncoderConfig, VisionConfig, VisionTransformer};
use crate::nn::layers::{EmbeddingTable, Norm, add_positions};
use crate::nn::patches::Patches;
use crate::types::Result;

enum Transformer {
    Square(VisionTransformer),
    Naflex(NaflexTransformer),
}

/// Pools the patches by attention from one learnt query.
pub struct SiglipImageTower {
    kernels: Kernels,
    heads: Heads,
    transformer: Transformer,
    /// The probe, already projected.
    query: Tensor,
    key_value: Linear,
    out_proj: Linear,
    layernorm: Norm,
    mlp: Mlp,
}

impl SiglipImageTower {
    pub fn load(weights: &Weights, config: &VisionConfig, is_naflex: bool) -> Result<Self> {
        let (head, hidden_size) = (weights.at("head"), config.encoder.hidden_size);
        let matrix = head.stored("attention.in_proj_weight", &[3 * hidden_size, hidden_size])?;
        let bias = head.tensor("attention.in_proj_bias", &[3 * hidden_size])?;
        let projection = |first: usize, outputs: usize| {
            let rows = matrix
                .matrix(3 * hidden_size, hidden_size)
                .rows(first..first + outputs);
            weights
                .kernels
                .linear(&[rows], Some(&bias.narrow(0, first, outputs)?))
        };
        Ok(Self {
            kernels: weights.kernels.clone(),
            heads: config.encoder.heads(),
            transformer: match is_naflex {
                true => Transformer::Naflex(NaflexTransformer::load(weights, config)?),
                false => Transformer::Square(VisionTransformer::load(weights, config)?),
            },
            query: projection(0, hidden_size)?
                .forward(&head.tensor("probe", &[1, 1, hidden_size])?.squeeze(0)?)?,
            key_value: projection(hidden_size, 2 * hidden_size)?,
            out_proj: head.linear("attention.out_proj", hidden_size, hidden_size, true)?,
            layernorm: config.encoder.norm(&head, "layernorm")?,
            mlp: Mlp::load(&head, "mlp.", &config.encoder)?,
        })
    }
}

impl ImageTower for SiglipImageTower {
    fn forward(&self, patches: &Patches) -> Result<Tensor> {
        let x = match &self.transformer {
            Transformer::Square(transformer) => transformer.forward(&patches.values)?,
            Transformer::Naflex(transformer) => transformer.forward(patches)?,
        };
        let hidden_size = x.dim(1)?;
        let images = Vec::from_iter(patches.rows().map(|rows| Sequence::full(1, rows)));
        let (queries, kv) = (
            self.query
                .broadcast_as((images.len(), hidden_size))?
                .contiguous()?,
            self.key_value.forward(&x)?,
        );
        let mixed = self.kernels.attention(
            &queries,
            &kv.narrow(1, 0, hidden_size)?,
            &kv.narrow(1, hidden_size, hidden_size)?,
            &self.kernels.plan_attention(self.heads, images)?,
        )?;
        let pooled = self.out_proj.forward(&mixed)?;
        self.mlp
            .forward_added(&self.layernorm.forward(&pooled)?, &pooled)
    }
}

/// Pools by taking the last position.
pub struct SiglipTextTower {
    token_embedding: EmbeddingTable,
    position_embedding: Tensor,
    encoder: Encoder,
    final_layer_norm: Norm,
    head: Linear,
}

impl SiglipTextTower {
    pub fn load(weights: &Weights, config: &TextEncoderConfig) -> Result<Self> {
        let (embeddings, hidden_size) = (weights.at("embeddings"), config.encoder.hidden_size);
        Ok(Self {
            token_embedding: EmbeddingTable::load(
                &embeddings.at("token_embedding"),
                config.vocab_size,
                hidden_size,
            )?,
            position_embedding: embeddings.tensor(
                "position_embedding.weight",
                &[config.max_position_embeddings.get(), hidden_size],
            )?,
            encoder: Encoder::load(&weights.at("encoder"), &config.encoder)?,
            final_layer_norm: config.encoder.norm(weights, "final_layer_norm")?,
            head: weights.linear(
                "head",
                hidden_size,
                config.projection_size.unwrap_or(hidden_size),
                true,
            )?,
        })
    }
}

impl TextTower for SiglipTextTower {
    fn forward(&self, texts: &[Vec<u32>]) -> Result<Tensor> {
        let (len, hidden_size) = self.position_embedding.dims2()?;
        let x = add_positions(
            &self.token_embedding.forward(&texts.concat())?,
            &self.position_embedding,
        )?;
        let last = self
            .encoder
            .forward_stacked(x, len)?
            .reshape((texts.len(), len, hidden_size))?
            .get_on_dim(1, len - 1)?;
        Ok(self.head.forward(&self.final_layer_norm.forward(&last)?)?)
    }
}

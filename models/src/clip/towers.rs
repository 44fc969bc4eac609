//! CLIP's two towers. Each loads alone, since a cached video needs only the text one.

use candle_core::Tensor;
use vlrig_kernels::{Linear, Sequence};

use super::Config;
use crate::Result;
use crate::checkpoint::Weights;
use crate::encoder::Encoder;
use crate::family::{ImageTower, TextTower};
use crate::layers::{EmbeddingTable, Norm, add_positions};
use crate::patches::Patches;

pub struct ClipImageTower {
    class_embedding: Tensor,
    patch_embedding: Linear,
    position_embedding: Tensor,
    pre_layernorm: Norm,
    encoder: Encoder,
    post_layernorm: Norm,
    projection: Linear,
}

impl ClipImageTower {
    pub fn load(
        root: &Weights,
        Config {
            vision_config: config,
            projection_dim,
            ..
        }: &Config,
    ) -> Result<Self> {
        let (weights, width, patch) = (
            root.at("vision_model"),
            config.encoder.hidden_size,
            config.patch_size(),
        );
        let embeddings = weights.at("embeddings");
        embeddings.ignore("position_ids");
        Ok(Self {
            class_embedding: embeddings.tensor("class_embedding", &[width])?,
            patch_embedding: embeddings.merged_linear(
                &[("patch_embedding", width)],
                &[3, patch, patch],
                false,
            )?,
            position_embedding: embeddings.tensor(
                "position_embedding.weight",
                &[config.patches_per_side().pow(2) + 1, width],
            )?,
            // The checkpoints' own spelling.
            pre_layernorm: config.encoder.norm(&weights, "pre_layrnorm")?,
            encoder: Encoder::load(&weights.at("encoder"), &config.encoder)?,
            post_layernorm: config.encoder.norm(&weights, "post_layernorm")?,
            projection: root.linear("visual_projection", width, *projection_dim, false)?,
        })
    }
}

impl ImageTower for ClipImageTower {
    fn forward(&self, patches: &Patches) -> Result<Tensor> {
        let (len, width) = self.position_embedding.dims2()?;
        let patches =
            self.patch_embedding
                .forward(&patches.values)?
                .reshape(((), len - 1, width))?;
        let class = self
            .class_embedding
            .broadcast_as((patches.dim(0)?, 1, width))?
            .contiguous()?;
        let x = add_positions(
            &Tensor::cat(&[class, patches], 1)?.flatten_to(1)?,
            &self.position_embedding,
        )?;
        let x = self
            .encoder
            .forward_stacked(self.pre_layernorm.forward(&x)?, len)?;
        let pooled = x.reshape(((), len, width))?.get_on_dim(1, 0)?;
        Ok(self
            .projection
            .forward(&self.post_layernorm.forward(&pooled)?)?)
    }
}

pub struct ClipTextTower {
    token_embedding: EmbeddingTable,
    position_embedding: EmbeddingTable,
    encoder: Encoder,
    final_layer_norm: Norm,
    projection: Linear,
}

impl ClipTextTower {
    pub fn load(
        root: &Weights,
        Config {
            text_config: config,
            projection_dim,
            ..
        }: &Config,
    ) -> Result<Self> {
        let (weights, width) = (root.at("text_model"), config.encoder.hidden_size);
        let embeddings = weights.at("embeddings");
        embeddings.ignore("position_ids");
        Ok(Self {
            token_embedding: EmbeddingTable::load(
                &embeddings.at("token_embedding"),
                config.vocab_size,
                width,
            )?,
            position_embedding: EmbeddingTable::load(
                &embeddings.at("position_embedding"),
                config.max_position_embeddings.get(),
                width,
            )?,
            encoder: Encoder::load(&weights.at("encoder"), &config.encoder)?,
            final_layer_norm: config.encoder.norm(&weights, "final_layer_norm")?,
            projection: root.linear("text_projection", width, *projection_dim, false)?,
        })
    }
}

impl TextTower for ClipTextTower {
    /// Attention is causal, so padding would change nothing and the texts are packed without it.
    fn forward(&self, texts: &[Vec<u32>]) -> Result<Tensor> {
        let (mut positions, mut sequences, mut last_rows) = (Vec::new(), Vec::new(), Vec::new());
        for text in texts {
            let rows = positions.len()..positions.len() + text.len();
            last_rows.push(rows.end.saturating_sub(1) as u32);
            sequences.push(Sequence {
                key_rows: vec![rows],
                visible: (1..=text.len()).map(|end| 0..end).collect(),
            });
            positions.extend(0..text.len() as u32);
        }
        let x = (self.token_embedding.forward(&texts.concat())?
            + self.position_embedding.forward(&positions)?)?;
        let x = self.encoder.forward(x, sequences)?;
        let pooled = x.index_select(&Tensor::new(last_rows, x.device())?, 0)?;
        Ok(self
            .projection
            .forward(&self.final_layer_norm.forward(&pooled)?)?)
    }
}

//! CLIP's two towers. Each loads alone, since a cached video needs only the text one.

use std::ops::Range;

use candle_core::Tensor;
use vlrig_kernels::{Linear, Sequence};

use super::Config;
use crate::arch::ImageTower;
use crate::arch::embedder::TextTower;
use crate::checkpoint::Weights;
use crate::nn::encoder::{Encoder, TextEncoderConfig, VisionConfig};
use crate::nn::layers::{EmbeddingTable, Norm, add_positions};
use crate::nn::patches::Patches;
use crate::types::Result;

/// Square images at the size it was trained on, to a class token and one vector a patch.
pub struct ClipVisionTransformer {
    class_embedding: Tensor,
    patch_embedding: Linear,
    position_embedding: Tensor,
    pre_layernorm: Norm,
    encoder: Encoder,
    /// Left to the caller, which may want the class token alone.
    pub post_layernorm: Norm,
}

impl ClipVisionTransformer {
    pub fn load(weights: &Weights, config: &VisionConfig) -> Result<Self> {
        let (hidden_size, patch) = (config.encoder.hidden_size, config.patch_size());
        let embeddings = weights.at("embeddings");
        embeddings.ignore("position_ids");
        Ok(Self {
            class_embedding: embeddings.tensor("class_embedding", &[hidden_size])?,
            patch_embedding: embeddings.merged_linear(
                &[("patch_embedding", hidden_size)],
                &[3, patch, patch],
                false,
            )?,
            position_embedding: embeddings.tensor(
                "position_embedding.weight",
                &[config.patches_per_side().pow(2) + 1, hidden_size],
            )?,
            // The first is how CLIP's checkpoints spell it.
            pre_layernorm: Norm::layer(
                &weights.first_of(&["pre_layrnorm", "pre_layernorm"]),
                hidden_size,
                config.encoder.layer_norm_eps,
            )?,
            encoder: Encoder::load(&weights.at("encoder"), &config.encoder)?,
            post_layernorm: config.encoder.norm(weights, "post_layernorm")?,
        })
    }

    /// `[images * patches, 3 * patch²]` to `[images, 1 + patches, hidden]`.
    pub fn forward(&self, patches: &Tensor) -> Result<Tensor> {
        let (len, hidden_size) = self.position_embedding.dims2()?;
        let patches = self
            .patch_embedding
            .forward(patches)?
            .reshape(((), len - 1, hidden_size))?;
        let class = self
            .class_embedding
            .broadcast_as((patches.dim(0)?, 1, hidden_size))?
            .contiguous()?;
        let x = add_positions(
            &Tensor::cat(&[class, patches], 1)?.flatten_to(1)?,
            &self.position_embedding,
        )?;
        Ok(self
            .encoder
            .forward_stacked(self.pre_layernorm.forward(&x)?, len)?
            .reshape(((), len, hidden_size))?)
    }
}

pub struct ClipImageTower {
    transformer: ClipVisionTransformer,
    projection: Linear,
}

impl ClipImageTower {
    pub fn load(root: &Weights, config: &Config) -> Result<Self> {
        let vision = &config.vision_config;
        Ok(Self {
            transformer: ClipVisionTransformer::load(&root.at("vision_model"), vision)?,
            projection: root.linear(
                "visual_projection",
                vision.encoder.hidden_size,
                config.projection_dim,
                false,
            )?,
        })
    }
}

impl ImageTower for ClipImageTower {
    fn forward(&self, patches: &Patches) -> Result<Tensor> {
        let class = self
            .transformer
            .forward(&patches.values)?
            .get_on_dim(1, 0)?;
        Ok(self
            .projection
            .forward(&self.transformer.post_layernorm.forward(&class)?)?)
    }
}

/// Token ids to one vector a token.
pub struct ClipTextTransformer {
    token_embedding: EmbeddingTable,
    position_embedding: EmbeddingTable,
    encoder: Encoder,
    /// Left to the caller, which may want the last token alone.
    pub final_layer_norm: Norm,
}

impl ClipTextTransformer {
    pub fn load(weights: &Weights, config: &TextEncoderConfig) -> Result<Self> {
        let (embeddings, hidden_size) = (weights.at("embeddings"), config.encoder.hidden_size);
        embeddings.ignore("position_ids");
        Ok(Self {
            token_embedding: EmbeddingTable::load(
                &embeddings.at("token_embedding"),
                config.vocab_size,
                hidden_size,
            )?,
            position_embedding: EmbeddingTable::load(
                &embeddings.at("position_embedding"),
                config.max_position_embeddings.get(),
                hidden_size,
            )?,
            encoder: Encoder::load(&weights.at("encoder"), &config.encoder)?,
            final_layer_norm: config.encoder.norm(weights, "final_layer_norm")?,
        })
    }

    /// Gives each text's rows too. Attention is causal, so padding would change nothing and the
    /// texts are packed without it.
    pub fn forward(&self, texts: &[Vec<u32>]) -> Result<(Tensor, Vec<Range<usize>>)> {
        let (mut positions, mut sequences, mut all_rows) = (Vec::new(), Vec::new(), Vec::new());
        for text in texts {
            let rows = positions.len()..positions.len() + text.len();
            all_rows.push(rows.clone());
            sequences.push(Sequence {
                key_rows: vec![rows],
                visible: (1..=text.len()).map(|end| 0..end).collect(),
            });
            positions.extend(0..text.len() as u32);
        }
        let x = (self.token_embedding.forward(&texts.concat())?
            + self.position_embedding.forward(&positions)?)?;
        Ok((self.encoder.forward(x, sequences)?, all_rows))
    }
}

pub struct ClipTextTower {
    transformer: ClipTextTransformer,
    projection: Linear,
}

impl ClipTextTower {
    pub fn load(root: &Weights, config: &Config) -> Result<Self> {
        let (text, outputs) = (&config.text_config, config.projection_dim);
        Ok(Self {
            transformer: ClipTextTransformer::load(&root.at("text_model"), text)?,
            projection: root.linear("text_projection", text.encoder.hidden_size, outputs, false)?,
        })
    }
}

impl TextTower for ClipTextTower {
    fn forward(&self, texts: &[Vec<u32>]) -> Result<Tensor> {
        let (x, rows) = self.transformer.forward(texts)?;
        let last_rows = rows.iter().map(|rows| rows.end.saturating_sub(1) as u32);
        let pooled = x.index_select(&Tensor::from_iter(last_rows, x.device())?, 0)?;
        Ok(self
            .projection
            .forward(&self.transformer.final_layer_norm.forward(&pooled)?)?)
    }
}

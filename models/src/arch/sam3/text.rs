//! Phrases as the rest of the model reads them: CLIP's text tower, narrowed to the model's width.

use std::ops::Range;

use candle_core::Tensor;
use vlrig_kernels::{Linear, Sequence};

use super::config::Config;
use crate::arch::clip::ClipTextTransformer;
use crate::checkpoint::Weights;
use crate::types::Result;

pub struct TextEncoder {
    text_model: ClipTextTransformer,
    text_projection: Linear,
}

/// The reference pads each phrase and masks the padding wherever it is read. Here there is none.
pub struct Phrases {
    /// A row for each token of each phrase in turn.
    pub tokens: Tensor,
    pub rows: Vec<Range<usize>>,
}

impl TextEncoder {
    pub fn load(root: &Weights, config: &Config) -> Result<Self> {
        let (weights, text) = (root.at("text_encoder"), &config.text_config);
        // CLIP's own projection, of the pooled output, which SAM 3 does not use.
        weights.ignore("text_projection.");
        Ok(Self {
            text_model: ClipTextTransformer::load(&weights.at("text_model"), text)?,
            text_projection: root.linear(
                "text_projection",
                text.encoder.hidden_size,
                config.hidden_size(),
                true,
            )?,
        })
    }

    pub fn forward(&self, ids: &[Vec<u32>]) -> Result<Phrases> {
        let (x, rows) = self.text_model.forward(ids)?;
        let x = self.text_model.final_layer_norm.forward(&x)?;
        Ok(Phrases {
            tokens: self.text_projection.forward(&x)?,
            rows,
        })
    }
}

impl Phrases {
    /// For attention from `queries` rows a phrase to that phrase's tokens.
    pub fn seen_by(&self, queries: usize) -> Vec<Sequence> {
        let sequence = |rows: &Range<usize>| Sequence::full(queries, rows.clone());
        self.rows.iter().map(sequence).collect()
    }
}

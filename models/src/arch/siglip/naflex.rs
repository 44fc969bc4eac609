//! SigLIP 2's NaFlex tower, which keeps a picture's shape within a budget of patches.

use std::num::NonZeroU16;

use candle_core::Tensor;
use serde::Deserialize;
use vlrig_kernels::{Linear, Sequence};

use crate::checkpoint::Weights;
use crate::nn::encoder::{Encoder, VisionConfig};
use crate::nn::layers::Norm;
use crate::nn::patches::Patches;
use crate::types::{Result, Size};

#[derive(Deserialize)]
pub struct Budget {
    pub max_num_patches: NonZeroU16,
}

impl Budget {
    /// The largest size in whole patches that fits, found by transformers' own bisection.
    pub fn fit(&self, (width, height): (u32, u32), patch: usize) -> Size {
        let grid = |scale: f64| {
            [width, height].map(|side| (f64::from(side) * scale / patch as f64).ceil().max(1.0))
        };
        let (mut low, mut high) = (1e-6, 100.0);
        while high - low >= 1e-5 {
            let middle = (low + high) / 2.0;
            match grid(middle).iter().product::<f64>() <= f64::from(self.max_num_patches.get()) {
                true => low = middle,
                false => high = middle,
            }
        }
        grid(low).map(|patches| patches as usize * patch).into()
    }
}

pub struct NaflexTransformer {
    patch_embedding: Linear,
    /// f32 `[side * side, hidden]`.
    position_embedding: Tensor,
    encoder: Encoder,
    post_layernorm: Norm,
}

impl NaflexTransformer {
    pub fn load(weights: &Weights, config: &VisionConfig) -> Result<Self> {
        let (embeddings, hidden_size) = (weights.at("embeddings"), config.encoder.hidden_size);
        let inputs = 3 * config.patch_size().pow(2);
        Ok(Self {
            patch_embedding: embeddings.linear("patch_embedding", inputs, hidden_size, true)?,
            position_embedding: embeddings.tensor_f32(
                "position_embedding.weight",
                &[config.patches(), hidden_size],
            )?,
            encoder: Encoder::load(&weights.at("encoder"), &config.encoder)?,
            post_layernorm: config.encoder.norm(weights, "post_layernorm")?,
        })
    }

    /// The square table stretched over `grid`, bilinearly and with antialiasing.
    fn positions(&self, (columns, rows): Size) -> Result<Tensor> {
        let side = self.position_embedding.dim(0)?.isqrt();
        let blend = |at: usize, count: usize| {
            let scale = side as f32 / count as f32;
            let centre = (at as f32 + 0.5) * scale - 0.5;
            let weight = |old: usize| (1.0 - (old as f32 - centre).abs() / scale.max(1.0)).max(0.0);
            let total: f32 = (0..side).map(weight).sum();
            Vec::from_iter((0..side).map(|old| weight(old) / total))
        };
        let weights = (0..rows * columns).flat_map(|at| {
            let (down, across) = (blend(at / columns, rows), blend(at % columns, columns));
            (0..side * side).map(move |old| down[old / side] * across[old % side])
        });
        let weights = Tensor::from_iter(weights, self.position_embedding.device())?;
        Ok(weights
            .reshape((rows * columns, ()))?
            .matmul(&self.position_embedding)?)
    }

    pub fn forward(&self, patches: &Patches) -> Result<Tensor> {
        let mut positions = Vec::new();
        for same in patches.grids.chunk_by(|a, b| a == b) {
            let one = self.positions(same[0])?.to_dtype(patches.values.dtype())?;
            positions.extend(std::iter::repeat_n(one, same.len()));
        }
        let x =
            (self.patch_embedding).forward_added(&patches.values, &Tensor::cat(&positions, 0)?)?;
        let images = patches.rows().map(|rows| Sequence::full(rows.len(), rows));
        self.post_layernorm
            .forward(&self.encoder.forward(x, images.collect())?)
    }
}

//! SigLIP's layers with 2-D RoPE and a stretched position table, and the projector after them.

use candle_core::Tensor;
use vlrig_kernels::{Activation, Linear, block_order};

use super::config::VisionConfig;
use crate::arch::ImageTower;
use crate::checkpoint::Weights;
use crate::nn::encoder::{Encoder, stacked};
use crate::nn::layers::Norm;
use crate::nn::maps::{Corners, Map};
use crate::nn::patches::Patches;
use crate::nn::rope::Rope;
use crate::types::{Result, Size};

pub struct Tower {
    merge: usize,
    patch_embedding: Linear,
    /// In f32.
    position_embedding: Map,
    rope: Rope,
    encoder: Encoder,
    post_layernorm: Norm,
    pre_norm: Norm,
    linear_1: Linear,
    linear_2: Linear,
}

impl Tower {
    pub fn load(
        visual: &Weights,
        projector: &Weights,
        config: &VisionConfig,
        outputs: usize,
    ) -> Result<Self> {
        let (weights, encoder) = (visual.at("vision_model"), &config.siglip.encoder);
        let (patch, side) = (config.siglip.patch_size(), config.siglip.patches_per_side());
        let (embeddings, hidden_size) = (weights.at("embeddings"), encoder.hidden_size);
        let merged_size = hidden_size * config.merge().pow(2);
        // Published, but read by no implementation: SigLIP's pooling, and a second position table.
        weights.ignore("head.");
        embeddings.ignore("packing_position_embedding.");
        Ok(Self {
            merge: config.merge(),
            patch_embedding: embeddings.merged_linear(
                &[("patch_embedding", hidden_size)],
                &[3, patch, patch],
                true,
            )?,
            position_embedding: Map::new(
                embeddings.tensor_f32("position_embedding.weight", &[side * side, hidden_size])?,
                (side, side),
            ),
            rope: Rope::axial(
                config.rope_parameters.rope_theta,
                encoder.heads().dim,
                [1, 2],
            ),
            encoder: Encoder::load(&weights.at("encoder"), encoder)?,
            post_layernorm: encoder.norm(&weights, "post_layernorm")?,
            pre_norm: Norm::layer(&projector.at("pre_norm"), hidden_size, 1e-5)?,
            linear_1: projector.linear("linear_1", merged_size, merged_size, true)?,
            linear_2: projector.linear("linear_2", merged_size, outputs, true)?,
        })
    }

    fn positions(&self, grid: Size) -> Result<Tensor> {
        let table = self.position_embedding.bilinear(grid, Corners::HalfPixel)?;
        let order = block_order(grid, self.merge).map(|(x, y)| (y * grid.0 + x) as u32);
        let order = Tensor::from_iter(order, table.values.device())?;
        Ok(table.values.index_select(&order, 0)?)
    }
}

impl ImageTower for Tower {
    fn forward(&self, patches: &Patches) -> Result<Tensor> {
        let (Patches { values, grid, .. }, rows) = (patches, patches.values.dim(0)?);
        let places = block_order(*grid, self.merge).map(|(x, y)| [0, y as u32, x as u32]);
        let angles = self.rope.angles(places, values.device())?;
        let positions = self.positions(*grid)?.to_dtype(values.dtype())?;
        let x = self.encoder.forward_rotated(
            self.patch_embedding
                .forward_added(values, &patches.for_each_image(&positions)?)?,
            stacked(rows, patches.per_image()),
            Some(&angles.for_each_image(patches)?),
        )?;
        let blocks = self
            .pre_norm
            .forward(&self.post_layernorm.forward(&x)?)?
            .reshape((rows / self.merge.pow(2), ()))?;
        Ok(self
            .linear_2
            .forward(&self.linear_1.forward_activated(&blocks, Activation::Gelu)?)?)
    }
}

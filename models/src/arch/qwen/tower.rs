//! Qwen's vision tower: any size, 2-D RoPE, and features tapped on the way for DeepStack.

use candle_core::Tensor;
use vlrig_kernels::{Activation, Heads, Kernels, Linear, block_order};

use super::config::VisionConfig;
use crate::arch::ImageTower;
use crate::checkpoint::Weights;
use crate::nn::encoder::{EncoderLayer, Mlp, stacked};
use crate::nn::layers::Norm;
use crate::nn::patches::Patches;
use crate::nn::rope::Rope;
use crate::types::{Result, Size};

/// Joins each block of patches into one visual token.
struct Merger {
    /// Over one patch in the main merger, and over a whole block in DeepStack's.
    norm: Norm,
    merged_size: usize,
    fc1: Linear,
    fc2: Linear,
}

impl Merger {
    fn load(
        weights: &Weights,
        norm_size: usize,
        merged_size: usize,
        outputs: usize,
    ) -> Result<Self> {
        Ok(Self {
            norm: Norm::layer(&weights.at("norm"), norm_size, 1e-6)?,
            merged_size,
            fc1: weights.linear("linear_fc1", merged_size, merged_size, true)?,
            fc2: weights.linear("linear_fc2", merged_size, outputs, true)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let blocks = self.norm.forward(&x.reshape(((), self.merged_size))?)?;
        Ok(self
            .fc2
            .forward(&self.fc1.forward_activated(&blocks, Activation::Gelu)?)?)
    }
}

pub struct Tower {
    kernels: Kernels,
    heads: Heads,
    merge: usize,
    patch_embed: Linear,
    /// f32 `[side * side, hidden]`.
    pos_embed: Tensor,
    rope: Rope,
    blocks: Vec<EncoderLayer>,
    merger: Merger,
    /// Each with the block that it follows.
    deepstack: Vec<(usize, Merger)>,
}

impl Tower {
    pub fn load(weights: &Weights, config: &VisionConfig, outputs: usize) -> Result<Self> {
        let (encoder, patch) = (config.encoder(), config.patching.patch());
        let (hidden_size, merged_size) = (
            encoder.hidden_size,
            encoder.hidden_size * config.patching.merge().pow(2),
        );
        let block = |index| {
            let weights = weights.at("blocks").at(index);
            Ok(EncoderLayer {
                kernels: weights.kernels.clone(),
                head_dim: encoder.heads().dim,
                norm1: encoder.norm(&weights, "norm1")?,
                qkv: weights.linear("attn.qkv", hidden_size, 3 * hidden_size, true)?,
                out_proj: weights.linear("attn.proj", hidden_size, hidden_size, true)?,
                norm2: encoder.norm(&weights, "norm2")?,
                mlp: Mlp::load(&weights, "mlp.linear_", &encoder)?,
            })
        };
        let tap = |(index, &after)| {
            Ok((
                after,
                Merger::load(
                    &weights.at("deepstack_merger_list").at(index),
                    merged_size,
                    merged_size,
                    outputs,
                )?,
            ))
        };
        Ok(Self {
            kernels: weights.kernels.clone(),
            heads: encoder.heads(),
            merge: config.patching.merge(),
            patch_embed: weights.merged_linear(
                &[("patch_embed.proj", hidden_size)],
                &[3, config.patching.frames_per_patch(), patch, patch],
                true,
            )?,
            pos_embed: weights.tensor_f32(
                "pos_embed.weight",
                &[config.num_position_embeddings.get(), hidden_size],
            )?,
            rope: Rope::axial(
                config.rope_parameters.rope_theta,
                encoder.heads().dim,
                [1, 2],
            ),
            blocks: (0..encoder.num_hidden_layers)
                .map(block)
                .collect::<Result<_>>()?,
            merger: Merger::load(&weights.at("merger"), hidden_size, merged_size, outputs)?,
            deepstack: config
                .deepstack_visual_indexes
                .iter()
                .enumerate()
                .map(tap)
                .collect::<Result<_>>()?,
        })
    }

    /// The square position table stretched over the grid, bilinearly with its corners aligned.
    fn positions(&self, grid: Size) -> Result<Tensor> {
        let (side, device) = (self.pos_embed.dim(0)?.isqrt(), self.kernels.device());
        // [count, side]: each new position is a blend of its two neighbours in the table.
        let blend = |count: usize| {
            let place = move |index: usize| {
                index as f32 * (side - 1) as f32 / count.saturating_sub(1).max(1) as f32
            };
            let weights = block_order((side, count), 1)
                .map(|(old, new)| (1.0 - (place(new) - old as f32).abs()).max(0.0));
            Tensor::from_iter(weights, device)?.reshape((count, side))
        };
        let rows = blend(grid.1)?
            .matmul(&self.pos_embed.reshape((side, ()))?)?
            .reshape((grid.1, side, ()))?;
        let cells = blend(grid.0)?
            .broadcast_matmul(&rows)?
            .reshape((grid.0 * grid.1, ()))?;
        let order = Tensor::from_iter(
            block_order(grid, self.merge).map(|(x, y)| (y * grid.0 + x) as u32),
            device,
        )?;
        Ok(cells
            .index_select(&order, 0)?
            .to_dtype(self.kernels.dtype())?)
    }
}

impl ImageTower for Tower {
    /// The main features, with DeepStack's beside them.
    fn forward(&self, patches: &Patches) -> Result<Tensor> {
        let Patches { values, grid, .. } = patches;
        let places = block_order(*grid, self.merge).map(|(x, y)| [0, y as u32, x as u32]);
        let angles = self.rope.angles(places, self.kernels.device())?;
        let angles = angles.for_each_image(patches)?;
        let plan = self
            .kernels
            .plan_attention(self.heads, stacked(values.dim(0)?, patches.per_image()))?;
        let mut x = self
            .patch_embed
            .forward_added(values, &patches.for_each_image(&self.positions(*grid)?)?)?;
        let mut features = Vec::new();
        for (index, block) in self.blocks.iter().enumerate() {
            x = block.forward(&x, &plan, Some(&angles))?;
            if let Some((_, merger)) = self.deepstack.iter().find(|(after, _)| *after == index) {
                features.push(merger.forward(&x)?);
            }
        }
        features.insert(0, self.merger.forward(&x)?);
        Ok(Tensor::cat(&features, 1)?)
    }
}

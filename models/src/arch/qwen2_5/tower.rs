//! Qwen2.5-VL's vision tower: any size, 2-D RoPE, and attention within windows in most blocks.

use candle_core::Tensor;
use vlrig_kernels::{Activation, Heads, Kernels, Linear, Sequence, block_order};

use super::config::VisionConfig;
use crate::arch::ImageTower;
use crate::checkpoint::Weights;
use crate::nn::encoder::{Mlp, attend_to_self, heads, stacked};
use crate::nn::layers::{GatedMlp, Norm};
use crate::nn::patches::Patches;
use crate::nn::rope::Rope;
use crate::types::Result;

struct Block {
    norm1: Norm,
    qkv: Linear,
    proj: Linear,
    norm2: Norm,
    mlp: GatedMlp,
    is_windowed: bool,
}

pub struct Tower {
    kernels: Kernels,
    heads: Heads,
    merge: usize,
    /// Visual tokens along a window's side.
    window: usize,
    patch_embed: Linear,
    rope: Rope,
    blocks: Vec<Block>,
    ln_q: Norm,
    merger: Mlp,
}

impl Tower {
    pub fn load(weights: &Weights, config: &VisionConfig, outputs: usize) -> Result<Self> {
        let (hidden_size, patch) = (config.hidden_size, config.patching.patch());
        let (heads, merged) = (
            heads(hidden_size, config.num_heads),
            hidden_size * config.patching.merge().pow(2),
        );
        let norm = |weights: &Weights, name| Norm::rms(&weights.at(name), hidden_size, 1e-6);
        let block = |index| {
            let (weights, sizes) = (
                weights.at("blocks").at(index),
                (hidden_size, config.intermediate_size),
            );
            Ok(Block {
                norm1: norm(&weights, "norm1")?,
                qkv: weights.linear("attn.qkv", hidden_size, 3 * hidden_size, true)?,
                proj: weights.linear("attn.proj", hidden_size, hidden_size, true)?,
                norm2: norm(&weights, "norm2")?,
                mlp: GatedMlp::load(&weights.at("mlp"), sizes, true, config.hidden_act)?,
                is_windowed: !config.fullatt_block_indexes.contains(&index),
            })
        };
        let merger_layer = |index| format!("merger.mlp.{}", 2 * index);
        Ok(Self {
            kernels: weights.kernels.clone(),
            heads,
            merge: config.patching.merge(),
            window: (config.window_size / config.patching.token_pixels()).max(1),
            patch_embed: weights.merged_linear(
                &[("patch_embed.proj", hidden_size)],
                &[3, config.patching.frames_per_patch(), patch, patch],
                false,
            )?,
            rope: Rope::axial(10_000.0, heads.dim, [1, 2]),
            blocks: (0..config.depth).map(block).collect::<Result<_>>()?,
            ln_q: norm(weights, "merger.ln_q")?,
            merger: Mlp::named(
                weights,
                merger_layer,
                &[merged, merged, outputs],
                Activation::Gelu,
            )?,
        })
    }
}

impl ImageTower for Tower {
    fn forward(&self, patches: &Patches) -> Result<Tensor> {
        let (device, rows) = (self.kernels.device(), patches.values.dim(0)?);
        let (per_token, columns) = (self.merge.pow(2), patches.grid.0 / self.merge);
        let (tokens, per_image) = (rows / per_token, patches.per_image() / per_token);
        // The tokens of a window are made neighbours, so that each window is one short sequence.
        let window_of = |token: &u32| {
            let (image, at) = (*token as usize / per_image, *token as usize % per_image);
            (
                image,
                at / columns / self.window,
                at % columns / self.window,
            )
        };
        let mut order = Vec::from_iter(0..tokens as u32);
        order.sort_by_key(window_of);
        let mut first = 0;
        let windows = order
            .chunk_by(|a, b| window_of(a) == window_of(b))
            .map(|window| {
                let len = window.len() * per_token;
                first += len;
                Sequence::full(len, first - len..first)
            });
        let windowed = self.kernels.plan_attention(self.heads, windows.collect())?;
        let whole =
            (self.kernels).plan_attention(self.heads, stacked(rows, patches.per_image()))?;

        let places = block_order(patches.grid, self.merge).map(|(x, y)| [0, y as u32, x as u32]);
        let places = Vec::from_iter(places);
        let of_token =
            |token: &u32| &places[*token as usize % per_image * per_token..][..per_token];
        let angles = self
            .rope
            .angles(order.iter().flat_map(of_token).copied(), device)?;
        let mut x = (self
            .patch_embed
            .forward(&patches.values)?
            .reshape((tokens, ()))?)
        .index_select(&Tensor::new(&order[..], device)?, 0)?
        .reshape((rows, ()))?;
        for block in &self.blocks {
            let qkv = block.qkv.forward(&block.norm1.forward(&x)?)?;
            let plan = if block.is_windowed { &windowed } else { &whole };
            let mixed = attend_to_self(&self.kernels, &qkv, self.heads.dim, plan, Some(&angles))?;
            let (sum, normed) =
                (block.proj).forward_added_normed(&mixed, &x, &block.norm2.weights)?;
            x = block.mlp.forward(&normed, Some(&sum))?;
        }
        let merged = self
            .merger
            .forward(&self.ln_q.forward(&x)?.reshape((tokens, ()))?)?;
        let mut back = Vec::from_iter(0..tokens as u32);
        back.sort_by_key(|&at| order[at as usize]);
        Ok(merged.index_select(&Tensor::new(back, device)?, 0)?)
    }
}

//! DINOv2, over one picture or, in Depth Anything 3, several views that attend to each other.

use candle_core::{DType, Tensor};
use vlrig_kernels::{Heads, Kernels, Linear};

use super::block::Block;
use super::config::{BackboneConfig, Layout};
use super::{PATCH, TORCH_EPS};
use crate::checkpoint::Weights;
use crate::nn::encoder::stacked;
use crate::nn::layers::{Norm, add_positions};
use crate::nn::patches::Patches;
use crate::nn::rope::Angles;
use crate::types::resample::{Interpolation, resample};
use crate::types::{Result, Size};

const ROPE_BASE: f32 = 100.0;

pub struct Backbone {
    kernels: Kernels,
    config: BackboneConfig,
    patch_embedding: Linear,
    /// With its position added.
    class_token: Tensor,
    /// `[table_side², hidden_size]`. It is resampled on the host for each size of input.
    positions: Vec<f32>,
    /// The reference view's, and every other view's.
    camera_tokens: Option<Tensor>,
    blocks: Vec<Block>,
    norm: Norm,
}

pub struct Features {
    /// `[views, patches, tap_size]` each.
    pub taps: Vec<Tensor>,
    /// `[views, tap_size]`: the class tokens at the last tap, before the norm.
    pub cameras: Tensor,
}

impl Backbone {
    pub fn load(weights: &Weights, config: &BackboneConfig) -> Result<Self> {
        let (embeddings, [patches, table, blocks, norm], eps) = match config.layout {
            Layout::Transformers => (
                weights.at("embeddings"),
                [
                    "patch_embeddings.projection",
                    "position_embeddings",
                    "encoder.layer",
                    "layernorm",
                ],
                config.eps,
            ),
            Layout::Makers => (
                weights.clone(),
                ["patch_embed.proj", "pos_embed", "blocks", "norm"],
                TORCH_EPS,
            ),
        };
        embeddings.ignore("mask_token");
        let (hidden_size, cells) = (config.hidden_size, config.table_side.pow(2));
        let table = embeddings.tensor_f32(table, &[1, 1 + cells, hidden_size])?;
        let class_token = embeddings.tensor_f32("cls_token", &[1, 1, hidden_size])?;
        Ok(Self {
            kernels: weights.kernels.clone(),
            config: config.clone(),
            patch_embedding: embeddings.merged_linear(
                &[(patches, hidden_size)],
                &[3, PATCH, PATCH],
                true,
            )?,
            class_token: (class_token + table.narrow(1, 0, 1)?)?
                .to_dtype(weights.kernels.dtype())?,
            positions: table.narrow(1, 1, cells)?.flatten_all()?.to_vec1()?,
            camera_tokens: match config.alt_start {
                Some(_) => Some(
                    weights
                        .tensor("camera_token", &[1, 2, hidden_size])?
                        .squeeze(0)?,
                ),
                None => None,
            },
            blocks: (0..config.num_layers)
                .map(|index| Block::load(&weights.at(blocks).at(index), config, index))
                .collect::<Result<_>>()?,
            norm: Norm::layer(&weights.at(norm), hidden_size, eps)?,
        })
    }

    pub fn forward(&self, patches: &Patches) -> Result<Features> {
        let config = &self.config;
        let (views, len) = (patches.images(), 1 + patches.per_image());
        let by_view = |x: &Tensor| x.reshape((views, len, ()));
        let dim = config.hidden_size / config.num_heads;
        let heads = Heads {
            query: config.num_heads,
            key_value: config.num_heads,
            dim,
            scale: (dim as f32).sqrt().recip(),
        };
        // For attention within each view, and then across all of them.
        let [within, across] = [len, views * len].map(|span| {
            self.kernels
                .plan_attention(heads, stacked(views * len, span))
        });
        let plans = [within?, across?];
        let angles = match config.rope_start {
            Some(_) => vec![self.angles(patches, false)?, self.angles(patches, true)?],
            None => Vec::new(),
        };

        let embedded = add_positions(
            &self.patch_embedding.forward(&patches.values)?,
            &self.positions(patches.grid)?,
        )?;
        let embedded = embedded.reshape((views, len - 1, ()))?;
        let mut x = prepend(&self.class_token.repeat((views, 1, 1))?, &embedded)?;
        let (mut local, mut reference, mut tapped) = (x.clone(), 0, Vec::new());
        for (index, block) in self.blocks.iter().enumerate().take(config.taps[3] + 1) {
            if config.alt_start == Some(index + 1) && views >= 3 {
                let classes = by_view(&x)?.get_on_dim(1, 0)?.to_dtype(DType::F32)?;
                reference = reference_view(&classes.to_vec2()?);
            }
            if let Some(tokens) = &self.camera_tokens
                && config.alt_start == Some(index)
            {
                // The makers also move the reference view to the front, which attention ignores.
                let roles = (0..views).map(|view| u32::from(view != reference));
                let cameras = tokens.index_select(&Tensor::from_iter(roles, x.device())?, 0)?;
                x = prepend(&cameras.unsqueeze(1)?, &by_view(&x)?.narrow(1, 1, len - 1)?)?;
                local = x.clone();
            }
            let begun = |start: Option<usize>| start.is_some_and(|start| index >= start);
            let reach = usize::from(begun(config.alt_start) && index % 2 == 1);
            let angles = angles.get(reach).filter(|_| begun(config.rope_start));
            x = block.forward(&x, &plans[reach], angles)?;
            if reach == 0 {
                local = x.clone();
            }
            if config.taps.contains(&index) {
                tapped.push(by_view(&self.joined(&local, self.norm.forward(&x)?)?)?);
            }
        }
        let class = |x: &Tensor| by_view(x)?.get_on_dim(1, 0);
        Ok(Features {
            taps: tapped
                .iter()
                .map(|tap| tap.narrow(1, 1, len - 1))
                .collect::<Result<_, _>>()?,
            cameras: self.joined(&class(&local)?, class(&x)?)?,
        })
    }

    fn joined(&self, local: &Tensor, x: Tensor) -> Result<Tensor> {
        Ok(match self.config.cat_token {
            true => Tensor::cat(&[local, &x], 1)?.contiguous()?,
            false => x,
        })
    }

    fn positions(&self, grid: Size) -> Result<Tensor> {
        let (side, hidden_size) = (self.config.table_side, self.config.hidden_size);
        // The makers keep DINO's habit of asking for a tenth of a patch more than they take.
        let excess = match self.config.layout {
            Layout::Makers if grid != (side, side) => 0.1,
            _ => 0.0,
        };
        let [across, down] = [grid.0, grid.1]
            .map(|to| Interpolation::Cubic.stepping(side, to, side as f64 / (to as f64 + excess)));
        let values = resample(&self.positions, (side, hidden_size), &across, &down);
        Ok(Tensor::from_vec(
            values,
            (grid.0 * grid.1, hidden_size),
            self.kernels.device(),
        )?
        .to_dtype(self.kernels.dtype())?)
    }

    /// The class token is at (0, 0), and patches count from 1. Across views, where places in
    /// different pictures mean nothing to each other, every patch is at (1, 1).
    fn angles(&self, patches: &Patches, across_views: bool) -> Result<Angles> {
        let (pairs, columns) = (
            self.config.hidden_size / self.config.num_heads / 4,
            patches.grid.0,
        );
        let places = (0..patches.per_image()).map(|patch| match across_views {
            true => [1, 1],
            false => [1 + patch / columns, 1 + patch % columns],
        });
        let frequencies: Vec<_> = (0..pairs)
            .map(|pair| ROPE_BASE.powf(pair as f32 / pairs as f32).recip())
            .collect();
        let angles = std::iter::once([0, 0])
            .chain(places)
            .flatten()
            .flat_map(|place| frequencies.iter().map(move |rate| place as f32 * rate));
        let angles = Tensor::from_iter(angles, self.kernels.device())?.reshape(((), 2 * pairs))?;
        Ok(Angles {
            cos: patches.for_each_image(&angles.cos()?)?,
            sin: patches.for_each_image(&angles.sin()?)?,
        })
    }
}

/// `[views, 1, hidden_size]` before `[views, patches, hidden_size]`, as one row a token.
fn prepend(tokens: &Tensor, patches: &Tensor) -> Result<Tensor> {
    Ok(Tensor::cat(&[tokens, patches], 1)?
        .flatten_to(1)?
        .contiguous()?)
}

/// The makers' `saddle_balanced`: the view whose class token is most middling in its likeness to
/// the others, its length and its variance.
fn reference_view(classes: &[Vec<f32>]) -> usize {
    let dot = |a: &[f32], b: &[f32]| -> f64 {
        let products = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
        products.sum()
    };
    let measure = |class: &Vec<f32>| {
        let (length, width) = (dot(class, class).sqrt(), class.len() as f64);
        let cosines = classes
            .iter()
            .map(|other| dot(class, other) / length / dot(other, other).sqrt());
        let mean = class.iter().copied().map(f64::from).sum::<f64>() / length / width;
        [
            (cosines.sum::<f64>() - 1.0) / (classes.len() - 1) as f64,
            length,
            (1.0 - width * mean * mean) / (width - 1.0),
        ]
    };
    let measures: Vec<_> = classes.iter().map(measure).collect();
    let imbalance = |view: usize| -> f64 {
        let from_middle = |kind: usize| {
            let all = measures.iter().map(|measures| measures[kind]);
            let (low, high) = (
                all.clone().fold(f64::MAX, f64::min),
                all.fold(f64::MIN, f64::max),
            );
            ((measures[view][kind] - low) / (high - low + 1e-8) - 0.5).abs()
        };
        (0..3).map(from_middle).sum()
    };
    (0..classes.len())
        .min_by(|&a, &b| imbalance(a).total_cmp(&imbalance(b)))
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde::Deserialize;

    use super::*;
    use crate::checkpoint::{Access, Checkpoint};
    use crate::types::Observer;

    #[test]
    fn real_dinov2_equals_transformers() {
        #[derive(Deserialize)]
        struct Reference {
            model: String,
            size: Size,
            stride: usize,
            taps: [Vec<f32>; 4],
        }
        let reference = include_str!("../../../../tests/fixtures/references/dinov2-small.json");
        let Reference {
            model,
            size,
            stride,
            taps,
        } = serde_json::from_str(reference).unwrap();
        let observer: Observer = Arc::new(|_| {});
        let checkpoint = Checkpoint::locate(&model, Access::CacheFirst, &observer).unwrap();
        checkpoint.fetch_weights().unwrap();
        let (files, kernels) = (checkpoint.weights().unwrap(), Kernels::cpu());
        let config = BackboneConfig {
            layout: Layout::Transformers,
            hidden_size: 384,
            num_layers: 12,
            num_heads: 6,
            mlp_ratio: 4,
            swiglu: false,
            eps: 1e-6,
            table_side: 37,
            taps: [2, 5, 8, 11],
            alt_start: None,
            qknorm_start: None,
            rope_start: None,
            cat_token: false,
        };
        let backbone = Backbone::load(&files.root(&kernels), &config).unwrap();
        files.root(&kernels).expect_all_used().unwrap();

        let grid = (size.0 / PATCH, size.1 / PATCH);
        let waves = (0..3 * size.0 * size.1).map(|at| (at as f64 * 0.37).sin() as f32);
        let values = Tensor::from_iter(waves, kernels.device())
            .and_then(|pixels| pixels.reshape((3, grid.1, PATCH, grid.0, PATCH)))
            .and_then(|pixels| {
                pixels
                    .permute((1, 3, 0, 2, 4))?
                    .reshape((grid.0 * grid.1, ()))
            })
            .unwrap();
        let grids = vec![grid];
        let features = backbone
            .forward(&Patches {
                values,
                grid,
                grids,
            })
            .unwrap();
        for (found, expected) in features.taps.iter().zip(taps) {
            let found: Vec<f32> = found.flatten_all().unwrap().to_vec1().unwrap();
            let gaps = found
                .iter()
                .step_by(stride)
                .zip(expected)
                .map(|(a, b)| (a - b).abs());
            let worst = gaps.max_by(f32::total_cmp).unwrap();
            println!("within {worst:.1e}");
            assert!(worst < 1e-3, "{worst}");
        }
    }
}

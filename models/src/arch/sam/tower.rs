//! The image encoder: a vision transformer with windowed and global layers, and a small neck.

use candle_core::Tensor;
use vlrig_kernels::{GridBias, Kernels, Linear};

use super::config::VisionConfig;
use super::windows::Windows;
use super::{CONVOLUTION_NORM_EPS, mlp};
use crate::checkpoint::Weights;
use crate::nn::encoder::{Mlp, heads};
use crate::nn::layers::Norm;
use crate::nn::maps::{Conv, Map};
use crate::nn::windows::WindowOrder;
use crate::types::Result;

/// The key and value projections have no bias here, which makes a padding token's key and value
/// zeros. The result is the same: the key's bias moves all of a query's scores alike, and the
/// value's passes through the softmax's weights unchanged, into the output's bias.
struct Attention {
    kernels: Kernels,
    q: Linear,
    kv: Linear,
    rel_pos_h: Tensor,
    rel_pos_w: Tensor,
    proj: Linear,
}

impl Attention {
    fn load(weights: &Weights, config: &VisionConfig, window: usize) -> Result<Self> {
        let (kernels, hidden_size) = (weights.kernels, config.hidden_size);
        let qkv = weights.stored("qkv.weight", &[3 * hidden_size, hidden_size])?;
        let qkv = qkv.matrix(3 * hidden_size, hidden_size);
        let bias = weights.tensor_f32("qkv.bias", &[3 * hidden_size])?;
        let q_bias = bias.narrow(0, 0, hidden_size)?.to_dtype(kernels.dtype())?;
        let v_bias = bias.narrow(0, 2 * hidden_size, hidden_size)?.unsqueeze(1)?;
        let carried = weights
            .tensor_f32("proj.weight", &[hidden_size, hidden_size])?
            .matmul(&v_bias)?;
        let proj_bias = (carried.squeeze(1)? + weights.tensor_f32("proj.bias", &[hidden_size])?)?;
        let proj = weights.stored("proj.weight", &[hidden_size, hidden_size])?;
        let offsets = [2 * window - 1, hidden_size / config.num_attention_heads];
        Ok(Self {
            kernels: kernels.clone(),
            q: kernels.linear(&[qkv.rows(0..hidden_size)], Some(&q_bias))?,
            kv: kernels.linear(&[qkv.rows(hidden_size..3 * hidden_size)], None)?,
            rel_pos_h: weights.tensor("rel_pos_h", &offsets)?,
            rel_pos_w: weights.tensor("rel_pos_w", &offsets)?,
            proj: kernels.linear(
                &[proj.matrix(hidden_size, hidden_size)],
                Some(&proj_bias.to_dtype(kernels.dtype())?),
            )?,
        })
    }

    /// The mixed values, before `proj`.
    fn mix(&self, x: &Tensor, windows: &Windows) -> Result<Tensor> {
        let (kernels, hidden_size) = (&self.kernels, x.dim(1)?);
        let kv = self.kv.forward(x)?.index_select(&windows.cells, 0)?;
        let (q, k, v) = (
            self.q.forward(x)?,
            kv.narrow(1, 0, hidden_size)?,
            kv.narrow(1, hidden_size, hidden_size)?,
        );
        let bias = GridBias {
            rows: &kernels.relative_terms(&q, &self.rel_pos_h, &windows.rows)?,
            columns: &kernels.relative_terms(&q, &self.rel_pos_w, &windows.columns)?,
        };
        Ok(kernels.biased_attention(&q, &k, &v, &windows.plan, bias)?)
    }
}

struct Layer {
    is_global: bool,
    layer_norm1: Norm,
    attn: Attention,
    layer_norm2: Norm,
    mlp: Mlp,
}

impl Layer {
    fn load(weights: &Weights, config: &VisionConfig, is_global: bool) -> Result<Self> {
        let hidden_size = config.hidden_size;
        let norm = |name| Norm::layer(&weights.at(name), hidden_size, config.layer_norm_eps);
        let window = if is_global {
            config.side()
        } else {
            config.window_size()
        };
        Ok(Self {
            is_global,
            layer_norm1: norm("layer_norm1")?,
            attn: Attention::load(&weights.at("attn"), config, window)?,
            layer_norm2: norm("layer_norm2")?,
            mlp: mlp(weights, hidden_size, config.mlp_dim(), config.hidden_act)?,
        })
    }

    fn forward(&self, x: &Tensor, windows: &Windows) -> Result<Tensor> {
        let mixed = self.attn.mix(&self.layer_norm1.forward(x)?, windows)?;
        let (x, normed) =
            self.attn
                .proj
                .forward_added_normed(&mixed, x, &self.layer_norm2.weights)?;
        self.mlp.forward_added(&normed, &x)
    }
}

pub struct Tower {
    side: usize,
    patch_embed: Linear,
    /// In the order of the tokens.
    pos_embed: Tensor,
    local: Windows,
    global: Windows,
    layers: Vec<Layer>,
    neck: [(Conv, Norm); 2],
}

impl Tower {
    pub fn load(weights: &Weights, config: &VisionConfig) -> Result<Self> {
        let (kernels, hidden_size, channels) =
            (weights.kernels, config.hidden_size, config.output_channels);
        let (side, patch, window) = (config.side(), config.patch_size(), config.window_size());
        let pos_embed = weights.tensor("pos_embed", &[1, side, side, hidden_size])?;
        let layer = |index| {
            let is_global = config.global_attn_indexes.contains(&index);
            Layer::load(&weights.at("layers").at(index), config, is_global)
        };
        let layers = (0..config.num_hidden_layers)
            .map(layer)
            .collect::<Result<_>>()?;
        let neck = |number, inputs, kernel| -> Result<_> {
            let norm = weights.at(format!("neck.layer_norm{number}"));
            Ok((
                Conv::load(
                    weights,
                    &format!("neck.conv{number}"),
                    (inputs, channels),
                    kernel,
                    false,
                )?,
                Norm::layer(&norm, channels, CONVOLUTION_NORM_EPS)?,
            ))
        };
        let order = WindowOrder::new(side, window);
        let positions = order.rows_in_table(side, kernels.device())?;
        let heads = heads(hidden_size, config.num_attention_heads);
        Ok(Self {
            side,
            patch_embed: weights.merged_linear(
                &[("patch_embed.projection", hidden_size)],
                &[3, patch, patch],
                true,
            )?,
            pos_embed: pos_embed.flatten_to(2)?.index_select(&positions, 0)?,
            local: Windows::new(kernels, heads, &order, window)?,
            global: Windows::new(kernels, heads, &order, side)?,
            layers,
            neck: [neck(1, hidden_size, 1)?, neck(2, channels, 3)?],
        })
    }

    /// From patches in [`WindowOrder`] to `[side * side, output_channels]`, row by row.
    pub fn forward(&self, patches: &Tensor) -> Result<Tensor> {
        let mut x = self.patch_embed.forward_added(patches, &self.pos_embed)?;
        for layer in &self.layers {
            let windows = match layer.is_global {
                true => &self.global,
                false => &self.local,
            };
            x = layer.forward(&x, windows)?;
        }
        x = x.index_select(&self.global.cells, 0)?;
        for (conv, norm) in &self.neck {
            x = norm.forward(&conv.forward(&Map::new(x, (self.side, self.side)))?.values)?;
        }
        Ok(x)
    }
}

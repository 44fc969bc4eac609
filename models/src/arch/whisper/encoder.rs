//! Two convolutions and the shared encoder: a window of mel frames to one vector a tick.

use candle_core::{Device, Tensor};
use vlrig_kernels::{Activation, Heads, Kernels, Linear, Sequence, StoredMatrix};

use super::padding::{ThinnedPadding, restore};
use super::{Config, projections};
use crate::checkpoint::Weights;
use crate::nn::encoder::{EncoderLayer, Mlp};
use crate::nn::layers::Norm;
use crate::types::Result;

const TAPS: usize = 3;

/// A convolution over time and its GELU, as one product with each frame's neighbourhood.
struct Convolution {
    linear: Linear,
    /// The rows of the padded input that each output reads.
    neighbours: Tensor,
}

impl Convolution {
    fn load(
        weights: &Weights,
        [inputs, outputs]: [usize; 2],
        frames: usize,
        stride: usize,
    ) -> Result<Self> {
        let (kernels, shape) = (weights.kernels, [outputs, inputs, TAPS]);
        let (stored, mut tap_by_tap) = (weights.stored("weight", &shape)?, Vec::new());
        Tensor::from_raw_buffer(&stored.bytes, stored.dtype, &shape, &Device::Cpu)?
            .transpose(1, 2)?
            .write_bytes(&mut tap_by_tap)?;
        let matrix = StoredMatrix {
            bytes: &tap_by_tap,
            ..stored.matrix(outputs, TAPS * inputs)
        };
        let rows = (0..frames as u32)
            .step_by(stride)
            .flat_map(|frame| frame..frame + TAPS as u32);
        Ok(Self {
            linear: kernels.linear(&[matrix], Some(&weights.tensor("bias", &[outputs])?))?,
            neighbours: Tensor::from_iter(rows, kernels.device())?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let neighbourhoods = x
            .pad_with_zeros(0, 1, 1)?
            .index_select(&self.neighbours, 0)?
            .reshape(((), TAPS * x.dim(1)?))?;
        Ok(self
            .linear
            .forward_activated(&neighbourhoods, Activation::Gelu)?)
    }
}

pub struct AudioEncoder {
    kernels: Kernels,
    conv1: Convolution,
    conv2: Convolution,
    embed_positions: Tensor,
    heads: Heads,
    layers: Vec<EncoderLayer>,
    layer_norm: Norm,
}

impl AudioEncoder {
    pub(super) fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let (stack, hidden_size, ticks) = (config.encoder(), config.d_model, config.window_ticks());
        let layer = |index| {
            let weights = weights.at("layers").at(index);
            let attention = weights.at("self_attn");
            Ok(EncoderLayer {
                kernels: weights.kernels.clone(),
                head_dim: stack.heads().dim,
                norm1: stack.norm(&weights, "self_attn_layer_norm")?,
                qkv: projections(&attention, &["q_proj", "k_proj", "v_proj"], hidden_size)?,
                out_proj: attention.linear("out_proj", hidden_size, hidden_size, true)?,
                norm2: stack.norm(&weights, "final_layer_norm")?,
                mlp: Mlp::load(&weights, "", &stack)?,
            })
        };
        let layers = (0..stack.num_hidden_layers)
            .map(layer)
            .collect::<Result<_>>()?;
        let bins = config.mel_bins();
        Ok(Self {
            kernels: weights.kernels.clone(),
            conv1: Convolution::load(&weights.at("conv1"), [bins, hidden_size], 2 * ticks, 1)?,
            conv2: Convolution::load(
                &weights.at("conv2"),
                [hidden_size, hidden_size],
                2 * ticks,
                2,
            )?,
            embed_positions: weights.tensor("embed_positions.weight", &[ticks, hidden_size])?,
            heads: stack.heads(),
            layers,
            layer_norm: stack.norm(weights, "layer_norm")?,
        })
    }

    /// `[2 * ticks, bins]` to a row for each tick that `padding` keeps.
    pub fn forward(&self, mel: &[f32], padding: Option<&ThinnedPadding>) -> Result<Tensor> {
        let (kernels, ticks) = (&self.kernels, self.embed_positions.dim(0)?);
        let mel = Tensor::from_slice(mel, (2 * ticks, ()), kernels.device())?
            .to_dtype(kernels.dtype())?;
        let x = self.conv2.forward(&self.conv1.forward(&mel)?)?;
        let mut x = kernels.scaled_sum(&x, Some(&self.embed_positions), 1.0)?;
        if let Some(padding) = padding {
            x = x.index_select(&padding.kept, 0)?;
        }
        let (rows, width) = x.dims2()?;
        let plan = kernels.plan_attention(self.heads, vec![Sequence::full(rows, 0..ticks)])?;
        for layer in &self.layers {
            let qkv = layer.qkv.forward(&layer.norm1.forward(&x)?)?;
            let (q, qkv) = (qkv.narrow(1, 0, width)?, restore(qkv, padding)?);
            let (k, v) = (
                qkv.narrow(1, width, width)?,
                qkv.narrow(1, 2 * width, width)?,
            );
            let attended = kernels.attention(&q, &k, &v, &plan)?;
            drop((q, k, v, qkv));
            x = layer.finish(attended, &x)?;
        }
        self.layer_norm.forward(&x)
    }
}

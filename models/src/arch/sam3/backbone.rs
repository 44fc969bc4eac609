//! `Sam3ViTModel`: a vision transformer with 2-D RoPE, most of whose layers attend within windows.
//!
//! Patches stay in window order from the first layer to the last, so a window is a run of rows and
//! nothing is moved between layers. The global layers do not mind the order.

use candle_core::Tensor;
use vlrig_kernels::{AttentionPlan, Kernels, Linear, StoredMatrix};

use super::config::BackboneConfig;
use crate::checkpoint::Weights;
use crate::nn::encoder::{EncoderConfig, EncoderLayer, Mlp, stacked};
use crate::nn::layers::{Norm, ZERO_ROW};
use crate::nn::maps::Map;
use crate::nn::rope::{Angles, Rope};
use crate::nn::windows::{Cell, WindowOrder, covering};
use crate::types::Result;

pub struct Backbone {
    side: usize,
    /// From row-major order to window order, and back.
    to_windows: Tensor,
    to_rows: Tensor,
    projection: Linear,
    position_embeddings: Tensor,
    layer_norm: Norm,
    /// Each with whether it is global.
    layers: Vec<(EncoderLayer, bool)>,
    windowed: Reach,
    global: Reach,
}

/// What the layers of one kind attend to.
struct Reach {
    plan: AttentionPlan,
    angles: Angles,
    /// Where windows overhang the image, they are filled with zeros that are attended to like
    /// patches. These indices put the zeros in, and take them out.
    padding: Option<(Tensor, Tensor)>,
}

impl Backbone {
    pub fn load(weights: &Weights, config: &BackboneConfig) -> Result<Self> {
        let (kernels, embeddings) = (weights.kernels, weights.at("embeddings"));
        let (hidden_size, patch) = (config.encoder.hidden_size, config.patch_size());
        let (side, window) = (config.patches_per_side(), config.window_size.get());
        let (order, device) = (WindowOrder::new(side, window), kernels.device());
        let (places, padded) = (
            Vec::from_iter(covering(side, window)),
            order.tokens_in(window),
        );
        let unpadded = (0u32..)
            .zip(&padded)
            .filter(|&(_, &token)| token != ZERO_ROW);
        let unpadded = Tensor::from_iter(unpadded.map(|(place, _)| place), device)?;
        let padding = (Tensor::new(padded, device)?, unpadded);
        let tile = config.positions_per_side();
        let table = embeddings.tensor("position_embeddings", &[1, tile * tile, hidden_size])?;

        let layer = |index| {
            let layer = load_layer(&weights.at("layers").at(index), &config.encoder)?;
            Ok((layer, config.global_attn_indexes.contains(&index)))
        };
        Ok(Self {
            side,
            to_windows: order.rows_in_table(side, device)?,
            to_rows: Tensor::new(order.tokens_in(side), device)?,
            projection: embeddings.merged_linear(
                &[("patch_embeddings.projection", hidden_size)],
                &[3, patch, patch],
                false,
            )?,
            position_embeddings: table
                .squeeze(0)?
                .index_select(&order.rows_in_table(tile, device)?, 0)?,
            layer_norm: config.encoder.norm(weights, "layer_norm")?,
            layers: (0..config.encoder.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
            windowed: Reach {
                padding: (places.len() > order.cells.len()).then_some(padding),
                ..Reach::new(kernels, config, &places, window)?
            },
            global: Reach::new(kernels, config, &order.cells, side)?,
        })
    }

    /// One image's `[patches, 3 * patch²]`, row by row.
    pub fn forward(&self, patches: &Tensor) -> Result<Map> {
        let patches = patches.index_select(&self.to_windows, 0)?;
        let embedded = self
            .projection
            .forward_added(&patches, &self.position_embeddings)?;
        let mut x = self.layer_norm.forward(&embedded)?;
        for (layer, global) in &self.layers {
            let reach = if *global {
                &self.global
            } else {
                &self.windowed
            };
            x = reach.forward(layer, &x)?;
        }
        let values = x.index_select(&self.to_rows, 0)?;
        Ok(Map::new(values, (self.side, self.side)))
    }
}

impl Reach {
    /// Attention within squares of `side`, whose `cells` come one square after another. Positions
    /// are scaled so that any square spans the same angles as a window.
    fn new(
        kernels: &Kernels,
        config: &BackboneConfig,
        cells: &[Cell],
        side: usize,
    ) -> Result<Self> {
        let (heads, theta) = (config.encoder.heads(), config.rope.parameters().rope_theta);
        let rope = Rope::axial(theta.unwrap_or_default(), heads.dim, [0, 1])
            .scaled(config.window_size.get() as f32 / side as f32);
        let within = |&(column, row): &Cell| [column % side, row % side, 0].map(|at| at as u32);
        Ok(Self {
            plan: kernels.plan_attention(heads, stacked(cells.len(), side * side))?,
            angles: rope.angles(cells.iter().map(within), kernels.device())?,
            padding: None,
        })
    }

    fn forward(&self, layer: &EncoderLayer, x: &Tensor) -> Result<Tensor> {
        let Some((padded, unpadded)) = &self.padding else {
            return layer.forward(x, &self.plan, Some(&self.angles));
        };
        let normed = layer.norm1.forward(x)?.index_select(padded, 0)?;
        let attended = layer.attend(&normed, &self.plan, Some(&self.angles))?;
        layer.finish(attended.index_select(unpadded, 0)?, x)
    }
}

fn load_layer(weights: &Weights, config: &EncoderConfig) -> Result<EncoderLayer> {
    let (attention, hidden_size) = (weights.at("attention"), config.hidden_size);
    Ok(EncoderLayer {
        kernels: weights.kernels.clone(),
        head_dim: config.heads().dim,
        norm1: config.norm(weights, "layer_norm1")?,
        qkv: load_qkv(&attention, hidden_size, config.heads().dim)?,
        out_proj: attention.linear("o_proj", hidden_size, hidden_size, true)?,
        norm2: config.norm(weights, "layer_norm2")?,
        mlp: Mlp::load(weights, "mlp.", config)?,
    })
}

/// The reference turns neighbouring dimensions together, and our kernel the two halves of a head.
/// Moving each head's even outputs before its odd ones, in queries and keys alike, makes the two
/// agree and changes no score.
fn load_qkv(attention: &Weights, hidden_size: usize, head_dim: usize) -> Result<Linear> {
    let source = |output: usize| {
        let (at, half) = (output % head_dim, head_dim / 2);
        output - at + at % half * 2 + at / half
    };
    let (mut parts, mut biases) = (Vec::new(), Vec::new());
    for (name, turned) in [("q_proj", true), ("k_proj", true), ("v_proj", false)] {
        let (layer, kernels) = (attention.at(name), attention.kernels);
        let stored = layer.stored("weight", &[hidden_size, hidden_size])?;
        let order = (0..hidden_size).map(|output| if turned { source(output) } else { output });
        let matrix = stored.matrix(hidden_size, hidden_size);
        let rows = Vec::from_iter(order.clone().map(|row| matrix.rows(row..row + 1).bytes));
        parts.push((stored.dtype, rows.concat()));
        let order = Tensor::from_iter(order.map(|row| row as u32), kernels.device())?;
        biases.push(
            layer
                .tensor("bias", &[hidden_size])?
                .index_select(&order, 0)?,
        );
    }
    let matrices: Vec<_> = parts
        .iter()
        .map(|(dtype, bytes)| StoredMatrix {
            dtype: *dtype,
            outputs: hidden_size,
            inputs: hidden_size,
            bytes,
        })
        .collect();
    let bias = Tensor::cat(&biases, 0)?;
    Ok(attention.kernels.linear(&matrices, Some(&bias))?)
}

//! What the model makes of places and boxes. Coordinates run from 0 to 1 and stay in f32, since
//! bf16 would round them to one part in 256.

use std::f32::consts::TAU;

use candle_core::{D, DType, Device, Tensor};

use super::blocks::perceptron;
use crate::checkpoint::Weights;
use crate::nn::encoder::Mlp;
use crate::nn::layers::ExactLinear;
use crate::types::{Result, Size};

const TEMPERATURE: f32 = 10_000.0;
/// The inverse sigmoid treats nothing as nearer to 0 or 1 than this.
const MIN_ODDS: f32 = 1e-3;
/// Distances to a box's edges are taken in eighths of the image, on a log scale to this base.
const DISTANCE_BASE: f64 = 8.0;

/// `Sam3SinePositionEmbedding`: `[rows, n]` coordinates to `[rows, n * hidden_size / 2]` waves.
pub struct Sines {
    frequencies: Tensor,
}

impl Sines {
    pub fn new(hidden_size: usize, device: &Device) -> Result<Self> {
        let count = hidden_size / 4;
        let frequency = |index| TAU / TEMPERATURE.powf(index as f32 / count as f32);
        Ok(Self {
            frequencies: Tensor::from_iter((0..count).map(frequency), device)?,
        })
    }

    fn of(&self, coordinates: &Tensor) -> Result<Tensor> {
        let angles = coordinates.unsqueeze(2)?.broadcast_mul(&self.frequencies)?;
        Ok(Tensor::stack(&[angles.sin()?, angles.cos()?], 3)?.flatten_from(1)?)
    }

    /// For each pixel of a map, by its far corner.
    pub fn of_grid(&self, (width, height): Size) -> Result<Tensor> {
        let along = |at: usize, side: usize| (at + 1) as f32 / (side as f32 + 1e-6);
        let places = (0..height)
            .flat_map(|y| (0..width).flat_map(move |x| [along(y, height), along(x, width)]));
        self.of(&Tensor::from_iter(places, self.frequencies.device())?.reshape(((), 2))?)
    }

    pub fn of_boxes(&self, Boxes(boxes): &Boxes) -> Result<Tensor> {
        let columns = |first, count| boxes.narrow(1, first, count);
        let y_first = Tensor::cat(&[columns(1, 1)?, columns(0, 1)?, columns(2, 2)?], 1)?;
        self.of(&y_first)
    }
}

/// A row for each box: its centre's x and y, its width and its height.
pub struct Boxes(Tensor);

impl Boxes {
    pub fn from_logits(logits: &Tensor) -> Result<Self> {
        Ok(Self((logits.neg()?.exp()? + 1.0)?.recip()?))
    }

    fn logits(&self) -> Result<Tensor> {
        let (near, far) = (&self.0, (1.0 - &self.0)?);
        Ok((near.maximum(MIN_ODDS)? / far.maximum(MIN_ODDS)?)?.log()?)
    }

    /// `[boxes, 4]`: left, top, right and bottom.
    pub fn corners(&self) -> Result<Tensor> {
        let (centre, half) = (self.0.narrow(1, 0, 2)?, (self.0.narrow(1, 2, 2)? * 0.5)?);
        Ok(Tensor::cat(&[(&centre - &half)?, (&centre + &half)?], 1)?.contiguous()?)
    }
}

/// The decoder's `box_head`, which corrects each query's box.
pub struct Refinement([ExactLinear; 3]);

impl Refinement {
    pub fn load(weights: &Weights, hidden_size: usize) -> Result<Self> {
        let layer = |name, outputs| ExactLinear::load(&weights.at(name), &[outputs, hidden_size]);
        Ok(Self([
            layer("layer1", hidden_size)?,
            layer("layer2", hidden_size)?,
            layer("layer3", 4)?,
        ]))
    }

    pub fn forward(&self, boxes: &Boxes, queries: &Tensor) -> Result<Boxes> {
        let [first, second, last] = &self.0;
        let hidden = second.forward(&first.forward(queries)?.relu()?)?.relu()?;
        Boxes::from_logits(&(boxes.logits()? + last.forward(&hidden)?)?)
    }
}

/// `box_rpb_embed_x` or `_y`: what a query adds to its attention to each column, or each row, of
/// the map, from the distances to its box's two edges.
pub struct EdgeBias {
    embed: Mlp,
    /// 0 for x and 1 for y.
    axis: usize,
    dtype: DType,
}

impl EdgeBias {
    pub fn load(weights: &Weights, axis: usize, hidden_size: usize, heads: usize) -> Result<Self> {
        let name = ["box_rpb_embed_x", "box_rpb_embed_y"][axis];
        Ok(Self {
            embed: perceptron(weights, name, &[2, hidden_size, heads])?,
            axis,
            dtype: weights.kernels.dtype(),
        })
    }

    /// `[boxes, heads, side]`, from [`Boxes::corners`].
    pub fn forward(&self, corners: &Tensor, side: usize) -> Result<Tensor> {
        let places = (0..side).map(|at| at as f32 / side as f32);
        let places = Tensor::from_iter(places, corners.device())?.unsqueeze(1)?;
        let edges = corners
            .reshape(((), 1, 2, 2))?
            .narrow(D::Minus1, self.axis, 1)?;
        let distances = places.broadcast_sub(&edges.squeeze(D::Minus1)?)?;
        let sizes = (distances.abs()?.affine(DISTANCE_BASE, 1.0)?.log()? / DISTANCE_BASE.ln())?;
        let scaled = (distances.sign()? * sizes)?.flatten_to(1)?;
        let bias = self.embed.forward(&scaled.to_dtype(self.dtype)?)?;
        Ok(bias.reshape((corners.dim(0)?, side, ()))?.transpose(1, 2)?)
    }
}

//! The prompt encoder. A prompt is a handful of tokens, so they are made on the host, in f32: bf16
//! would move a point by several pixels.

use std::f32::consts::TAU;

use super::config::Config;
use crate::checkpoint::Weights;
use crate::types::{Result, SegmentPrompt};

/// The same random matrix is stored under one of these names, or both.
const FREQUENCIES: [&str; 2] = ["shared_image_embedding", "prompt_encoder.shared_embedding"];

pub struct PromptEncoder {
    image_size: f32,
    /// For x and for y.
    frequencies: Vec<Vec<f32>>,
    /// The token that predicts IoU, then one for each mask.
    output_tokens: Vec<f32>,
    off: Vec<f32>,
    on: Vec<f32>,
    corners: [Vec<f32>; 2],
    not_a_point: Vec<f32>,
}

impl PromptEncoder {
    pub fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let decoder = &config.mask_decoder_config;
        let rows = |name: &str, count| -> Result<Vec<f32>> {
            let table = weights
                .at(name)
                .tensor_f32("weight", &[count, decoder.hidden_size])?;
            Ok(table.flatten_all()?.to_vec1()?)
        };
        let kind = |index| rows(&format!("prompt_encoder.point_embed.{index}"), 1);
        let masks = decoder.mask_tokens();
        let frequencies = weights
            .first_of(&FREQUENCIES)
            .tensor_f32("positional_embedding", &[2, decoder.hidden_size / 2])?;
        FREQUENCIES.iter().for_each(|name| weights.ignore(name));
        // It reads a mask given as a prompt, which nothing here gives.
        weights.ignore("prompt_encoder.mask_embed.");
        Ok(Self {
            image_size: config.vision_config.image_size() as f32,
            frequencies: frequencies.to_vec2()?,
            output_tokens: [
                rows("mask_decoder.iou_token", 1)?,
                rows("mask_decoder.mask_tokens", masks)?,
            ]
            .concat(),
            off: kind(0)?,
            on: kind(1)?,
            corners: [kind(2)?, kind(3)?],
            not_a_point: rows("prompt_encoder.not_a_point_embed", 1)?,
        })
    }

    /// The Fourier features of a point, given as shares of the padded picture.
    fn position(&self, point: [f32; 2]) -> impl Iterator<Item = f32> {
        let [x, y] = point.map(|share| 2.0 * share - 1.0);
        let pairs = self.frequencies[0].iter().zip(&self.frequencies[1]);
        let angles = pairs.map(move |(along_x, along_y)| TAU * (x * along_x + y * along_y));
        angles.clone().map(f32::sin).chain(angles.map(f32::cos))
    }

    /// The features of the centre of each cell of a square grid, row by row.
    pub fn grid_positions(&self, side: usize) -> Vec<f32> {
        let centre = |cell| [cell % side, cell / side].map(|at| (at as f32 + 0.5) / side as f32);
        (0..side * side)
            .flat_map(|cell| self.position(centre(cell)))
            .collect()
    }

    /// The output tokens and then the prompt's own, one after another. `scale` takes the prompt's
    /// coordinates to the resized picture's.
    pub fn tokens(&self, prompt: &SegmentPrompt, scale: [f32; 2]) -> Vec<f32> {
        let mut tokens = self.output_tokens.clone();
        let mut add = |point: &[f32; 2], kind: &[f32]| {
            let share = [0, 1].map(|axis| (point[axis] * scale[axis] + 0.5) / self.image_size);
            tokens.extend(self.position(share).zip(kind).map(|(a, b)| a + b));
        };
        prompt.on.iter().for_each(|point| add(point, &self.on));
        prompt.off.iter().for_each(|point| add(point, &self.off));
        match prompt.bounds {
            Some(bounds) => {
                add(&[bounds.x1, bounds.y1], &self.corners[0]);
                add(&[bounds.x2, bounds.y2], &self.corners[1]);
            }
            None => tokens.extend(&self.not_a_point),
        }
        tokens
    }
}

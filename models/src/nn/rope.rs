//! Rotary position angles. They are computed in f32 on the host, as transformers does, because
//! bf16 cannot tell positions apart above 256.

use std::f32::consts::TAU;

use candle_core::{Device, Tensor};
use serde::Deserialize;

use crate::nn::patches::Patches;
use crate::types::{Error, Result};

/// A token's place along time, rows and columns. For text the three are equal.
pub type Position = [u32; 3];

/// transformers 5 writes `rope_parameters`; published configs have the two older fields.
#[derive(Deserialize)]
pub struct RopeConfig {
    rope_parameters: Option<RopeParameters>,
    rope_scaling: Option<RopeParameters>,
    rope_theta: f32,
}

impl RopeConfig {
    pub fn parameters(&self) -> RopeParameters {
        self.rope_parameters
            .clone()
            .or(self.rope_scaling.clone())
            .unwrap_or_default()
            .or_theta(self.rope_theta)
    }
}

#[derive(Clone, Default, Deserialize)]
pub struct RopeParameters {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    pub rope_theta: Option<f32>,
    pub partial_rotary_factor: Option<f64>,
    /// How many frequencies follow time, rows and columns.
    pub mrope_section: Option<[usize; 3]>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl RopeParameters {
    pub fn or_theta(self, theta: f32) -> Self {
        Self {
            rope_theta: self.rope_theta.or(Some(theta)),
            ..self
        }
    }
}

/// A vision tower's `rope_parameters`.
#[derive(Deserialize)]
pub struct VisionRope {
    pub rope_theta: f32,
}

/// For each pair of dimensions, its frequency and the axis of the position that turns it.
#[derive(Clone)]
pub struct Rope(Vec<(f32, usize)>);

/// `[tokens, frequencies]` each.
pub struct Angles {
    pub cos: Tensor,
    pub sin: Tensor,
}

fn frequencies(theta: f32, dims: usize) -> impl Iterator<Item = f32> + Clone {
    (0..dims / 2).map(move |pair| theta.powf((2 * pair) as f32 / dims as f32).recip())
}

impl Rope {
    pub fn new(parameters: &RopeParameters, head_dim: usize) -> Result<Self> {
        let (theta, factor) = (
            parameters.rope_theta.unwrap_or(10_000.0),
            parameters.factor.unwrap_or(1.0),
        );
        let turning = (head_dim as f64 * parameters.partial_rotary_factor.unwrap_or(1.0)) as usize;
        if !(2..=head_dim).contains(&turning) || head_dim > 4096 {
            return Err(Error::Checkpoint(format!(
                "config.json turns {turning} of a head's {head_dim} dimensions; compare it with the published one"
            )));
        }
        let plain = frequencies(theta, turning);
        let frequencies: Vec<f32> = match parameters
            .rope_type
            .as_ref()
            .or(parameters.older_type.as_ref())
            .map_or("default", String::as_str)
        {
            "default" | "mrope" => plain.collect(),
            "linear" => plain.map(|frequency| frequency / factor).collect(),
            // The whole head's pairs and exponents, with the slow frequencies stopped.
            "proportional" => frequencies(theta, head_dim)
                .enumerate()
                .map(|(pair, frequency)| {
                    if pair < turning / 2 {
                        frequency / factor
                    } else {
                        0.0
                    }
                })
                .collect(),
            "llama3" => {
                let (low, high) = (
                    parameters.low_freq_factor.unwrap_or(1.0),
                    parameters.high_freq_factor.unwrap_or(4.0),
                );
                let trained = parameters
                    .original_max_position_embeddings
                    .unwrap_or(8192.0);
                // Waves that turn often within the trained context stay; slow ones are stretched.
                let kept = |frequency: f32| {
                    ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0)
                };
                plain
                    .map(|frequency| {
                        frequency * (kept(frequency) + (1.0 - kept(frequency)) / factor)
                    })
                    .collect()
            }
            other => {
                return Err(Error::Checkpoint(format!(
                    "config.json asks for {other:?} RoPE scaling, which is not supported; restore the published setting"
                )));
            }
        };
        // The axes take turns until rows and columns have had their sections; time has the rest.
        let sections = parameters.mrope_section.unwrap_or_default();
        let axis = |pair: usize| {
            if pair / 3 < sections[pair % 3] {
                pair % 3
            } else {
                0
            }
        };
        Ok(Self(
            frequencies
                .into_iter()
                .enumerate()
                .map(|(pair, frequency)| (frequency, axis(pair)))
                .collect(),
        ))
    }

    /// The same frequencies, with the axes' `sections` one after another instead of in turns.
    pub fn in_runs(mut self, sections: [usize; 3]) -> Result<Self> {
        let pairs = self.0.len();
        if sections.into_iter().fold(0, usize::saturating_add) != pairs {
            return Err(Error::Checkpoint(format!(
                "config.json has mrope_section = {sections:?}, but a head has {pairs} frequencies; compare it with the published one"
            )));
        }
        let axes = (0..3).flat_map(|axis| std::iter::repeat_n(axis, sections[axis]));
        for (pair, axis) in self.0.iter_mut().zip(axes) {
            pair.1 = axis;
        }
        Ok(self)
    }

    /// For a vision tower: half of the pairs follow axis `first`, and half axis `second`.
    pub fn axial(theta: f32, head_dim: usize, [first, second]: [usize; 2]) -> Self {
        let along = |axis| frequencies(theta, head_dim / 2).map(move |frequency| (frequency, axis));
        Self(along(first).chain(along(second)).collect())
    }

    /// For positions that count `factor` each.
    pub fn scaled(mut self, factor: f32) -> Self {
        self.0.iter_mut().for_each(|pair| pair.0 *= factor);
        self
    }

    pub fn is_spatial(&self) -> bool {
        self.0.iter().any(|&(_, axis)| axis > 0)
    }

    pub fn angles(
        &self,
        positions: impl Iterator<Item = Position>,
        device: &Device,
    ) -> Result<Angles> {
        let angles = positions.flat_map(|position| {
            self.0
                .iter()
                .map(move |&(frequency, axis)| position[axis] as f32 * frequency)
        });
        let (sin, cos): (Vec<f32>, Vec<f32>) = angles.map(f32::sin_cos).unzip();
        let upload = |values| Tensor::from_vec(values, ((), self.0.len()), device);
        Ok(Angles {
            cos: upload(cos)?,
            sin: upload(sin)?,
        })
    }
}

impl Angles {
    pub fn for_each_image(&self, patches: &Patches) -> Result<Self> {
        Ok(Self {
            cos: patches.for_each_image(&self.cos)?,
            sin: patches.for_each_image(&self.sin)?,
        })
    }
}

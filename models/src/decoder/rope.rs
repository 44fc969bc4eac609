//! Rotary position angles. They are computed in f32 on the host, as transformers does, because
//! bf16 cannot tell positions apart above 256.

use std::f32::consts::TAU;

use candle_core::{Device, Tensor};
use serde::Deserialize;

use crate::{Error, Result};

/// transformers 5 writes `rope_parameters`; published configs have the two older fields.
#[derive(Clone, Default, Deserialize)]
pub struct RopeConfig {
    rope_parameters: Option<RopeParameters>,
    rope_scaling: Option<RopeParameters>,
    rope_theta: Option<f32>,
}

#[derive(Clone, Default, Deserialize)]
struct RopeParameters {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

pub struct Rope {
    frequencies: Vec<f32>,
}

/// `[tokens, frequencies]` each.
pub struct Angles {
    pub cos: Tensor,
    pub sin: Tensor,
}

impl Rope {
    pub fn new(config: &RopeConfig, head_dim: usize) -> Result<Self> {
        let parameters = config
            .rope_parameters
            .clone()
            .or(config.rope_scaling.clone())
            .unwrap_or_default();
        let theta = parameters
            .rope_theta
            .or(config.rope_theta)
            .unwrap_or(10_000.0);
        let plain =
            (0..head_dim / 2).map(|pair| theta.powf((2 * pair) as f32 / head_dim as f32).recip());
        let factor = parameters.factor.unwrap_or(1.0);
        let frequencies = match parameters
            .rope_type
            .as_ref()
            .or(parameters.older_type.as_ref())
            .map_or("default", String::as_str)
        {
            "default" => plain.collect(),
            "linear" => plain.map(|frequency| frequency / factor).collect(),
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
                    "config.json asks for {other:?} RoPE scaling; only default, linear and llama3 are supported"
                )));
            }
        };
        Ok(Self { frequencies })
    }

    pub fn angles(
        &self,
        positions: impl Iterator<Item = usize>,
        device: &Device,
    ) -> Result<Angles> {
        let angles = positions.flat_map(|position| {
            self.frequencies
                .iter()
                .map(move |frequency| position as f32 * frequency)
        });
        let (sin, cos): (Vec<f32>, Vec<f32>) = angles.map(f32::sin_cos).unzip();
        let upload = |values| Tensor::from_vec(values, ((), self.frequencies.len()), device);
        Ok(Angles {
            cos: upload(cos)?,
            sin: upload(sin)?,
        })
    }
}

//! `Sam3VisionNeck`: the backbone's one map, at each of several scales.

use vlrig_kernels::Activation;

use super::config::VisionConfig;
use crate::checkpoint::Weights;
use crate::nn::maps::{Conv, Map, Upconv};
use crate::types::Result;

pub struct Neck {
    fpn_layers: Vec<Level>,
}

struct Level {
    /// Each doubles the sides and halves the channels. A GELU lies between two.
    scale_layers: Vec<Upconv>,
    proj1: Conv,
    proj2: Conv,
}

impl Neck {
    pub fn load(weights: &Weights, config: &VisionConfig) -> Result<Self> {
        let (weights, hidden_size) = (weights.at("fpn_layers"), config.fpn_hidden_size);
        let channels = |doublings: usize| config.backbone_config.encoder.hidden_size >> doublings;
        let level = |(index, scale): (usize, &f32)| {
            let (weights, doublings) = (weights.at(index), scale.log2() as usize);
            let doubling = |step: usize| {
                let name = format!("scale_layers.{}", 2 * step);
                Upconv::load(
                    &weights,
                    &name,
                    (channels(step), channels(step + 1)),
                    2,
                    true,
                )
            };
            Ok(Level {
                scale_layers: (0..doublings).map(doubling).collect::<Result<_>>()?,
                proj1: Conv::load(
                    &weights,
                    "proj1",
                    (channels(doublings), hidden_size),
                    1,
                    true,
                )?,
                proj2: Conv::load(&weights, "proj2", (hidden_size, hidden_size), 3, true)?,
            })
        };
        // The reference computes the last level and drops it.
        weights.ignore(&format!("{}.", config.levels().len()));
        let levels = config.levels().iter().enumerate().map(level);
        Ok(Self {
            fpn_layers: levels.collect::<Result<_>>()?,
        })
    }

    /// Finest first.
    pub fn forward(&self, x: &Map) -> Result<Vec<Map>> {
        self.fpn_layers
            .iter()
            .map(|level| level.forward(x))
            .collect()
    }
}

impl Level {
    fn forward(&self, x: &Map) -> Result<Map> {
        let mut x = x.clone();
        if let Some((last, earlier)) = self.scale_layers.split_last() {
            for layer in earlier {
                x = layer.forward_activated(&x, Activation::Gelu)?;
            }
            x = last.forward(&x)?;
        }
        self.proj2.forward(&self.proj1.forward(&x)?)
    }
}

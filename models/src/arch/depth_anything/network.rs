//! A backbone with its heads, and the activations of what they give.

use candle_core::Tensor;

use super::PATCH;
use super::backbone::Backbone;
use super::config::{Config, Layout, NetworkConfig, Output};
use super::dpt::Dpt;
use crate::arch::depth::{Camera, DepthNetwork, DepthUnit, Estimate};
use crate::checkpoint::Weights;
use crate::nn::layers::ExactLinear;
use crate::nn::patches::Patches;
use crate::types::{Intrinsics, Plane, Pose, Result};

/// The sky branch's output from which a pixel is sky.
const SKY_THRESHOLD: f32 = 0.3;

/// All the weights of a checkpoint.
pub struct Networks {
    main: Network,
    metric: Option<Network>,
}

impl Networks {
    pub fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let (main, unit) = match (config.main.backbone.layout, &config.metric) {
            (Layout::Transformers, _) => (weights.clone(), config.unit),
            (Layout::Makers, None) => (weights.at("model"), config.unit),
            (Layout::Makers, Some(_)) => (weights.at("model.da3"), DepthUnit::Relative),
        };
        let metric = |config| {
            Network::load(
                &weights.at("model.da3_metric"),
                config,
                DepthUnit::Canonical,
            )
        };
        Ok(Self {
            main: Network::load(&main, &config.main, unit)?,
            metric: config.metric.as_ref().map(metric).transpose()?,
        })
    }
}

impl DepthNetwork for Networks {
    fn forward(&self, patches: &Patches, metric: bool) -> Result<Vec<Estimate>> {
        let second = self.metric.as_ref().filter(|_| metric);
        second.unwrap_or(&self.main).forward(patches)
    }
}

struct Network {
    backbone: Backbone,
    head: Dpt,
    output: Output,
    unit: DepthUnit,
    cameras: Option<CameraDecoder>,
}

impl Network {
    fn load(weights: &Weights, config: &NetworkConfig, unit: DepthUnit) -> Result<Self> {
        // The first takes known poses as a hint, and the others make Gaussian splats.
        for part in ["cam_enc.", "gs_head.", "gs_adapter."] {
            weights.ignore(part);
        }
        let backbone = weights.at(match config.backbone.layout {
            Layout::Transformers => "backbone",
            Layout::Makers => "backbone.pretrained",
        });
        let cameras = || CameraDecoder::load(&weights.at("cam_dec"), config.backbone.tap_size());
        Ok(Self {
            backbone: Backbone::load(&backbone, &config.backbone)?,
            head: Dpt::load(weights, config)?,
            output: config.head.output,
            unit,
            cameras: config.cameras.then(cameras).transpose()?,
        })
    }

    fn forward(&self, patches: &Patches) -> Result<Vec<Estimate>> {
        let (features, grid) = (self.backbone.forward(patches)?, patches.grid);
        let cameras = match &self.cameras {
            Some(decoder) => decoder.forward(&features.cameras)?,
            None => Vec::new(),
        };
        // The head's maps are far larger than the backbone's tokens, so it takes a view at a time.
        let estimate = |view: usize| {
            let taps = features.taps.iter().map(|tap| tap.get(view));
            let taps = taps.collect::<Result<Vec<_>, _>>()?;
            let outputs = self.head.forward(&taps, grid)?;
            let depth = outputs[0].iter().map(|&x| match self.output {
                Output::Inverse(factor) => factor * x.clamp(0.0, f32::INFINITY),
                Output::Bounded(farthest) => farthest / (1.0 + (-x).exp()),
                Output::WithSky | Output::WithConfidence => x.exp(),
            });
            let second = |output| outputs.get(1).filter(|_| self.output == output);
            Ok(Estimate {
                depth: Plane {
                    size: (PATCH * grid.0, PATCH * grid.1),
                    values: depth.collect(),
                },
                unit: self.unit,
                confidence: second(Output::WithConfidence)
                    .map(|logits| logits.iter().map(|x| x.exp() + 1.0).collect()),
                sky: second(Output::WithSky)
                    .map(|scores| scores.iter().map(|&x| x >= SKY_THRESHOLD).collect()),
                camera: cameras.get(view).copied(),
            })
        };
        (0..patches.images()).map(estimate).collect()
    }
}

/// From each view's camera token to its place, orientation and field of view.
struct CameraDecoder {
    trunk: [ExactLinear; 2],
    heads: [ExactLinear; 3],
}

impl CameraDecoder {
    fn load(weights: &Weights, hidden_size: usize) -> Result<Self> {
        let layer = |name, outputs| ExactLinear::load(&weights.at(name), &[outputs, hidden_size]);
        Ok(Self {
            trunk: [
                layer("backbone.0", hidden_size)?,
                layer("backbone.2", hidden_size)?,
            ],
            heads: [
                layer("fc_t", 3)?,
                layer("fc_qvec", 4)?,
                layer("fc_fov.0", 2)?,
            ],
        })
    }

    fn forward(&self, tokens: &Tensor) -> Result<Vec<Camera>> {
        let hidden = self.trunk[0].forward(tokens)?.relu()?;
        let hidden = self.trunk[1].forward(&hidden)?.relu()?;
        let parts = self.heads.iter().map(|head| head.forward(&hidden));
        let encodings = Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 1)?;
        let camera = |encoding: Vec<f32>| {
            let [x, y, z, i, j, k, real, fov_y, fov_x] =
                std::array::from_fn(|at| f64::from(encoding[at]));
            let focal = |fov: f64| 0.5 / (fov.max(0.0) / 2.0).tan().max(1e-6);
            Camera {
                pose: Pose::placed([x, y, z], [i, j, k, real]),
                lens: Intrinsics {
                    fx: focal(fov_x),
                    fy: focal(fov_y),
                    cx: 0.5,
                    cy: 0.5,
                },
            }
        };
        Ok(encodings.to_vec2()?.into_iter().map(camera).collect())
    }
}

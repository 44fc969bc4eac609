//! Depth Anything V2 and Depth Anything 3: DINOv2 under a dense head and, in most of the latter,
//! a camera decoder.

mod backbone;
mod block;
mod config;
mod dpt;
mod network;
mod sizing;

use config::{Config, Layout, NetworkConfig};
use network::Networks;
use sizing::{Side, Sizing};
use vlrig_media::RgbImage;

use crate::arch::depth::{DepthFamily, DepthNetwork, DepthUnit, Estimate, scale_to_metres};
use crate::arch::memory_profile::{CacheProfile, MemoryProfile};
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::patches::Pixels;
use crate::types::resample::Interpolation;
use crate::types::{Image, Result};

const PATCH: usize = 14;
/// What torch's `LayerNorm` has when it is given none, as several in Depth Anything 3 are.
const TORCH_EPS: f32 = 1e-5;

struct DepthAnything {
    config: Config,
    sizing: Sizing,
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    let config = Config::read(checkpoint)?;
    let networks = || std::iter::once(&config.main).chain(&config.metric);
    Ok(MemoryProfile {
        parameters: networks().map(NetworkConfig::parameters).sum(),
        activations: networks()
            .map(NetworkConfig::activations)
            .max()
            .unwrap_or(0),
        // A 16:9 picture in V2, which sizes the short side. Depth Anything 3 sizes the long one.
        input_tokens: 37 * 66,
        cache: CacheProfile::None,
    })
}

pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn DepthFamily>> {
    let config = Config::read(checkpoint)?;
    Ok(Box::new(DepthAnything {
        sizing: Sizing::read(checkpoint, config.main.backbone.layout)?,
        config,
    }))
}

/// Whether `config.json` shows that the model cannot give metres. No other file need be there.
pub fn lacks_scale(checkpoint: &Checkpoint) -> bool {
    Config::read(checkpoint).is_ok_and(|config| !config.unit.has_scale())
}

impl DepthFamily for DepthAnything {
    fn unit(&self) -> DepthUnit {
        self.config.unit
    }

    fn gives_cameras(&self) -> bool {
        self.config.main.cameras
    }

    /// As transformers does, where it is the reference.
    fn interpolation(&self) -> Interpolation {
        match self.config.main.backbone.layout {
            Layout::Transformers => Interpolation::Cubic,
            Layout::Makers => Interpolation::Linear,
        }
    }

    fn has_metric_network(&self) -> bool {
        self.config.metric.is_some()
    }

    fn mixes_views(&self, metric: bool) -> bool {
        let second = self.config.metric.as_ref().filter(|_| metric);
        second
            .unwrap_or(&self.config.main)
            .backbone
            .alt_start
            .is_some()
    }

    fn resize(&self, images: &[Image], side: Option<u32>) -> Result<Vec<RgbImage>> {
        let side = Side::of(images, side)?;
        let fit = |image: &Image| Ok(self.sizing.fit(&*image.read()?, side));
        images.iter().map(fit).collect()
    }

    fn pixels(&self, view: &RgbImage) -> Pixels {
        let size = (view.width() as usize, view.height() as usize);
        self.sizing
            .pixels
            .pixels(std::slice::from_ref(view), size, PATCH)
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn DepthNetwork>> {
        Ok(Box::new(Networks::load(weights, &self.config)?))
    }

    fn postprocess(&self, views: &mut [Estimate], metric: Option<Vec<Estimate>>) {
        match metric {
            Some(metric) => scale_to_metres(views, metric),
            None => views.iter_mut().for_each(Estimate::settle_sky),
        }
    }
}

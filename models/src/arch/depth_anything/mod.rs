//! Depth Anything V2 and Depth Anything 3: DINOv2 under a dense head and, in most of the latter,
//! a camera decoder.

mod backbone;
mod block;
mod config;
mod dpt;
mod estimate;
mod network;
mod sizing;

use config::{Config, Layout, NetworkConfig};
pub use estimate::{Camera, Estimate, Unit, scale_to_metres};
use image::imageops;
use network::Networks;
use sizing::{Side, Sizing};
use vlrig_kernels::Kernels;
use vlrig_media::RgbImage;

use crate::arch::memory_profile::{CacheProfile, MemoryProfile};
use crate::arch::network::{Network, unbatch};
use crate::checkpoint::{Checkpoint, Weights};
use crate::engine::{ModelHandle, Registration};
use crate::nn::patches::Staged;
use crate::types::resample::Interpolation;
use crate::types::{Error, Image, Result};

const PATCH: usize = 14;
/// What torch's `LayerNorm` has when it is given none, as several in Depth Anything 3 are.
const TORCH_EPS: f32 = 1e-5;

pub struct DepthAnything {
    name: String,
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

pub fn open(checkpoint: &Checkpoint, engine: Registration) -> Result<ModelHandle<DepthAnything>> {
    let config = Config::read(checkpoint)?;
    Ok(engine.network(DepthAnything {
        name: checkpoint.name.clone(),
        sizing: Sizing::read(checkpoint, config.main.backbone.layout)?,
        config,
    }))
}

/// Whether `config.json` shows that the model cannot give metres. No other file need be there.
pub fn lacks_scale(checkpoint: &Checkpoint) -> bool {
    Config::read(checkpoint).is_ok_and(|config| !config.unit.has_scale())
}

impl DepthAnything {
    pub fn unit(&self) -> Unit {
        self.config.unit
    }

    pub fn gives_cameras(&self) -> bool {
        self.config.main.cameras
    }

    /// How its maps are brought to a picture's size: as transformers does, where it is the reference.
    pub fn interpolation(&self) -> Interpolation {
        match self.config.main.backbone.layout {
            Layout::Transformers => Interpolation::Cubic,
            Layout::Makers => Interpolation::Linear,
        }
    }

    fn network_config(&self, views: &Views) -> &NetworkConfig {
        let second = self.config.metric.as_ref().filter(|_| views.metric);
        second.unwrap_or(&self.config.main)
    }
}

/// Views of one scene, which have one size.
pub struct Views {
    staged: Staged,
    /// Whether they are for a nested model's second network.
    metric: bool,
}

impl Network for DepthAnything {
    type Model = Networks;
    type Input = Views;
    type Output = Vec<Estimate>;

    fn load(&self, weights: &Weights, _: usize) -> Result<Networks> {
        let networks = Networks::load(weights, &self.config)?;
        weights.expect_all_used().map(|()| networks)
    }

    /// The head takes a view at a time, and needs several times the backbone's memory for it.
    fn tokens(&self, views: &Views) -> usize {
        let (all, one) = (
            views.staged.patches(),
            views.staged.patches() / views.staged.inputs(),
        );
        one + (all - one) / 2
    }

    /// A backbone that attends across views would mix the scenes.
    fn can_batch(&self, first: &Views, other: &Views) -> bool {
        (first.metric, first.staged.grid()) == (other.metric, other.staged.grid())
            && self.network_config(first).backbone.alt_start.is_none()
    }

    fn forward(
        &self,
        networks: &Networks,
        inputs: &[&Views],
        kernels: &Kernels,
    ) -> Result<Vec<Vec<Estimate>>> {
        let second = networks.metric.as_ref().filter(|_| inputs[0].metric);
        let staged = || inputs.iter().map(|views| &views.staged);
        let patches = Staged::upload(staged(), kernels)?;
        let estimates = second.unwrap_or(&networks.main).forward(&patches)?;
        Ok(unbatch(estimates, staged().map(Staged::inputs)))
    }
}

impl ModelHandle<DepthAnything> {
    pub fn estimate(&self, image: &Image, side: Option<u32>) -> Result<Estimate> {
        let mut views = self.estimate_jointly(std::slice::from_ref(image), side)?;
        Ok(views.swap_remove(0))
    }

    /// Views of one scene. Each estimate covers the whole of its picture.
    ///
    /// The networks were trained on views of one size, so the makers cut all views to the centre
    /// that they share, and so do we. A view that loses its margins is also run alone, to fill them.
    pub fn estimate_jointly(&self, images: &[Image], side: Option<u32>) -> Result<Vec<Estimate>> {
        let side = Side::of(images, side)?;
        let fit = |image: &Image| Ok(self.sizing.fit(&*image.read()?, side));
        let frames = self.prepare(|_| images.iter().map(fit).collect::<Result<Vec<_>>>())?;
        let (width, height) = shared_centre(images, &frames)?;
        let centre = |frame: &RgbImage| {
            let (left, top) = ((frame.width() - width) / 2, (frame.height() - height) / 2);
            imageops::crop_imm(frame, left, top, width, height).to_image()
        };
        let centres = self.predict(&frames.iter().map(centre).collect::<Vec<_>>())?;
        let complete = |(centre, frame): (Estimate, RgbImage)| {
            if frame.dimensions() == (width, height) {
                return Ok(centre);
            }
            Ok(centre.surrounded(self.predict(&[frame])?.swap_remove(0)))
        };
        centres.into_iter().zip(frames).map(complete).collect()
    }

    /// `frames` have one size, in whole patches.
    fn predict(&self, frames: &[RgbImage]) -> Result<Vec<Estimate>> {
        let mut views = self.run(frames, false)?;
        if self.config.metric.is_some() {
            let mut metric = Vec::new();
            for frame in frames.chunks(1) {
                metric.extend(self.run(frame, true)?);
            }
            scale_to_metres(&mut views, metric);
        } else {
            views.iter_mut().for_each(Estimate::settle_sky);
        }
        Ok(views)
    }

    fn run(&self, frames: &[RgbImage], metric: bool) -> Result<Vec<Estimate>> {
        let staged = self.prepare(|cpu| -> Result<_> {
            let mut staged = Staged::default();
            for frame in frames.chunks(1) {
                let size = (frame[0].width() as usize, frame[0].height() as usize);
                staged.add(self.sizing.pixels.pixels(frame, size, PATCH), cpu)?;
            }
            Ok(staged)
        })?;
        let views = self.submit(Views { staged, metric }).wait()?;
        if !views.iter().all(Estimate::is_finite) {
            return Err(Error::Checkpoint(format!(
                "{}: the model gave numbers that are not finite; download or copy its weights again",
                self.name
            )));
        }
        Ok(views)
    }
}

/// The largest size that fits in every frame, if that leaves at least a quarter of each.
fn shared_centre(images: &[Image], frames: &[RgbImage]) -> Result<(u32, u32)> {
    let (width, height) = frames.iter().fold((u32::MAX, u32::MAX), |least, frame| {
        (least.0.min(frame.width()), least.1.min(frame.height()))
    });
    let too_large = |frame: &RgbImage| frame.width() * frame.height() > 4 * width * height;
    let Some(view) = frames.iter().position(too_large) else {
        return Ok((width, height));
    };
    let shared = |other: &usize| {
        let (ours, theirs) = (&frames[view], &frames[*other]);
        ours.width().min(theirs.width()) * ours.height().min(theirs.height())
    };
    let least_alike = (0..frames.len()).min_by_key(shared).unwrap_or(view);
    let [first, second] = [view, least_alike].map(|view| {
        let (width, height) = images[view].size();
        format!("view {} is {width}x{height}", view + 1)
    });
    Err(Error::Request(format!(
        "{first} and {second}, so less than a quarter of the former fits all views; give pictures of like shape"
    )))
}

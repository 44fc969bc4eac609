//! What an architecture supplies to estimate depth and, if it can, the cameras of several views.

mod estimate;

pub use estimate::{Camera, DepthUnit, Estimate, scale_to_metres};

use vlrig_media::RgbImage;

use crate::checkpoint::Weights;
use crate::nn::patches::{Patches, Pixels};
use crate::types::resample::Interpolation;
use crate::types::{Image, Result};

pub trait DepthFamily: Send + Sync {
    fn unit(&self) -> DepthUnit;

    fn gives_cameras(&self) -> bool;

    /// How its maps are brought to a picture's size.
    fn interpolation(&self) -> Interpolation;

    /// Whether a second network estimates each view alone, to give the main one's result a scale.
    fn has_metric_network(&self) -> bool;

    /// Whether that network or the main one attends across the views in a pass.
    fn mixes_views(&self, metric: bool) -> bool;

    /// The views of one scene, each at the size that the networks work at. `side` is the long side
    /// that is wanted: `None` is the model's own, and 0 the pictures'.
    fn resize(&self, images: &[Image], side: Option<u32>) -> Result<Vec<RgbImage>>;

    /// Of a resized view, or of its centre.
    fn pixels(&self, view: &RgbImage) -> Pixels;

    fn load(&self, weights: &Weights) -> Result<Box<dyn DepthNetwork>>;

    /// `metric` has the second network's estimate of each view, if there is such a network.
    fn postprocess(&self, views: &mut [Estimate], metric: Option<Vec<Estimate>>);
}

pub trait DepthNetwork {
    /// An estimate for each view, by the second network if `metric`.
    fn forward(&self, patches: &Patches, metric: bool) -> Result<Vec<Estimate>>;
}

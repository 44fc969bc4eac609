//! What a vision-language architecture supplies: its prompt layout, its preprocessing, its vision
//! tower and a description of its variant of the shared decoder.

use vlrig_media::{RgbImage, Video};

use super::ImageTower;
use crate::checkpoint::Weights;
use crate::nn::decoder::{Decoder, DecoderSpec};
use crate::nn::patches::Pixels;
use crate::text::{Layout, Markers, Treatment, View};
use crate::types::{Image, Result};

pub trait VlmFamily: Send + Sync {
    fn decoder(&self) -> &DecoderSpec;
    fn markers(&self) -> Markers;
    fn image_layout(&self, image: &Image, treatment: Treatment) -> Layout;
    /// One input, or one for each tile.
    fn pixels(&self, view: &View, frames: &[RgbImage]) -> Vec<Pixels>;
    fn load(&self, weights: &Weights) -> Result<(Box<dyn ImageTower>, Decoder)>;

    /// `None` if the family has no video input, so that the frames go in as images.
    fn video_layout(&self, _frames: &[Image]) -> Option<Layout> {
        None
    }

    /// What asks a model that was trained for it to read a picture's text.
    fn ocr_prompt(&self) -> Option<&'static str> {
        None
    }

    /// The frames that the checkpoint's own processor takes, or `most` if that is fewer.
    fn sample(&self, video: &Video, most: usize) -> Vec<usize> {
        video.evenly(most)
    }
}

//! What an architecture supplies to embed images and texts in one space.

use candle_core::Tensor;
use vlrig_media::RgbImage;

use super::ImageTower;
use crate::checkpoint::Weights;
use crate::nn::patches::Pixels;
use crate::types::Result;

pub trait EmbedderFamily: Send + Sync {
    fn pixels(&self, image: RgbImage) -> Pixels;
    fn token_ids(&self, text: &str) -> Result<Vec<u32>>;
    fn load_image_tower(&self, weights: &Weights) -> Result<Box<dyn ImageTower>>;
    fn load_text_tower(&self, weights: &Weights) -> Result<Box<dyn TextTower>>;
}

pub trait TextTower {
    /// One row a text.
    fn forward(&self, texts: &[Vec<u32>]) -> Result<Tensor>;
}

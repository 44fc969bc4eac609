//! What an architecture supplies to the engine, and the one place that names them all.
//!
//! A family is light: it reads configuration and prepares inputs on the caller's thread. The
//! towers and the decoder that it loads hold the weights, and live on the engine's thread.

use candle_core::Tensor;
use serde::Deserialize;
use vlrig_media::RgbImage;

use crate::Result;
use crate::checkpoint::{CONFIG, Checkpoint, Weights};
use crate::decoder::Decoder;
use crate::idefics3::Idefics3;
use crate::siglip::Siglip;

/// How much of an image a model is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Whatever the checkpoint's own preprocessing does.
    Native,
    /// One tile, in families that would otherwise cut the image into many.
    OneTile,
}

/// What stands for one image in a prompt.
pub struct ImagePrompt {
    /// Replaces the chat template's placeholder.
    pub text: String,
    /// How many image tokens `text` holds.
    pub tokens: usize,
}

pub trait VlmFamily: Send + Sync {
    fn context_length(&self) -> usize;
    /// What the chat template writes for an image.
    fn image_placeholder(&self) -> &str;
    /// The token whose embedding a visual token replaces.
    fn image_token_id(&self) -> u32;
    fn image_prompt(&self, size: (u32, u32), detail: Detail) -> ImagePrompt;
    fn patches(&self, image: &RgbImage, detail: Detail) -> Result<Tensor>;
    fn load(&self, weights: &Weights) -> Result<(Box<dyn ImageTower>, Decoder)>;
}

pub trait EmbedderFamily: Send + Sync {
    fn patches(&self, image: &RgbImage) -> Result<Tensor>;
    fn token_ids(&self, text: &str) -> Result<Vec<u32>>;
    fn load_image_tower(&self, weights: &Weights) -> Result<Box<dyn ImageTower>>;
    fn load_text_tower(&self, weights: &Weights) -> Result<Box<dyn TextTower>>;
}

pub trait ImageTower {
    /// Patches to one row a visual token or, for an embedder, one row an image.
    fn forward(&self, patches: &Tensor) -> Result<Tensor>;
}

pub trait TextTower {
    /// One row a text.
    fn forward(&self, texts: &[Vec<u32>]) -> Result<Tensor>;
}

type Opener<T> = fn(&Checkpoint) -> Result<Box<T>>;

pub fn open_vlm(checkpoint: &Checkpoint) -> Result<Box<dyn VlmFamily>> {
    let families: [(&str, Opener<dyn VlmFamily>); 2] =
        [("idefics3", Idefics3::open), ("smolvlm", Idefics3::open)];
    open(checkpoint, "--model", &families)
}

pub fn open_embedder(checkpoint: &Checkpoint) -> Result<Box<dyn EmbedderFamily>> {
    open(checkpoint, "--embedder", &[("siglip", Siglip::open)])
}

fn open<T: ?Sized>(
    checkpoint: &Checkpoint,
    flag: &str,
    families: &[(&str, Opener<T>)],
) -> Result<Box<T>> {
    #[derive(Deserialize)]
    struct Architecture {
        model_type: String,
    }
    let Architecture { model_type } = checkpoint.json(CONFIG)?;
    let Some((_, open)) = families.iter().find(|(name, _)| *name == model_type) else {
        let names: Vec<_> = families.iter().map(|(name, _)| *name).collect();
        return Err(checkpoint.error(format!("the architecture {model_type:?} is not supported for {flag}; choose a model whose type is one of: {}", names.join(", "))));
    };
    checkpoint.complete()?;
    open(checkpoint)
}

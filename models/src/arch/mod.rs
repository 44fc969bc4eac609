//! A trait for each kind of model, and a folder for each architecture.
//!
//! An architecture comes in two halves. Its *family* holds the configuration, and does the
//! preprocessing and the postprocessing. What the family loads holds the weights, and does the
//! forward pass. Neither knows of threads, queues or caches, and `registry.rs` names them all.

// The traits, and what the architectures share.
pub mod depth;
pub mod embedder;
pub mod grounding;
pub mod memory_profile;
pub mod promptable;
pub mod published;
pub mod speech;
pub mod vlm;

// The architectures.
pub mod bert;
pub mod clip;
pub mod depth_anything;
pub mod gemma;
pub mod idefics3;
pub mod owlv2;
pub mod paddle_ocr;
pub mod qwen;
pub mod qwen2_5;
pub mod sam;
pub mod sam3;
pub mod siglip;
pub mod whisper;

use candle_core::Tensor;

use crate::nn::patches::Patches;
use crate::types::Result;

pub trait ImageTower {
    /// For each image in turn, one row a visual token or, for an embedder, one row.
    fn forward(&self, patches: &Patches) -> Result<Tensor>;
}

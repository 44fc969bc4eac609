//! Quantised weights in transformers' format: FP8, AWQ, GPTQ and compressed-tensors.
//!
//! Only the weights are quantised here. Activations keep their precision, so the scales that a
//! checkpoint has for those and for the KV cache are left out.

mod packed;
mod scheme;

pub use packed::{Packed, gather};
pub use scheme::Scheme;

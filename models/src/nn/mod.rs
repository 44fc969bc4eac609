//! The building blocks that architectures share.

pub mod decoder;
pub mod encoder;
pub mod graphs;
pub mod layers;
pub mod maps;
pub mod mel;
pub mod patches;
pub mod rope;
pub mod windows;

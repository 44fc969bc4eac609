//! Checkpoints, preprocessing, architectures and the engine that runs them.
//!
//! An [`Engine`] owns one device, a vision-language model and an embedder. Callers describe work
//! with handles ([`Image`], [`Embeddings`]); pixels are decoded and weights are loaded only when a
//! cache cannot answer.

mod cache;
mod checkpoint;
mod decoder;
mod digest;
mod encoder;
mod engine;
mod error;
mod family;
mod idefics3;
mod layers;
mod patches;
mod progress;
mod prompt;
mod siglip;
mod source;

pub use digest::Digest;
pub use engine::{
    DeviceChoice, Embeddings, Engine, Finish, Generation, Part, Request, Settings, Timings,
};
pub use error::{Error, Result};
pub use progress::{Event, Observer, Unit};
pub use source::{Image, Source};

//! Fused tensor operations for transformer inference.
//!
//! Activations are matrices with one row a token. An operation exists in `reference`, composed of
//! plain candle operations that run on any device; in `cpu`, vectorised and threaded; and in
//! `cuda/`, which [`gpu`] launches. [`Kernels`] picks one, so that a model is written once.
//!
//! Each module uses only those before it: `types`, then the three back ends, then `ops`, which
//! chooses among them, then [`check`].
//!
//! This crate serves vlrig's own models, and its interface changes with them.

pub mod check;
mod cpu;
pub mod gpu;
mod ops;
mod reference;
mod types;

pub use cpu::resize::resize_rgb;
pub use cpu::sampling::top_k;
pub use gpu::memory::{allocating, is_out_of_memory};
pub use ops::{AttentionPlan, DeltaPlan, Experts, Kernels, Linear};
pub use types::{
    Activation, Code, DeltaSequence, DeltaWeights, ExpertInputs, ExpertWeights, Filter, GridBias,
    HeadSteps, Heads, NewKv, NormWeights, Operation, PatchLayout, Penalty, Places, QuantFormat,
    QuantizedMatrix, Routing, SamplingParams, Scale, Sequence, Slots, StoredMatrix, WeightMatrix,
    block_order,
};

//! What the operations take, as plain data that every back end reads.

mod attention;
mod delta;
mod image;
mod layers;
mod operation;
mod quantized;
mod rounding;
mod sampling;

pub(crate) use attention::seen_by_any;
pub use attention::{GridBias, HeadSteps, Heads, NewKv, Places, Sequence, Slots};
pub(crate) use delta::DeltaInputs;
pub use delta::{DeltaSequence, DeltaWeights};
pub(crate) use image::Taps;
pub use image::{Filter, PatchLayout, block_order};
pub use layers::{Activation, ExpertInputs, ExpertWeights, NormWeights, Routing, StoredMatrix};
pub use operation::Operation;
pub(crate) use quantized::UNIT;
pub use quantized::{Code, QuantFormat, QuantizedMatrix, Scale, WeightMatrix};
pub use sampling::{Penalty, SamplingParams};

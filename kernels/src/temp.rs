//! TEMP: the old names, until `models` uses the new ones.

use candle_core::{Error, Tensor};
use strum::VariantArray;

pub use crate::cpu::sampling::top_k as largest;
use crate::gpu::CudaGraph;
use crate::ops::Kernels;
use crate::types::Operation;
pub use crate::types::SamplingParams as Draw;

impl From<Operation> for String {
    fn from(operation: Operation) -> Self {
        operation.to_string()
    }
}

impl From<&str> for Operation {
    fn from(name: &str) -> Self {
        let named = |operation: &&Self| operation.to_string() == name;
        *Self::VARIANTS.iter().find(named).expect("an operation")
    }
}

#[cfg(feature = "cuda")]
impl TryFrom<(&candle_core::Device, &str)> for Kernels {
    type Error = Error;

    fn try_from((device, ptx): (&candle_core::Device, &str)) -> Result<Self, Error> {
        Self::cuda(device, ptx)
    }
}

impl Kernels {
    pub fn can_record(&self) -> bool {
        self.can_capture()
    }

    pub fn record<E: From<Error>>(
        &self,
        inputs: Vec<Tensor>,
        work: impl FnOnce() -> Result<Tensor, E>,
    ) -> Result<CudaGraph, E> {
        self.capture(inputs, work)
    }
}

//! The weights and inputs of linear, norm and expert layers.

use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use super::WeightMatrix;

/// An elementwise non-linearity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// GELU by the error function.
    Gelu,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// `x * sigmoid(1.702 x)`.
    QuickGelu,
    /// `x * sigmoid(x)`.
    Silu,
    Sigmoid,
    Relu,
}

/// Layer norm if there is a bias, and RMS norm if not.
pub struct NormWeights {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    pub eps: f32,
}

/// A row-major `[outputs, inputs]` matrix as a checkpoint stores it, little-endian.
#[derive(Clone, Copy)]
pub struct StoredMatrix<'a> {
    pub dtype: DType,
    pub outputs: usize,
    pub inputs: usize,
    pub bytes: &'a [u8],
}

impl StoredMatrix<'_> {
    /// Some of the outputs, such as the queries of a fused projection.
    ///
    /// # Panics
    /// If they lie past the matrix's end.
    pub fn rows(self, outputs: Range<usize>) -> Self {
        let row_bytes = self.inputs * self.dtype.size_in_bytes();
        Self {
            outputs: outputs.len(),
            bytes: &self.bytes[outputs.start * row_bytes..outputs.end * row_bytes],
            ..self
        }
    }

    pub(crate) fn to_tensor(self, device: &candle_core::Device) -> Result<Tensor> {
        Tensor::from_raw_buffer(self.bytes, self.dtype, &[self.outputs, self.inputs], device)
    }
}

/// One expert, which gives `down(activation(gate(x)) * up(x))`.
#[derive(Clone, Copy)]
pub struct ExpertWeights<'a> {
    pub gate: WeightMatrix<'a>,
    pub up: WeightMatrix<'a>,
    pub down: WeightMatrix<'a>,
}

/// A token goes to the experts with its `top_k` largest logits, in the shares that a softmax over
/// those gives.
pub struct Routing {
    pub top_k: usize,
    /// f32 `[experts]`, which multiply the shares.
    pub scales: Option<Tensor>,
}

/// A row for each token.
pub struct ExpertInputs<'a> {
    pub x: &'a Tensor,
    /// The router's, one for each expert.
    pub logits: &'a Tensor,
    /// The output of an expert that all tokens share, and the logit of the sigmoid that scales it.
    pub shared: Option<(&'a Tensor, &'a Tensor)>,
    pub residual: Option<&'a Tensor>,
}

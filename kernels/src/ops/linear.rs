//! Linear layers, with the bias, activation and residual fused into the GEMM or its epilogue.

use candle_core::{Result, Tensor, bail};

use super::{Kernels, expect_width};
use crate::cpu::matmul::PackedMatrix;
use crate::gpu::Map;
use crate::gpu::memory::allocating;
use crate::reference;
use crate::types::{Activation, NormWeights, Operation, StoredMatrix};

/// `x Wᵀ + bias`, with the weights in the form that their kernels want.
pub struct Linear {
    kernels: Kernels,
    inputs: usize,
    outputs: usize,
    weights: Weights,
}

enum Weights {
    Packed(PackedMatrix),
    Plain {
        weight: Tensor,
        bias: Option<Tensor>,
    },
}

impl Kernels {
    /// One layer whose outputs are those of `parts` side by side, as for merged Q, K and V.
    pub fn linear(&self, parts: &[StoredMatrix], bias: Option<&Tensor>) -> Result<Linear> {
        let inputs = parts.first().map_or(0, |part| part.inputs);
        let outputs = parts.iter().map(|part| part.outputs).sum();
        let fits = |part: &StoredMatrix| {
            part.inputs == inputs
                && part.bytes.len() == part.outputs * inputs * part.dtype.size_in_bytes()
        };
        if inputs * outputs == 0
            || !parts.iter().all(fits)
            || bias.is_some_and(|bias| bias.dims() != [outputs])
        {
            bail!("linear: the weights and bias do not form a {outputs} by {inputs} layer");
        }
        let weights = match self.isa {
            Some(isa) => Weights::Packed(PackedMatrix::new(isa, parts, bias)?),
            None => {
                let load =
                    |part: &StoredMatrix| part.to_tensor(&self.device)?.to_dtype(self.dtype());
                let joined =
                    || Tensor::cat(&parts.iter().map(load).collect::<Result<Vec<_>>>()?, 0);
                Weights::Plain {
                    weight: allocating(&self.device, joined)?,
                    bias: bias.cloned(),
                }
            }
        };
        Ok(Linear {
            kernels: self.clone(),
            inputs,
            outputs,
            weights,
        })
    }

    /// A layer over `weight: [outputs, inputs]` where it already lies on the device,
    /// as for a tied output matrix.
    pub fn linear_over(&self, weight: &Tensor) -> Result<Linear> {
        let (outputs, inputs) = weight.dims2()?;
        Ok(Linear {
            kernels: self.clone(),
            inputs,
            outputs,
            weights: Weights::Plain {
                weight: weight.contiguous()?,
                bias: None,
            },
        })
    }
}

impl Linear {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.apply(x, None, None)
    }

    /// `activation(self(x))`.
    pub fn forward_activated(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        self.apply(x, Some(activation), None)
    }

    /// `residual + self(x)`.
    pub fn forward_added(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.apply(x, None, Some(residual))
    }

    /// `residual + self(x)`, and the norm of that.
    pub fn forward_added_normed(
        &self,
        x: &Tensor,
        residual: &Tensor,
        norm: &NormWeights,
    ) -> Result<(Tensor, Tensor)> {
        if let (Weights::Plain { weight, bias }, Some(gpu)) =
            (&self.weights, self.kernels.gpu_for(Operation::Linear))
        {
            self.expect_to_fit(x, Some(residual))
                .and(norm.expect_to_fit(residual))?;
            let sum = gpu.gemm(x, weight)?;
            return gpu
                .norm(&sum, norm, Some((residual, bias.as_ref())))
                .map(|normed| (sum, normed));
        }
        let sum = self.forward_added(x, residual)?;
        self.kernels.norm(&sum, norm).map(|normed| (sum, normed))
    }

    fn expect_to_fit(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<()> {
        expect_width("linear", x, self.inputs)?;
        match residual {
            Some(residual) if residual.dims() != [x.dim(0)?, self.outputs] => {
                bail!(
                    "linear: a residual of {:?} does not fit {} outputs for {:?}",
                    residual.dims(),
                    self.outputs,
                    x.dims()
                )
            }
            _ => Ok(()),
        }
    }

    fn apply(
        &self,
        x: &Tensor,
        activation: Option<Activation>,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        self.expect_to_fit(x, residual)?;
        match (&self.weights, self.kernels.gpu_for(Operation::Linear)) {
            (Weights::Packed(matrix), _) => matrix.apply(x, activation, residual),
            (Weights::Plain { weight, bias }, None) => {
                reference::linear(x, weight, bias.as_ref(), activation, residual)
            }
            (Weights::Plain { weight, bias: None }, Some(gpu))
                if activation.is_none() && residual.is_none() =>
            {
                gpu.gemm(x, weight)
            }
            (Weights::Plain { weight, bias }, Some(gpu)) => {
                let out = gpu.gemm(x, weight)?;
                gpu.map_into(
                    out.clone(),
                    &out,
                    Map {
                        bias: bias.as_ref(),
                        activation,
                        plus: residual,
                        ..Map::default()
                    },
                )
            }
        }
    }
}

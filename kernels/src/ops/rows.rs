//! Operations that treat each row alone.

use candle_core::{DType, Result, Tensor, bail};

use super::{Kernels, expect_width};
use crate::gpu::Map;
use crate::types::{Activation, NormWeights, Operation};
use crate::{cpu, reference};

impl NormWeights {
    pub(super) fn expect_to_fit(&self, x: &Tensor) -> Result<()> {
        std::iter::once(&self.weight)
            .chain(&self.bias)
            .try_for_each(|vector| expect_width("norm", x, vector.dims1()?))
    }
}

fn expect_same_shape(operation: &str, a: &Tensor, b: &Tensor) -> Result<()> {
    if a.dims2()? != b.dims2()? {
        bail!("{operation}: {:?} does not fit {:?}", a.dims(), b.dims());
    }
    Ok(())
}

impl Kernels {
    pub fn norm(&self, x: &Tensor, norm: &NormWeights) -> Result<Tensor> {
        norm.expect_to_fit(x)?;
        match (self.gpu_for(Operation::Norm), self.isa) {
            (Some(gpu), _) => gpu.norm(x, norm, None),
            (_, Some(isa)) => cpu::rows::norm(isa, x, &norm.weight, norm.bias.as_ref(), norm.eps),
            _ => reference::norm(x, norm),
        }
    }

    pub fn activate(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        match (self.gpu_for(Operation::Activate), self.isa) {
            (Some(gpu), _) => gpu.map(
                x,
                Map {
                    activation: Some(activation),
                    ..Map::default()
                },
            ),
            (_, Some(isa)) => cpu::rows::activated(isa, x, activation),
            _ => reference::activate(x, activation),
        }
    }

    /// `activation(gate) * x`.
    pub fn gated(&self, gate: &Tensor, x: &Tensor, activation: Activation) -> Result<Tensor> {
        expect_same_shape("gated", gate, x)?;
        match (self.gpu_for(Operation::Gated), self.isa) {
            (Some(gpu), _) => gpu.map(
                gate,
                Map {
                    activation: Some(activation),
                    times: Some(x),
                    ..Map::default()
                },
            ),
            (_, Some(isa)) => cpu::rows::gated(isa, gate, x, activation),
            _ => reference::activate(gate, activation)? * x,
        }
    }

    /// `(x + y) * factor`.
    pub fn scaled_sum(&self, x: &Tensor, y: Option<&Tensor>, factor: f32) -> Result<Tensor> {
        y.map_or(Ok(()), |y| expect_same_shape("scaled_sum", x, y))?;
        if let Some(gpu) = self.gpu_for(Operation::ScaledSum) {
            return gpu.map(
                x,
                Map {
                    plus: y,
                    factor: Some(factor),
                    ..Map::default()
                },
            );
        }
        let sum = y.map_or(Ok(x.clone()), |y| x + y)?;
        if factor == 1.0 {
            Ok(sum)
        } else {
            sum * f64::from(factor)
        }
    }

    /// Limits every value to `low..=high`.
    pub fn clamp(&self, x: &Tensor, low: f32, high: f32) -> Result<Tensor> {
        match (self.gpu_for(Operation::Clamp), self.isa) {
            (Some(gpu), _) => gpu.map(
                x,
                Map {
                    bounds: Some((low, high)),
                    ..Map::default()
                },
            ),
            (_, Some(_)) => cpu::rows::clamp(x, low, high),
            _ => x.clamp(low, high),
        }
    }

    /// Matrices of one height, side by side. Unlike `Tensor::cat`, this can be captured.
    pub fn concat_columns(&self, parts: &[Tensor]) -> Result<Tensor> {
        let (Some(gpu), [first, _, ..]) = (self.gpu_for(Operation::ScaledSum), parts) else {
            return Tensor::cat(parts, 1);
        };
        let width = parts.iter().map(|part| part.dim(1)).sum::<Result<_>>()?;
        let (out, mut column) = (gpu.output((first.dim(0)?, width), DType::BF16)?, 0);
        for part in parts {
            let columns = out.narrow(1, column, part.dim(1)?)?;
            expect_same_shape("concat_columns", &columns, part)?;
            column += gpu.map_into(columns, part, Map::default())?.dim(1)?;
        }
        Ok(out)
    }

    /// The softmax of each row, in f32.
    pub fn softmax(&self, x: &Tensor) -> Result<Tensor> {
        match self.isa {
            Some(isa) => cpu::rows::softmax(isa, x, false),
            None => candle_nn::ops::softmax_last_dim(&x.to_dtype(DType::F32)?.contiguous()?),
        }
    }

    /// The logarithm of the softmax of each row, in f32.
    pub fn log_softmax(&self, x: &Tensor) -> Result<Tensor> {
        match self.isa {
            Some(isa) => cpu::rows::softmax(isa, x, true),
            None => candle_nn::ops::log_softmax(&x.to_dtype(DType::F32)?, 1),
        }
    }
}

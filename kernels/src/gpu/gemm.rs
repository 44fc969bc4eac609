//! Products with bf16 weights, which cuBLAS computes, and what cuBLASLt can fuse into them.

use candle_core::{DType, Result, Tensor};

use super::{Call, Command, Gpu, is_aligned, row_stride};
use crate::types::Activation;

/// `out[rows, outputs] = x[rows, inputs] weight[outputs, inputs]ᵀ` in bf16, summed in f32.
#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    pub out: u64,
    pub x: u64,
    pub weight: u64,
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub x_stride: usize,
    pub out_stride: usize,
    /// With one, every row of every operand starts on 16 bytes.
    pub epilogue: Option<Epilogue>,
}

/// `activation(product + bias + residual)`. An absent operand is null.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue {
    pub bias: u64,
    pub residual: u64,
    pub residual_stride: usize,
    /// GELU by tanh, or ReLU.
    pub activation: Option<Activation>,
}

impl Call<'_> {
    fn gemm(&mut self, out: &Tensor, x: &Tensor, weight: &Tensor) -> Result<Gemm> {
        let (rows, inputs) = x.dims2()?;
        Ok(Gemm {
            out: self.address(out, DType::BF16)?,
            x: self.address(x, DType::BF16)?,
            weight: self.address(weight, DType::BF16)?,
            rows,
            inputs,
            outputs: weight.dim(0)?,
            x_stride: row_stride(x)?,
            out_stride: row_stride(out)?,
            epilogue: None,
        })
    }
}

impl Gpu {
    /// Writes `x weightᵀ` to `out`, which may be some columns of a wider matrix.
    pub fn gemm_into(&self, out: &Tensor, x: &Tensor, weight: &Tensor) -> Result<()> {
        let mut call = self.call();
        let gemm = call.gemm(out, x, weight)?;
        call.submit(Command::Gemm(gemm))
    }

    /// `activation(x weightᵀ + bias) + residual` in one launch, or `None` if cuBLASLt has no way.
    pub fn fused_gemm(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        activation: Option<Activation>,
        residual: Option<&Tensor>,
    ) -> Result<Option<Tensor>> {
        let shape = (x.dim(0)?, weight.dim(0)?);
        let mut operands = [x, weight].into_iter().chain(bias).chain(residual);
        let is_offered = matches!(
            (activation, residual),
            (None, _) | (Some(Activation::GeluTanh | Activation::Relu), None)
        );
        if !is_offered || shape.0 == 0 || !shape.1.is_multiple_of(8) || !operands.all(is_aligned) {
            return Ok(None);
        }
        let (out, mut call) = (self.output(shape, DType::BF16)?, self.call());
        let mut address =
            |it: Option<&Tensor>| it.map_or(Ok(0), |it| call.address(it, DType::BF16));
        let epilogue = Some(Epilogue {
            bias: address(bias)?,
            residual: address(residual)?,
            residual_stride: residual.map_or(Ok(shape.1), row_stride)?,
            activation,
        });
        let gemm = call.gemm(&out, x, weight)?;
        match call.submit(Command::Gemm(Gemm { epilogue, ..gemm })) {
            Err(error) if error.to_string().contains("CUBLAS_STATUS_NOT_SUPPORTED") => Ok(None),
            submitted => submitted.map(|()| Some(out)),
        }
    }
}

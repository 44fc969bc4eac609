//! Fused tensor operations for transformer inference.
//!
//! Activations are matrices with one row a token. Every operation exists twice: in `reference`,
//! composed of plain candle operations that run on any device, and in `cpu`, vectorised and
//! threaded. [`Kernels`] picks one, so that a model is written once.

mod attention;
pub mod check;
mod cpu;
mod delta;
mod linear;
mod reference;
mod resize;

pub use attention::{Heads, Sequence};
use candle_core::{DType, Device, Result, Tensor, bail};
use cpu::Isa;
pub use delta::DeltaInputs;
pub use linear::{Linear, StoredMatrix};
pub use resize::{Filter, resize_rgb};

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
}

/// The operations, bound to a device and an implementation.
#[derive(Clone, Debug)]
pub struct Kernels {
    device: Device,
    /// `None` selects the reference operations.
    isa: Option<Isa>,
}

impl Kernels {
    /// The fastest implementation for `device`.
    pub fn new(device: Device) -> Self {
        let isa = device.is_cpu().then(Isa::detect);
        Self { device, isa }
    }

    /// Plain candle operations.
    pub fn reference(device: Device) -> Self {
        Self { device, isa: None }
    }

    /// The CPU kernels in ordinary Rust at AVX-512's width, which any processor can run.
    pub fn portable() -> Self {
        Self {
            device: Device::Cpu,
            isa: Some(Isa::Portable),
        }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The type of activations. CPUs multiply f32 faster than bf16.
    pub fn dtype(&self) -> DType {
        if self.device.is_cpu() {
            DType::F32
        } else {
            DType::BF16
        }
    }

    /// `x / rms(x) * weight`, by row.
    pub fn rms_norm(&self, x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor> {
        expect_width("rms_norm", x, weight.dims1()?)?;
        match self.isa {
            Some(isa) => cpu::rows::norm(isa, x, weight, None, eps),
            None => candle_nn::ops::rms_norm(&x.contiguous()?, weight, eps),
        }
    }

    /// `(x - mean(x)) / std(x) * weight + bias`, by row.
    pub fn layer_norm(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        eps: f32,
    ) -> Result<Tensor> {
        expect_width("layer_norm", x, weight.dims1()?)?;
        expect_width("layer_norm", x, bias.dims1()?)?;
        match self.isa {
            Some(isa) => cpu::rows::norm(isa, x, weight, Some(bias), eps),
            None => candle_nn::ops::layer_norm(&x.contiguous()?, weight, bias, eps),
        }
    }

    /// `activation(gate) * x`.
    pub fn gated(&self, gate: &Tensor, x: &Tensor, activation: Activation) -> Result<Tensor> {
        if gate.dims2()? != x.dims2()? {
            bail!(
                "gated: the gate {:?} does not fit {:?}",
                gate.dims(),
                x.dims()
            );
        }
        match self.isa {
            Some(isa) => cpu::rows::gated(isa, gate, x, activation),
            None => reference::activate(gate, activation)? * x,
        }
    }

    /// Limits every value to `low..=high`.
    pub fn clamp(&self, x: &Tensor, low: f32, high: f32) -> Result<Tensor> {
        match self.isa {
            Some(_) => cpu::rows::clamp(x, low, high),
            None => x.clamp(low, high),
        }
    }

    /// SiLU of a convolution of each column along the rows, without padding: `taps` is
    /// `[width, columns]`, and the result has `width - 1` rows fewer than `x`.
    pub fn convolve_silu(&self, x: &Tensor, taps: &Tensor) -> Result<Tensor> {
        let (width, columns) = taps.dims2()?;
        expect_width("convolve_silu", x, columns)?;
        if width == 0 || x.dim(0)? < width {
            bail!("convolve_silu: {width} taps do not fit {:?}", x.dims());
        }
        match self.isa {
            Some(isa) => cpu::rows::convolve_silu(isa, x, taps),
            None => reference::convolve_silu(x, taps),
        }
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

    /// Rotary positions for `x: [tokens, heads * head_dim]`.
    ///
    /// `cos` and `sin` are f32 `[tokens, n]`. Dimension `i < n` of a head turns with `i + n`, and
    /// dimensions from `2 n` on pass through. The caller's angles carry any scaling or M-RoPE.
    pub fn rope(&self, x: &Tensor, head_dim: usize, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let ((tokens, width), (angle_rows, pairs)) = (x.dims2()?, cos.dims2()?);
        if pairs == 0
            || 2 * pairs > head_dim
            || width % head_dim != 0
            || angle_rows != tokens
            || sin.dims() != cos.dims()
        {
            bail!(
                "rope: angles {:?} do not fit {:?} with heads of {head_dim}",
                cos.dims(),
                x.dims()
            );
        }
        match self.isa {
            Some(isa) => cpu::rows::rope(isa, x, head_dim, cos, sin),
            None => reference::rope(x, head_dim, cos, sin),
        }
    }
}

fn expect_width(operation: &str, x: &Tensor, width: usize) -> Result<()> {
    if width == 0 || x.dims2()?.1 != width {
        bail!("{operation}: expected rows of {width}, got {:?}", x.dims());
    }
    Ok(())
}

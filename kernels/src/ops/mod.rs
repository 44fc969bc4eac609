//! [`Kernels`]: each operation checks its shapes, and then calls one back end.

mod attention;
mod delta;
mod experts;
mod grid_bias;
mod heads;
mod linear;
mod patchify;
mod rows;
mod sampling;

use std::sync::Arc;

pub use attention::AttentionPlan;
use candle_core::{DType, Device, Error, Result, Tensor, bail};
pub use experts::Experts;
pub use linear::Linear;

use crate::cpu::{self, Isa};
use crate::gpu::{self, CudaGraph, Driver, Gpu};
use crate::types::Operation;

/// The operations, bound to a device and an implementation.
#[derive(Clone, Debug)]
pub struct Kernels {
    device: Device,
    /// With neither of these two, the reference operations run.
    isa: Option<Isa>,
    gpu: Option<Arc<Gpu>>,
    /// Operations whose GPU kernel has given way to the reference.
    replaced: Arc<[Operation]>,
}

impl Kernels {
    /// Plain candle operations.
    pub fn reference(device: Device) -> Self {
        Self {
            device,
            isa: None,
            gpu: None,
            replaced: Arc::default(),
        }
    }

    /// SIMD in the widest instruction set that this processor has.
    pub fn cpu() -> Self {
        Self {
            isa: Some(Isa::detect()),
            ..Self::reference(Device::Cpu)
        }
    }

    /// The CPU kernels in ordinary Rust at AVX-512's width, which any processor can run.
    pub fn portable() -> Self {
        Self {
            isa: Some(Isa::Portable),
            ..Self::reference(Device::Cpu)
        }
    }

    /// The CUDA kernels, run by `driver` on tensors that live on `device`.
    pub fn on_gpu(device: Device, driver: Box<dyn Driver>) -> Self {
        Self {
            gpu: Some(Arc::new(Gpu::new(device.clone(), driver))),
            ..Self::reference(device)
        }
    }

    /// The CUDA kernels in `ptx`, from [`gpu::cuda::compile`], on a device from [`gpu::cuda::open`].
    #[cfg(feature = "cuda")]
    pub fn cuda(device: &Device, ptx: &str) -> Result<Self> {
        let driver = gpu::cuda::Cuda::load(device, ptx)?;
        Ok(Self::on_gpu(device.clone(), Box::new(driver)))
    }

    /// With the reference in place of the GPU's kernels for `operations`.
    pub fn replacing(self, operations: &[Operation]) -> Self {
        Self {
            replaced: operations.into(),
            ..self
        }
    }

    pub fn replaced(&self) -> &[Operation] {
        &self.replaced
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn is_gpu(&self) -> bool {
        self.gpu.is_some() || !self.device.is_cpu()
    }

    /// The type of activations. CPUs multiply f32 faster than bf16.
    pub fn dtype(&self) -> DType {
        if self.is_gpu() {
            DType::BF16
        } else {
            DType::F32
        }
    }

    /// Whether quantised weights stay so in memory. The reference operations widen them as they load.
    pub fn keeps_quantized(&self) -> bool {
        let needed = [
            Operation::Linear,
            Operation::QuantizedLinear,
            Operation::Experts,
        ];
        self.isa.is_some() || needed.iter().all(|it| self.gpu_for(*it).is_some())
    }

    /// Gives the driver back what freed tensors held, which its pool otherwise keeps.
    pub fn trim_memory(&self) -> Result<()> {
        gpu::memory::trim(&self.device)
    }

    /// To be called once a model has loaded, so that unloading it frees all of its memory.
    pub fn finish_loading(&self) {
        cpu::memory::end_slab();
    }

    /// Whether [`Self::capture`] can be used: on a GPU, with none of its kernels replaced.
    pub fn can_capture(&self) -> bool {
        self.gpu.is_some() && self.replaced.is_empty()
    }

    /// Runs `work` and makes a graph of it. Only these kernels are captured, so it may use candle
    /// for views and for nothing else, and whatever varies between replays must be among `inputs`.
    pub fn capture<E: From<Error>>(
        &self,
        inputs: Vec<Tensor>,
        work: impl FnOnce() -> std::result::Result<Tensor, E>,
    ) -> std::result::Result<CudaGraph, E> {
        match self.gpu.as_ref().filter(|_| self.can_capture()) {
            Some(gpu) => gpu.capture(inputs, work),
            None => Err(Error::msg("only the GPU's own kernels can be captured").into()),
        }
    }

    fn gpu_for(&self, operation: Operation) -> Option<&Gpu> {
        self.gpu
            .as_deref()
            .filter(|_| !self.replaced.contains(&operation))
    }
}

fn expect_width(operation: &str, x: &Tensor, width: usize) -> Result<()> {
    if width == 0 || x.dims2()?.1 != width {
        bail!("{operation}: expected rows of {width}, got {:?}", x.dims());
    }
    Ok(())
}

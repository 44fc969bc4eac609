//! Launches the CUDA kernels in `cuda/`.
//!
//! Work reaches the device as plain [`Command`]s through a [`Driver`]. The same launches therefore
//! run on a GPU, under the tests' emulation, or again from a captured graph.
#![allow(unsafe_code)]

mod abi;
mod attention;
#[cfg(feature = "cuda")]
mod blas;
#[cfg(feature = "cuda")]
pub mod cuda;
mod delta;
mod gemm;
mod graph;
mod kernel;
pub(crate) mod memory;
mod operations;
#[cfg(feature = "cuda")]
mod pinned;
mod quantized;
mod source;

use std::fmt;

use abi::{Element, Ptr};
pub(crate) use attention::Tables;
use candle_core::{DType, Device, Result, Shape, Tensor, bail};
pub(crate) use delta::DeltaTables;
pub use gemm::{Epilogue, Gemm};
use graph::Capture;
pub use graph::CudaGraph;
use kernel::Rows;
pub use kernel::{Kernel, abi_assertions};
pub(crate) use operations::Map;
use parking_lot::Mutex;
pub(crate) use quantized::DeviceCodes;
pub use source::{SOURCES, source};

#[derive(Clone, Debug)]
pub enum Command {
    Kernel {
        kernel: Kernel,
        grid: [u32; 3],
        threads: u32,
        shared_bytes: u32,
    },
    Gemm(Gemm),
}

/// Runs commands in order with each other and with candle's own work on the device.
pub trait Driver: Send + Sync {
    /// The address of a tensor's first element.
    fn address(&self, tensor: &Tensor) -> Result<u64>;

    fn multiprocessors(&self) -> usize;

    /// # Safety
    /// The command's addresses must be of live tensors, of the shapes that it describes.
    unsafe fn run(&self, command: &Command) -> Result<()>;

    /// # Safety
    /// `address` must be of a live tensor with room for `bytes`, which nothing else is using.
    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Frees what uploads needed.
    fn finish_uploads(&self) {}

    /// Gives a function that runs all of `commands` in one launch.
    ///
    /// # Safety
    /// As for `run`, for as long as that function is called.
    unsafe fn capture(&self, commands: Vec<Command>) -> Result<Box<dyn Fn() -> Result<()>>>;
}

pub(crate) struct Gpu {
    device: Device,
    driver: Box<dyn Driver>,
    /// Present while a graph is being captured.
    capture: Mutex<Option<Capture>>,
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Gpu")
    }
}

impl Gpu {
    pub fn new(device: Device, driver: Box<dyn Driver>) -> Self {
        Self {
            device,
            driver,
            capture: Mutex::default(),
        }
    }

    pub fn output(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let shape = shape.into();
        if let Some(capture) = &mut *self.capture.lock() {
            capture.bytes += shape.elem_count() * dtype.size_in_bytes();
        }
        memory::allocating(&self.device, || {
            // SAFETY: each caller's kernel writes every element before anything reads one.
            unsafe { Tensor::empty(&shape, dtype, &self.device) }
        })
    }

    /// A tensor whose bytes are `parts`, one after another.
    pub fn upload(&self, parts: &[&[u8]], dtype: DType) -> Result<Tensor> {
        let bytes = parts.iter().map(|part| part.len()).sum::<usize>();
        let tensor = self.output(bytes.div_ceil(dtype.size_in_bytes()), dtype)?;
        let mut address = self.driver.address(&tensor)?;
        for part in parts {
            // SAFETY: the tensor is new, and as long as all the parts.
            unsafe { self.driver.upload(address, part) }?;
            address += part.len() as u64;
        }
        Ok(tensor)
    }

    pub fn finish_uploads(&self) {
        self.driver.finish_uploads();
    }

    fn call(&self) -> Call<'_> {
        Call {
            gpu: self,
            tensors: Vec::new(),
        }
    }
}

/// One command in the making. It keeps each tensor whose address it has given out.
struct Call<'a> {
    gpu: &'a Gpu,
    tensors: Vec<Tensor>,
}

impl Call<'_> {
    fn address(&mut self, tensor: &Tensor, dtype: DType) -> Result<u64> {
        if tensor.dtype() != dtype || !tensor.device().same_device(&self.gpu.device) {
            bail!(
                "a GPU kernel wants {dtype:?} on its own device, got {:?} on {:?}",
                tensor.dtype(),
                tensor.device()
            );
        }
        self.tensors.push(tensor.clone());
        self.gpu.driver.address(tensor)
    }

    /// A contiguous tensor, which must have the type of the field that takes it. `None` is null.
    fn ptr<'t, T: Element, const MUT: bool>(
        &mut self,
        tensor: impl Into<Option<&'t Tensor>>,
    ) -> Result<Ptr<T, MUT>> {
        match tensor.into() {
            None => Ok(Ptr::new(0)),
            Some(tensor) if tensor.is_contiguous() => self.address(tensor, T::DTYPE).map(Ptr::new),
            Some(_) => bail!("a GPU kernel needs a contiguous tensor"),
        }
    }

    /// A bf16 matrix whose rows are contiguous. `None` is null.
    fn rows<'t>(&mut self, matrix: impl Into<Option<&'t Tensor>>) -> Result<Rows> {
        let (address, stride) = match matrix.into() {
            Some(matrix) => (self.address(matrix, DType::BF16)?, row_stride(matrix)?),
            None => (0, 0),
        };
        Ok(Rows {
            data: Ptr::new(address),
            stride,
        })
    }

    /// Enough blocks of `threads` for `total` threads, which the kernels count in 32 bits.
    fn launch_over(self, kernel: Kernel, total: usize, threads: usize) -> Result<()> {
        if total >= 1 << 31 {
            bail!(
                "{}: {total} values are too many for one launch",
                kernel.name()
            );
        }
        self.launch(kernel, [total.div_ceil(threads), 1, 1], threads, 0)
    }

    fn launch(
        self,
        kernel: Kernel,
        grid: [usize; 3],
        threads: usize,
        shared_bytes: usize,
    ) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        self.submit(Command::Kernel {
            kernel,
            grid: grid.map(|blocks| blocks as u32),
            threads: threads as u32,
            shared_bytes: shared_bytes as u32,
        })
    }

    fn submit(self, command: Command) -> Result<()> {
        // SAFETY: the addresses are of `self.tensors`, whose shapes `Kernels` has checked. Device
        // memory is freed in stream order, so they outlive the work even if they are dropped next.
        unsafe { self.gpu.driver.run(&command) }?;
        if let Some(capture) = &mut *self.gpu.capture.lock() {
            capture.commands.push(command);
            capture.tensors.extend(self.tensors);
        }
        Ok(())
    }
}

fn row_stride(matrix: &Tensor) -> Result<usize> {
    match (matrix.dims(), matrix.stride()) {
        (&[1, columns], &[_, 1]) => Ok(columns),
        (&[_, columns], &[stride, step]) if step == 1 || columns == 1 => Ok(stride),
        _ => bail!(
            "a GPU kernel needs contiguous rows, got {:?}",
            matrix.layout()
        ),
    }
}

/// Whether each row of a bf16 matrix, or a vector, starts on 16 bytes. Allocations do.
fn is_aligned(tensor: &Tensor) -> bool {
    let stride = row_stride(tensor).unwrap_or(0);
    (tensor.layout().start_offset() | stride).is_multiple_of(8)
}

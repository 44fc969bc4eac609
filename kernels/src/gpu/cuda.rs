//! The driver for a real GPU: NVRTC, kernel launches, cuBLAS and graphs, through cudarc.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{DType, Device, Error, Result, Storage, Tensor, bail};
use cudarc::cublas::CudaBlas;
use cudarc::driver::{self, CudaContext, CudaFunction, CudaModule, CudaStream, DevicePtr, sys};
use cudarc::nvrtc::{CompileError, CompileOptions, Ptx, compile_ptx_with_opts};
use half::{bf16, f16};
use parking_lot::Mutex;

use super::blas::Blas;
use super::memory::allocating;
use super::pinned::Buffers;
use super::{Command, Driver};

/// The most that every Ampere or newer GPU allows a block.
const MAX_SHARED_BYTES: i32 = 99 << 10;

/// Compiles the kernels' source to PTX for Ampere, which the driver finishes for any newer GPU.
/// It needs no GPU.
pub fn compile(source: &str) -> Result<String> {
    let options = CompileOptions {
        arch: Some("compute_80"),
        options: vec!["--std=c++17".into()],
        ..CompileOptions::default()
    };
    match compile_ptx_with_opts(source, options) {
        Ok(ptx) => Ok(ptx.to_src()),
        Err(CompileError::CompileError { log, .. }) => {
            bail!("the CUDA kernels do not compile: {}", log.to_string_lossy())
        }
        Err(other) => Err(Error::wrap(other)),
    }
}

/// Why this build cannot run on a GPU that the driver lists, with the remedy.
pub fn too_old(ordinal: usize) -> Option<String> {
    let mut supported = 0;
    // SAFETY: the call writes one int, and needs no context.
    unsafe { sys::cuDriverGetVersion(&raw mut supported) }
        .result()
        .ok()?;
    let version = |number: i32| format!("{}.{}", number / 1000, number % 1000 / 10);
    let built = sys::CUDA_VERSION as i32;
    let capability = CudaContext::new(ordinal).and_then(|context| {
        let (major, minor) = context.compute_capability()?;
        Ok((context.name()?, major, minor))
    });
    // First, because no newer driver would help.
    if let Ok((name, major @ ..8, minor)) = capability {
        return Some(format!(
            "this GPU ({name}) is too old: its compute capability is {major}.{minor}, and BF16 needs 8.0 (Ampere, such as the RTX 30 series); choose another with --device cuda:N, or use --device cpu"
        ));
    }
    // The kernels are PTX, which a driver reads only up to its own version. It reports 0 if it is a stub.
    (1..built).contains(&supported).then(|| {
        format!(
            "the NVIDIA driver is too old: it supports CUDA {}, and this build needs {}; update the driver, or build vlrig with a toolkit that is no newer",
            version(supported),
            version(built)
        )
    })
}

/// Opens a GPU with one stream for all threads, so that a tensor is freed in order with the work
/// on it. A thread that drops one must have called [`bind_thread`].
pub fn open(ordinal: usize) -> Result<Device> {
    let device = Device::new_cuda_with_stream(ordinal)?;
    let cuda = device.as_cuda_device()?;
    let mut keep_all = u64::MAX;
    // SAFETY: events only order the use of memory across streams, and all work here runs on one.
    // The attribute takes a u64. Without it, the pool returns freed memory at every
    // synchronisation, and each step pays to map it again.
    unsafe {
        cuda.disable_event_tracking();
        let pool =
            driver::result::device::get_default_mem_pool(cuda.cuda_stream().context().cu_device());
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // A GPU without pools allocates directly, and has nothing to set.
        let _ = pool.and_then(|pool| {
            driver::result::mem_pool::set_attribute(pool, threshold, (&raw mut keep_all).cast())
        });
    }
    Ok(device)
}

/// Makes the device's context this thread's. cudarc does so before every call except a free.
pub fn bind_thread(device: &Device) -> Result<()> {
    let stream = device.as_cuda_device()?.cuda_stream();
    stream.context().bind_to_thread().map_err(Error::wrap)
}

pub(super) fn trim(device: &Device) -> Result<()> {
    let stream = device.as_cuda_device()?.cuda_stream();
    // A block counts as free only once the stream has passed its release.
    stream.synchronize().map_err(Error::wrap)?;
    // SAFETY: the pool is the device's own, and trimming leaves live allocations alone.
    unsafe {
        // A GPU without pools has nothing to trim.
        let _ = driver::result::device::get_default_mem_pool(stream.context().cu_device())
            .and_then(|pool| driver::result::mem_pool::trim_to(pool, 0));
    }
    Ok(())
}

struct Queue {
    stream: Arc<CudaStream>,
    blas: Arc<CudaBlas>,
}

pub(crate) struct Cuda {
    module: Arc<CudaModule>,
    functions: Mutex<HashMap<&'static str, CudaFunction>>,
    multiprocessors: usize,
    /// candle's own stream.
    running: Queue,
    /// Never runs anything. Apart, so that a tensor freed by another thread is not captured too.
    capturing: Queue,
    blas: Blas,
    /// Present while a model loads.
    pinned: Mutex<Option<Buffers>>,
}

impl Cuda {
    pub fn load(device: &Device, ptx: &str) -> Result<Self> {
        let cuda = device.as_cuda_device()?;
        let stream = cuda.cuda_stream();
        let context = stream.context();
        let capture_stream = context.new_stream().map_err(Error::wrap)?;
        let blas = allocating(device, || Blas::new(&stream))?;
        Ok(Self {
            module: context
                .load_module(Ptx::from_src(ptx))
                .map_err(Error::wrap)?,
            functions: Mutex::default(),
            pinned: Mutex::default(),
            multiprocessors: context
                .attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
                .map_err(Error::wrap)? as usize,
            capturing: Queue {
                blas: Arc::new(blas.capturing_handle(capture_stream.clone())?),
                stream: capture_stream,
            },
            running: Queue {
                blas: cuda.cublas_handle(),
                stream,
            },
            blas,
        })
    }

    fn function(&self, name: &'static str) -> Result<CudaFunction> {
        let mut functions = self.functions.lock();
        if !functions.contains_key(name) {
            let function = self.module.load_function(name).map_err(Error::wrap)?;
            let shared = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            function
                .set_attribute(shared, MAX_SHARED_BYTES)
                .map_err(Error::wrap)?;
            functions.insert(name, function);
        }
        Ok(functions[name].clone())
    }

    /// # Safety
    /// As for [`Driver::run`].
    unsafe fn enqueue(&self, queue: &Queue, command: &Command) -> Result<()> {
        queue
            .stream
            .context()
            .bind_to_thread()
            .map_err(Error::wrap)?;
        match *command {
            Command::Kernel {
                ref kernel,
                grid,
                threads,
                shared_bytes,
            } => {
                let function = self.function(kernel.name())?;
                // SAFETY: the module compiled only because the kernel's one parameter has the layout of
                // this struct. The driver copies it, and the caller vouches for the addresses in it.
                let enqueued = unsafe {
                    driver::result::launch_kernel(
                        function.cu_function(),
                        grid.into(),
                        (threads, 1, 1),
                        shared_bytes,
                        queue.stream.cu_stream(),
                        &mut [kernel.args().cast_mut()],
                    )
                };
                enqueued.map_err(Error::wrap)
            }
            // SAFETY: passed on from the caller.
            Command::Gemm(ref gemm) => unsafe {
                self.blas.enqueue(&queue.blas, &queue.stream, gemm)
            },
        }
    }
}

impl Driver for Cuda {
    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let ((storage, layout), stream) = (tensor.storage_and_layout(), &self.running.stream);
        let Storage::Cuda(storage) = &*storage else {
            bail!("a GPU kernel was given a tensor on the host")
        };
        let start = match tensor.dtype() {
            DType::BF16 => storage.as_cuda_slice::<bf16>()?.device_ptr(stream).0,
            DType::F16 => storage.as_cuda_slice::<f16>()?.device_ptr(stream).0,
            DType::F32 => storage.as_cuda_slice::<f32>()?.device_ptr(stream).0,
            DType::U32 => storage.as_cuda_slice::<u32>()?.device_ptr(stream).0,
            _ => storage.as_cuda_slice::<u8>()?.device_ptr(stream).0,
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    fn multiprocessors(&self) -> usize {
        self.multiprocessors
    }

    unsafe fn run(&self, command: &Command) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.enqueue(&self.running, command) }
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (stream, mut pinned) = (&self.running.stream, self.pinned.lock());
        let buffers = pinned.get_or_insert_with(|| Buffers::new(stream));
        // SAFETY: passed on from the caller.
        unsafe { buffers.upload(stream, address, bytes) }.map_err(Error::wrap)
    }

    fn finish_uploads(&self) {
        self.pinned.lock().take();
    }

    unsafe fn capture(&self, commands: Vec<Command>) -> Result<Box<dyn Fn() -> Result<()>>> {
        let stream = &self.capturing.stream;
        // Relaxed, because cuBLAS may set itself up on its first call.
        stream
            .begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)
            .map_err(Error::wrap)?;
        // SAFETY: passed on from the caller.
        let enqueued = commands
            .iter()
            .try_for_each(|command| unsafe { self.enqueue(&self.capturing, command) });
        // Ended even after a failure, or the stream would stay in capture.
        let graph = stream.end_capture(
            sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
        );
        enqueued?;
        let Some(graph) = graph.map_err(Error::wrap)? else {
            bail!("the capture gave no graph")
        };
        let running = self.running.stream.clone();
        Ok(Box::new(move || {
            // SAFETY: the graph lives in this closure, and the caller keeps its tensors alive.
            unsafe { driver::result::graph::launch(graph.cu_graph_exec(), running.cu_stream()) }
                .map_err(Error::wrap)
        }))
    }
}

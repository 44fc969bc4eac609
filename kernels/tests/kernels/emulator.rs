//! A driver that runs the CUDA sources on the CPU, compiled by the C++ compiler over `emulator.h`.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command as Process;
use std::sync::{Arc, LazyLock};
use std::{fs, slice};

use candle_core::{CpuStorage, Device, Result, Storage, Tensor};
use half::bf16;
use libloading::Library;
use vlrig_kernels::gpu::{Command, Driver, Gemm, SOURCES, abi_assertions};
use vlrig_kernels::{Activation, Kernels};

/// What NVRTC is given, with the emulation in place of the device.
pub fn emulated_source() -> String {
    let files = SOURCES.map(|(name, text)| match name {
        "device.cuh" => include_str!("emulator.h"),
        _ => text,
    });
    files.concat() + &abi_assertions()
}

/// The path of a shared library made from `source`, or the compiler's errors.
pub fn compile(source: &str) -> std::result::Result<PathBuf, String> {
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    let library =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("emulated-{:x}.so", hasher.finish()));
    if !library.exists() {
        let (input, built) = (
            library.with_extension("cpp"),
            library.with_extension(std::process::id().to_string()),
        );
        fs::write(&input, source).unwrap();
        let flags = "-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -fcf-protection=none -Wall -Werror -Wno-unknown-pragmas -o";
        let output = Process::new("g++")
            .args(flags.split(' '))
            .arg(&built)
            .arg(&input)
            .output()
            .unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        fs::rename(built, &library).unwrap();
    }
    Ok(library)
}

static KERNELS: LazyLock<Library> = LazyLock::new(|| {
    let library = compile(&emulated_source()).unwrap_or_else(|errors| panic!("{errors}"));
    // SAFETY: it was just built from our own sources, and has no initialisers of note.
    unsafe { Library::new(library) }.unwrap()
});

/// Sees each command, with whether a graph is running it, and may alter it.
pub type Tap = Arc<dyn Fn(&mut Command, bool) + Send + Sync>;

/// Asked before each command whether it fails for want of memory.
type Shortage = Box<dyn Fn() -> bool + Send + Sync>;

struct Emulator(Tap, Shortage);

pub fn emulated(tap: impl Fn(&mut Command, bool) + Send + Sync + 'static) -> Kernels {
    short_of_memory(tap, || false)
}

pub fn short_of_memory(
    tap: impl Fn(&mut Command, bool) + Send + Sync + 'static,
    fails: impl Fn() -> bool + Send + Sync + 'static,
) -> Kernels {
    Kernels::on_gpu(
        Device::Cpu,
        Box::new(Emulator(Arc::new(tap), Box::new(fails))),
    )
}

/// # Safety
/// As for `Driver::run`.
unsafe fn run(tap: &Tap, mut command: Command, in_graph: bool) {
    tap(&mut command, in_graph);
    match command {
        Command::Kernel {
            kernel,
            grid,
            threads,
            shared_bytes,
        } => {
            // SAFETY: this is the signature that `KERNEL` gives, and the caller vouches for the rest.
            unsafe {
                let entry = KERNELS
                    .get::<unsafe extern "C" fn(*const c_void, *const u32, u32, u32)>(
                        kernel.name().as_bytes(),
                    )
                    .unwrap();
                entry(kernel.args(), grid.as_ptr(), threads, shared_bytes);
            }
        }
        // SAFETY: passed on from the caller.
        Command::Gemm(gemm) => unsafe { multiply(gemm) },
    }
}

/// # Safety
/// As for `Driver::run`.
unsafe fn multiply(gemm: Gemm) {
    // SAFETY: the caller vouches for the addresses and shapes.
    let read = |address: u64, at: usize, len| unsafe {
        slice::from_raw_parts((address as *const bf16).add(at), len)
    };
    for (row, column) in (0..gemm.rows).flat_map(|row| (0..gemm.outputs).map(move |it| (row, it))) {
        let x = read(gemm.x, row * gemm.x_stride, gemm.inputs);
        let weights = read(gemm.weight, column * gemm.inputs, gemm.inputs);
        let mut sum: f32 = x
            .iter()
            .zip(weights)
            .map(|(a, b)| a.to_f32() * b.to_f32())
            .sum();
        if let Some(epilogue) = gemm.epilogue {
            let place = row * epilogue.residual_stride + column;
            for (address, at) in [(epilogue.bias, column), (epilogue.residual, place)] {
                sum += if address == 0 {
                    0.0
                } else {
                    read(address, at, 1)[0].to_f32()
                };
            }
            sum = match epilogue.activation {
                None => sum,
                Some(Activation::Relu) => sum.max(0.0),
                Some(_) => {
                    0.5 * sum * (1.0 + (0.797_884_6 * (sum + 0.044_715 * sum.powi(3))).tanh())
                }
            };
        }
        // SAFETY: as above.
        unsafe {
            *(gemm.out as *mut bf16).add(row * gemm.out_stride + column) = bf16::from_f32(sum)
        };
    }
}

impl Driver for Emulator {
    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let start = match &*storage {
            Storage::Cpu(CpuStorage::BF16(values)) => values.as_ptr() as u64,
            Storage::Cpu(CpuStorage::F16(values)) => values.as_ptr() as u64,
            Storage::Cpu(CpuStorage::F32(values)) => values.as_ptr() as u64,
            Storage::Cpu(CpuStorage::U32(values)) => values.as_ptr() as u64,
            Storage::Cpu(CpuStorage::U8(values)) => values.as_ptr() as u64,
            _ => unreachable!("no kernel takes {:?}", tensor.dtype()),
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    /// Few, so that the check's large batches are not split and its small ones are.
    fn multiprocessors(&self) -> usize {
        4
    }

    unsafe fn run(&self, command: &Command) -> Result<()> {
        if self.1() {
            candle_core::bail!("DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")");
        }
        // SAFETY: passed on from the caller.
        unsafe { run(&self.0, command.clone(), false) };
        Ok(())
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the address.
        unsafe { slice::from_raw_parts_mut(address as *mut u8, bytes.len()) }
            .copy_from_slice(bytes);
        Ok(())
    }

    unsafe fn capture(&self, commands: Vec<Command>) -> Result<Box<dyn Fn() -> Result<()>>> {
        let tap = self.0.clone();
        Ok(Box::new(move || {
            // SAFETY: passed on from the caller.
            commands
                .iter()
                .for_each(|command| unsafe { run(&tap, command.clone(), true) });
            Ok(())
        }))
    }
}

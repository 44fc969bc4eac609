//! An NVIDIA GPU, and the kernels that are compiled and checked for it.

use candle_core::Device;
use cudarc::driver::DriverError;
use vlrig_kernels::check::faulty_operations;
use vlrig_kernels::gpu::{cuda, source};
use vlrig_kernels::{Kernels, is_out_of_memory};

use super::DeviceInfo;
use crate::cache::{CacheKind, DiskCache};
use crate::engine::{DeviceChoice, Settings};
use crate::types::{Digest, Error, Event, Result, Unit, first_line};

fn failure(device: DeviceChoice, error: &candle_core::Error, remedy: &str) -> Error {
    let cause = first_line(error);
    let remedy = if is_out_of_memory(error) {
        "the GPU's memory is full; stop other programs that use it"
    } else if cause.contains("UNSUPPORTED_PTX_VERSION") {
        "the NVIDIA driver is too old for the CUDA libraries on this machine; update the driver"
    } else {
        remedy
    };
    Error::Device(format!("--device {device}: {cause}; {remedy}"))
}

pub fn open(ordinal: usize) -> Result<Device> {
    let choice = DeviceChoice::Cuda(ordinal);
    if let Some(reason) = cuda::too_old(ordinal) {
        return Err(Error::Device(format!("--device {choice}: {reason}")));
    }
    let remedy = "check that nvidia-smi lists this GPU, or use --device cpu";
    cuda::open(ordinal).map_err(|error| failure(choice, &error, remedy))
}

pub fn info(device: &Device) -> Result<DeviceInfo> {
    let stream = device.as_cuda_device()?.cuda_stream();
    let read = || -> Result<_, DriverError> {
        let (free, total) = stream.context().mem_get_info()?;
        Ok(DeviceInfo {
            name: stream.context().name()?,
            total_bytes: total as u64,
            free_bytes: free as u64,
            is_gpu: true,
            widens: false,
        })
    };
    read().map_err(|error| {
        Error::Device(format!(
            "cannot read the GPU's memory: {error}; check nvidia-smi"
        ))
    })
}

/// To be called on the engine's thread.
pub fn kernels(device: Device, settings: &Settings, cache: &DiskCache) -> Result<Kernels> {
    // The threads that sample in parallel drop tensors too.
    let bound = rayon::broadcast(|_| cuda::bind_thread(&device));
    bound.into_iter().collect::<candle_core::Result<()>>()?;
    if settings.protocol.reference_kernels {
        return Ok(Kernels::reference(device));
    }
    let unusable = |error: candle_core::Error| {
        let remedy =
            "set reference_kernels = true in the config file to run without vlrig's own kernels";
        failure(settings.device, &error, remedy)
    };
    let source = source().map_err(unusable)?;
    // Compiling and checking take seconds, so both are kept for each source, GPU and driver.
    let driver = std::fs::read("/proc/driver/nvidia/version").unwrap_or_default();
    let key = Digest::of(&source)
        .and(info(&device)?.name)
        .and(driver)
        .and(env!("CARGO_PKG_VERSION"));
    let known = cache
        .get_bytes(CacheKind::Kernels, key)
        .and_then(|ptx| String::from_utf8(ptx).ok());
    if let Some(ptx) = known {
        return Kernels::cuda(&device, &ptx).map_err(unusable);
    }

    let report = |done| {
        (settings.observer)(Event::Progress {
            task: "Compiling and checking the CUDA kernels, which can take a minute",
            done,
            total: 3,
            unit: Unit::Stages,
        });
    };
    report(0);
    let ptx = cuda::compile(&source).map_err(unusable)?;
    report(1);
    let kernels = Kernels::cuda(&device, &ptx).map_err(unusable)?;
    report(2);
    let faulty = faulty_operations(&kernels).map_err(unusable)?;
    // A wrong kernel leaves the device usable. One that crashed does not, and shows here.
    device.synchronize().map_err(unusable)?;
    report(3);
    // Only a clean result is kept, in case the fault was a passing one.
    if faulty.is_empty() {
        cache.put_bytes(CacheKind::Kernels, key, ptx.as_bytes());
    }
    Ok(kernels.replacing(&faulty))
}

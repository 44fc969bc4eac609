//! Opens the device, and on a GPU compiles and checks the kernels before their first use.

use candle_core::Device;
use vlrig_kernels::Kernels;

use super::{DeviceChoice, Settings};
use crate::cache::DiskCache;
use crate::{Event, Result};

pub fn open(settings: &Settings, cache: &DiskCache) -> Result<Kernels> {
    let kernels = match (&settings.kernels, settings.device) {
        (Some(kernels), _) => kernels.clone(),
        (None, DeviceChoice::Cpu) if settings.reference_kernels => Kernels::reference(Device::Cpu),
        (None, DeviceChoice::Cpu) => Kernels::cpu(),
        (None, DeviceChoice::Cuda(ordinal)) => open_gpu(ordinal, settings, cache)?,
    };
    for operation in kernels.replaced() {
        (settings.observer)(Event::Warning(&format!(
            "THE CUDA KERNEL FOR {operation} DISAGREES WITH ITS REFERENCE on this GPU, so slower candle operations run in its place; please report this with the output of `vlrig doctor`"
        )));
    }
    Ok(kernels)
}

#[cfg(not(feature = "cuda"))]
fn open_gpu(_: usize, settings: &Settings, _: &DiskCache) -> Result<Kernels> {
    Err(crate::Error::Device(format!(
        "--device {}: this build has no CUDA support; build with `make cuda`, or use --device cpu",
        settings.device
    )))
}

#[cfg(feature = "cuda")]
fn open_gpu(ordinal: usize, settings: &Settings, cache: &DiskCache) -> Result<Kernels> {
    use vlrig_kernels::check::faulty_operations;
    use vlrig_kernels::gpu::{cuda, source};

    use crate::cache::Kind;
    use crate::error::first_line;
    use crate::{Digest, Error};

    let failure = |remedy: &'static str| {
        move |error: candle_core::Error| {
            Error::Device(format!(
                "--device {}: {}; {remedy}",
                settings.device,
                first_line(&error)
            ))
        }
    };
    let device = cuda::open(ordinal).map_err(failure(
        "check that nvidia-smi lists this GPU, or use --device cpu",
    ))?;
    if settings.reference_kernels {
        return Ok(Kernels::reference(device));
    }
    let unusable = failure(
        "set reference_kernels = true in the config file to run without vlrig's own kernels",
    );
    let source = source().map_err(unusable)?;
    // Compiling and checking take seconds, so both are kept for each source, GPU and driver.
    let driver = std::fs::read("/proc/driver/nvidia/version").unwrap_or_default();
    let key = Digest::of(&source)
        .and(super::DeviceInfo::read(&device)?.name)
        .and(driver)
        .and(env!("CARGO_PKG_VERSION"));
    let known = cache
        .get(Kind::Kernels, key)
        .and_then(|ptx| String::from_utf8(ptx).ok());
    if let Some(ptx) = known {
        return cuda::kernels(&device, &ptx).map_err(unusable);
    }
    let ptx = cuda::compile(&source).map_err(unusable)?;
    let kernels = cuda::kernels(&device, &ptx).map_err(unusable)?;
    let faulty = faulty_operations(&kernels)?;
    // A wrong kernel leaves the device usable. One that crashed does not, and shows here.
    device.synchronize().map_err(unusable)?;
    // Only a clean result is kept, in case the fault was a passing one such as full memory.
    if faulty.is_empty() {
        cache.put(Kind::Kernels, key, ptx.as_bytes());
    }
    Ok(kernels.replacing(&faulty))
}

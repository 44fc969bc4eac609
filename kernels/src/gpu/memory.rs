//! What the owner of a device's memory needs from its allocator.

use candle_core::{Device, Error, Result};

/// Whether the same work could succeed once memory has been freed.
pub fn is_out_of_memory(error: &Error) -> bool {
    // candle boxes the errors of the driver and of cuBLAS, so only their names are left.
    let text = error.to_string();
    ["CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED"]
        .iter()
        .any(|name| text.contains(name))
}

#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
pub(crate) fn trim(device: &Device) -> Result<()> {
    #[cfg(feature = "cuda")]
    if device.is_cuda() {
        return super::cuda::trim(device);
    }
    Ok(())
}

/// Tries once more after trimming the pool, whose free blocks may each be too small.
pub fn allocating<T>(device: &Device, allocate: impl Fn() -> Result<T>) -> Result<T> {
    match allocate() {
        Err(error) if is_out_of_memory(&error) => trim(device).and_then(|()| allocate()),
        result => result,
    }
}

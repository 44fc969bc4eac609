//! The text that NVRTC compiles.

use std::path::PathBuf;
use std::{env, fs};

use candle_core::{Error, Result};

use super::kernel::abi_assertions;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../cuda/", $name)))),*] };
}

/// In the order in which they are compiled, as one unit.
pub const SOURCES: [(&str, &str); 11] = sources!(
    "device.cuh",
    "common.cuh",
    "tiles.cuh",
    "rows.cu",
    "quantized.cu",
    "experts.cu",
    "heads.cu",
    "attention.cu",
    "delta.cu",
    "pixels.cu",
    "sampling.cu"
);

/// The kernels' source. The variable `VLRIG_KERNEL_SOURCES` names a folder to read it from, so
/// that a kernel can be changed on a machine that has no Rust.
pub fn source() -> Result<String> {
    let folder = env::var_os("VLRIG_KERNEL_SOURCES").map(PathBuf::from);
    let part = |(name, embedded): (&str, &str)| {
        let read = |path: PathBuf| {
            fs::read_to_string(&path).map_err(|error| {
                Error::msg(format!(
                    "{}: {error}; check VLRIG_KERNEL_SOURCES",
                    path.display()
                ))
            })
        };
        let text = folder
            .as_ref()
            .map_or(Ok(embedded.into()), |folder| read(folder.join(name)))?;
        Ok(format!("#line 1 \"{name}\"\n{text}\n"))
    };
    let files: Result<String> = SOURCES.into_iter().map(part).collect();
    Ok(files? + &abi_assertions())
}

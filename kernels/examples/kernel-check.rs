//! `kernel-check cpu|cuda`: one line for each operation, with its error against the reference.
//! `kernel-check ptx` prints the CUDA kernels as NVRTC compiles them, which needs no GPU.

use std::process::ExitCode;

use candle_core::Result;
use vlrig_kernels::Kernels;
use vlrig_kernels::check::compare_with_reference;
#[cfg(feature = "cuda")]
use vlrig_kernels::gpu::{cuda, source};

fn main() -> Result<ExitCode> {
    let kernels = match std::env::args().nth(1).as_deref() {
        Some("cpu") => Kernels::cpu(),
        #[cfg(feature = "cuda")]
        Some("cuda") => Kernels::cuda(&cuda::open(0)?, &cuda::compile(&source()?)?)?,
        #[cfg(feature = "cuda")]
        Some("ptx") => {
            println!("{}", cuda::compile(&source()?)?);
            return Ok(ExitCode::SUCCESS);
        }
        _ => candle_core::bail!("usage: kernel-check cpu, or in a CUDA build cuda or ptx"),
    };
    let comparisons = compare_with_reference(&kernels)?;
    for row in &comparisons {
        let verdict = if row.passed() { "ok" } else { "FAIL" };
        println!(
            "{}\t{verdict}\terror {:.1e} of {:.0e} allowed",
            row.operation, row.error, row.tolerance
        );
    }
    Ok(if comparisons.iter().all(|row| row.passed()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

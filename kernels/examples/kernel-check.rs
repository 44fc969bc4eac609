//! `kernel-check cpu|cuda`: one line for each operation, with its error against the reference.

use std::process::ExitCode;

use candle_core::{Device, Result};
use vlrig_kernels::Kernels;
use vlrig_kernels::check::compare_with_reference;

fn main() -> Result<ExitCode> {
    let device = match std::env::args().nth(1).as_deref() {
        Some("cpu") => Device::Cpu,
        Some("cuda") => Device::new_cuda(0)?,
        _ => candle_core::bail!("usage: kernel-check cpu|cuda"),
    };
    let comparisons = compare_with_reference(&Kernels::new(device))?;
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

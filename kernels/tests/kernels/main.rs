//! The fused kernels against the reference: SIMD directly, and CUDA under emulation.

mod cpu;
mod cuda;
mod emulator;
mod quantized;

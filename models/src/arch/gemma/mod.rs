//! Gemma 3 and Gemma 4, which share the outline of their decoder and little of their vision.

mod gemma3;
mod gemma4;
mod text;
mod tower;

use candle_core::{DType, Tensor};
pub use gemma3::{open as open_gemma3, profile as profile_gemma3};
pub use gemma4::{open as open_gemma4, profile as profile_gemma4};

use crate::types::Result;

/// The f32 mean of each `kernel × kernel` block of patches that lie row by row, `columns` to a row.
fn average_pool(x: &Tensor, columns: usize, kernel: usize) -> Result<Tensor> {
    let (x, hidden_size) = (x.to_dtype(DType::F32)?, x.dim(1)?);
    let blocks = x
        .reshape(((), kernel, columns / kernel, kernel, hidden_size))?
        .transpose(1, 2)?;
    Ok(blocks
        .reshape(((), kernel * kernel, hidden_size))?
        .mean(1)?)
}

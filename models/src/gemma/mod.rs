//! Gemma 3 and Gemma 4, which share the outline of their decoder and little of their vision.

mod gemma3;
mod gemma4;
mod text;
mod tower;

use candle_core::{DType, Tensor};
pub use gemma3::open as open_gemma3;
pub use gemma4::open as open_gemma4;

use crate::Result;
use crate::patches::Size;

/// The f32 mean of each `kernel × kernel` block of a grid of patches, row by row.
fn average_pool(x: &Tensor, (columns, rows): Size, kernel: usize) -> Result<Tensor> {
    let (x, tokens) = (
        x.to_dtype(DType::F32)?,
        (columns / kernel) * (rows / kernel),
    );
    let blocks = x
        .reshape((rows / kernel, kernel, columns / kernel, kernel, ()))?
        .transpose(1, 2)?
        .reshape((tokens, kernel * kernel, ()))?;
    Ok(blocks.mean(1)?)
}

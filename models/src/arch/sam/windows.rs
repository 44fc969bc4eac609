//! Which patches each of the tower's layers attends to.
//!
//! Tokens lie window by window through the whole tower. Windows at the right and bottom run past
//! the grid, and transformers pads them with tokens. Here that padding exists only as keys, so no
//! projection and no query is spent on it.

use candle_core::Tensor;
use vlrig_kernels::{AttentionPlan, Heads, Kernels, Places, Sequence};

use crate::nn::layers::ZERO_ROW;
use crate::nn::windows::{Cell, WindowOrder};
use crate::types::Result;

/// Attention within squares of one size. A global layer's one square is the whole grid.
pub struct Windows {
    pub plan: AttentionPlan,
    /// The token in each cell of each window, row by row.
    pub cells: Tensor,
    /// Each token's row and column within its window.
    pub rows: Places,
    pub columns: Places,
}

impl Windows {
    pub fn new(
        kernels: &Kernels,
        heads: Heads,
        order: &WindowOrder,
        window: usize,
    ) -> Result<Self> {
        let (cells, area) = (order.tokens_in(window), window * window);
        let sequences = cells.chunks(area).enumerate().map(|(index, cells)| {
            let queries = cells.iter().filter(|&&token| token != ZERO_ROW).count();
            Sequence::full(queries, index * area..(index + 1) * area)
        });
        let within = |&(column, row): &Cell| ((column % window) as u32, (row % window) as u32);
        let (columns, rows) = order.cells.iter().map(within).unzip();
        Ok(Self {
            plan: kernels.plan_attention(heads, sequences.collect())?,
            cells: Tensor::new(cells, kernels.device())?,
            rows: kernels.places(rows, window)?,
            columns: kernels.places(columns, window)?,
        })
    }
}

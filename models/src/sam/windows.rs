//! Which patches each of the tower's layers attends to.
//!
//! Tokens lie window by window through the whole tower. Windows at the right and bottom run past
//! the grid, and transformers pads them with tokens. Here that padding exists only as keys, so no
//! projection and no query is spent on it.

use std::collections::BTreeMap;

use candle_core::Tensor;
use vlrig_kernels::{AttentionPlan, Heads, Kernels, Places, Sequence};

use crate::Result;

/// `index_select` gives a row of zeros for this index.
const PADDING: u32 = u32::MAX;

/// The (column, row) of every cell of the windows that cover a grid, padding included.
fn cells(side: usize, window: usize) -> impl Iterator<Item = (usize, usize)> {
    let padded = side.next_multiple_of(window);
    vlrig_kernels::block_order((padded, padded), window)
}

/// The (column, row) of each token.
pub fn token_order(side: usize, window: usize) -> Vec<(usize, usize)> {
    let inside = |&(column, row): &(usize, usize)| column < side && row < side;
    cells(side, window).filter(inside).collect()
}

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
        order: &[(usize, usize)],
        window: usize,
    ) -> Result<Self> {
        let tokens: BTreeMap<_, _> = order.iter().copied().zip(0..).collect();
        let token_in = |cell| tokens.get(&cell).copied().unwrap_or(PADDING);
        let cells = Vec::from_iter(cells(order.len().isqrt(), window).map(token_in));
        let area = window * window;
        let sequences = cells.chunks(area).enumerate().map(|(index, cells)| {
            let queries = cells.iter().filter(|&&token| token != PADDING).count();
            Sequence::full(queries, index * area..(index + 1) * area)
        });
        let within =
            |&(column, row): &(usize, usize)| ((column % window) as u32, (row % window) as u32);
        let (columns, rows) = order.iter().map(within).unzip();
        Ok(Self {
            plan: kernels.plan_attention(heads, sequences.collect())?,
            cells: Tensor::new(cells, kernels.device())?,
            rows: kernels.places(rows, window)?,
            columns: kernels.places(columns, window)?,
        })
    }
}

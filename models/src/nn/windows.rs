//! A square grid of patches whose tokens lie window by window, so that a window is a run of rows.

use candle_core::{Device, Tensor};
use vlrig_kernels::block_order;

use crate::nn::layers::ZERO_ROW;
use crate::types::Result;

/// A column and a row.
pub type Cell = (usize, usize);

/// The cells of the windows that cover a grid, one window after another. Windows at the right and
/// the bottom may run past the grid.
pub fn covering(side: usize, window: usize) -> impl Iterator<Item = Cell> {
    let covered = side.next_multiple_of(window);
    block_order((covered, covered), window)
}

pub struct WindowOrder {
    pub side: usize,
    /// Each token's.
    pub cells: Vec<Cell>,
}

impl WindowOrder {
    pub fn new(side: usize, window: usize) -> Self {
        let inside = |&(column, row): &Cell| column < side && row < side;
        Self {
            side,
            cells: covering(side, window).filter(inside).collect(),
        }
    }

    /// The token in each of the cells [`covering`] the grid, or [`ZERO_ROW`] past its edge. One
    /// window as large as the grid gives the tokens row by row.
    pub fn tokens_in(&self, window: usize) -> Vec<u32> {
        let covered = self.side.next_multiple_of(window);
        let mut tokens = vec![ZERO_ROW; covered * covered];
        for (token, (column, row)) in (0..).zip(&self.cells) {
            tokens[row * covered + column] = token;
        }
        let token = |(column, row)| tokens[row * covered + column];
        covering(self.side, window).map(token).collect()
    }

    /// Each token's row in a table of `side * side`, laid over the grid like tiles.
    pub fn rows_in_table(&self, side: usize, device: &Device) -> Result<Tensor> {
        let index = |(column, row): &Cell| (row % side * side + column % side) as u32;
        Ok(Tensor::from_iter(self.cells.iter().map(index), device)?)
    }
}

//! The shapes, masks and paged KV layout of a batch for attention.

use std::ops::Range;

use candle_core::Tensor;

/// How the columns of queries, keys and values divide into heads.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub query: usize,
    /// Each serves `query / key_value` consecutive query heads.
    pub key_value: usize,
    pub dim: usize,
    /// Multiplies scores before the softmax.
    pub scale: f32,
}

/// One sequence of a batch. Its queries follow those of the sequence before it.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// The runs of key and value rows that hold the sequence, in order.
    pub key_rows: Vec<Range<usize>>,
    /// For each query, the key positions that it sees. One range a query expresses causal,
    /// sliding-window and blockwise bidirectional masks alike.
    pub visible: Vec<Range<usize>>,
}

impl Sequence {
    /// `queries` queries that each see all of `key_rows`.
    pub fn full(queries: usize, key_rows: Range<usize>) -> Self {
        Self {
            visible: vec![0..key_rows.len(); queries],
            key_rows: vec![key_rows],
        }
    }

    pub(crate) fn key_count(&self) -> usize {
        self.key_rows.iter().map(Range::len).sum()
    }

    /// The parts of the runs that hold `positions`, as (first position, rows).
    pub(crate) fn runs(&self, positions: Range<usize>) -> Vec<(usize, Range<usize>)> {
        let mut run_start = 0;
        let clipped = self.key_rows.iter().filter_map(|rows| {
            let start = run_start;
            run_start += rows.len();
            let (first, end) = (positions.start.max(start), positions.end.min(run_start));
            (first < end).then(|| (first, rows.start + first - start..rows.start + end - start))
        });
        clipped.collect()
    }
}

/// The positions that at least one of the queries sees, gaps included.
pub(crate) fn seen_by_any(visible: &[Range<usize>]) -> Range<usize> {
    let start = visible.iter().map(|range| range.start).min();
    start.unwrap_or(0)..visible.iter().map(|range| range.end).max().unwrap_or(0)
}

/// Added to the scaled scores. The keys of every sequence fill the grid, row by row.
#[derive(Clone, Copy)]
pub struct GridBias<'a> {
    /// `[queries, heads.query * grid rows]`, in the type of activations.
    pub rows: &'a Tensor,
    /// `[queries, heads.query * grid columns]`.
    pub columns: &'a Tensor,
}

impl GridBias<'_> {
    /// The grid's rows and columns.
    pub(crate) fn grid(&self, heads: Heads) -> (usize, usize) {
        let side = |terms: &Tensor| terms.dims()[1] / heads.query;
        (side(self.rows), side(self.columns))
    }
}

/// Where each query lies along one axis of a grid.
pub struct Places {
    pub(crate) side: usize,
    pub(crate) values: Vec<u32>,
    pub(crate) table: Tensor,
}

/// The steps for each head, in order.
pub struct HeadSteps<'a> {
    pub dim: usize,
    /// Weights of RMS norms.
    pub q_norm: Option<&'a Tensor>,
    pub k_norm: Option<&'a Tensor>,
    /// An RMS norm without a weight.
    pub value_norm: bool,
    pub eps: f32,
    /// f32 `[tokens, n]`. Dimension `i < n` of a query or key turns with `i + n`, and dimensions
    /// from `2 n` on pass through. The angles carry any scaling or M-RoPE.
    pub cos: &'a Tensor,
    pub sin: &'a Tensor,
}

/// Tokens' keys and values, and the pool's rows that they go to.
pub struct NewKv<'a> {
    pub k: &'a Tensor,
    pub v: &'a Tensor,
    pub keys: &'a Tensor,
    pub values: &'a Tensor,
    pub slots: &'a Slots,
}

/// The slot mapping: the KV pool's row for each token of a step.
pub struct Slots {
    pub(crate) runs: Vec<Range<usize>>,
    pub(crate) table: Option<Tensor>,
}

impl Slots {
    /// What a GPU reads, and so an input of a CUDA graph.
    pub fn table(&self) -> Option<&Tensor> {
        self.table.as_ref()
    }
}

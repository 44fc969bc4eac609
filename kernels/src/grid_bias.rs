//! A bias on attention to keys that form a grid: one term for a key's row and one for its column.
//!
//! The sum is formed inside attention. Written out for SAM's 4,096 tokens it would take 800 MB a
//! layer.

use candle_core::{Result, Tensor, bail};

use crate::{Heads, Kernels, Sequence, cpu, reference};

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

    pub(crate) fn expect_to_fit(
        &self,
        heads: Heads,
        queries: usize,
        sequences: &[Sequence],
    ) -> Result<()> {
        let shapes = [self.rows.dims2()?, self.columns.dims2()?];
        let (rows, columns) = self.grid(heads);
        if shapes != [rows, columns].map(|side| (queries, heads.query * side))
            || sequences
                .iter()
                .any(|sequence| sequence.key_count() != rows * columns)
        {
            bail!(
                "attention: a bias of {shapes:?} does not fit {queries} queries of {} heads and their keys",
                heads.query
            );
        }
        Ok(())
    }
}

/// Where each query lies along one axis of a grid.
pub struct Places {
    pub(crate) side: usize,
    pub(crate) values: Vec<u32>,
    pub(crate) table: Tensor,
}

impl Kernels {
    pub fn places(&self, values: Vec<u32>, side: usize) -> Result<Places> {
        if values.iter().any(|&place| place as usize >= side) {
            bail!("places: one lies outside a side of {side}");
        }
        Ok(Places {
            side,
            table: Tensor::new(values.as_slice(), &self.device)?,
            values,
        })
    }

    /// One half of a [`GridBias`], from relative positions. The term of a query at `place` for
    /// the keys at `other` is the product of its head with row `place - other + side - 1` of
    /// `offsets: [2 * side - 1, head size]`.
    pub fn relative_terms(&self, q: &Tensor, offsets: &Tensor, places: &Places) -> Result<Tensor> {
        let ((queries, width), (count, dim)) = (q.dims2()?, offsets.dims2()?);
        if width == 0
            || !width.is_multiple_of(dim)
            || count + 1 != 2 * places.side
            || queries != places.values.len()
        {
            bail!(
                "relative_terms: q {:?} and offsets {:?} do not fit {} places on a side of {}",
                q.dims(),
                offsets.dims(),
                places.values.len(),
                places.side
            );
        }
        match (self.gpu_for("relative_terms"), self.isa) {
            (Some(gpu), _) => gpu.relative_terms(q, offsets, places),
            (_, Some(isa)) => cpu::relative::terms(isa, q, offsets, places),
            _ => reference::relative_terms(q, offsets, places),
        }
    }
}

//! A bias on attention to keys that form a grid: one term for a key's row and one for its column.
//!
//! The sum is formed inside attention. Written out for SAM's 4,096 tokens it would take 800 MB a
//! layer.

use candle_core::{Result, Tensor, bail};

use super::Kernels;
use crate::types::{GridBias, Heads, Operation, Places, Sequence};
use crate::{cpu, reference};

impl GridBias<'_> {
    pub(super) fn expect_to_fit(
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
        match (self.gpu_for(Operation::RelativeTerms), self.isa) {
            (Some(gpu), _) => gpu.relative_terms(q, offsets, places),
            (_, Some(isa)) => cpu::relative::terms(isa, q, offsets, places),
            _ => reference::relative_terms(q, offsets, places),
        }
    }
}

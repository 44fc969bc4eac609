//! Matrix products against weights packed once, at load.
//!
//! Weights lie in panels of two vectors' worth of outputs, input by input, so that the inner loop
//! reads them in one stream. bf16 weights stay bf16, which halves the memory traffic that bounds
//! decoding. Each output sums its inputs in order whatever the blocking, so a row's result does
//! not depend on the other rows in its batch or on the number of threads.

use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::math::{activate, load, store};
use super::memory::{Aligned, Block, Matrix, with_matrices};
use super::tile::{Scalars, TILE_ROWS, accumulate, for_each_tile};
use super::{Isa, dispatched};
use crate::{Activation, StoredMatrix};

/// Inputs summed in one pass: that much of a panel stays in the first-level cache.
const PASS_INPUTS: usize = 384;
/// Rows in a task: their inputs for one pass stay in the second-level cache.
const TASK_ROWS: usize = 24 * TILE_ROWS;
/// Enough tasks for stealing to even out threads that are sharing a core with other work.
const TASKS_PER_THREAD: usize = 6;

pub struct PackedMatrix {
    isa: Isa,
    inputs: usize,
    outputs: usize,
    bf16: bool,
    panels: Aligned,
    /// Empty without a bias; loads past the end give zeros.
    bias: Vec<f32>,
}

impl PackedMatrix {
    pub fn new(isa: Isa, parts: &[StoredMatrix], bias: Option<&Tensor>) -> Result<Self> {
        let (inputs, lanes) = (parts[0].inputs, isa.lanes());
        let bf16 = parts.iter().all(|part| part.dtype == DType::BF16);
        let widen = |part: &StoredMatrix| -> Result<Option<Vec<f32>>> {
            if bf16 || part.dtype == DType::F32 {
                return Ok(None);
            }
            part.to_tensor(&Device::Cpu)?
                .to_dtype(DType::F32)?
                .flatten_all()?
                .to_vec1()
                .map(Some)
        };
        let widened = parts.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let bytes = parts
            .iter()
            .zip(&widened)
            .map(|(part, wide)| wide.as_deref().map_or(part.bytes, bytemuck::cast_slice));
        let rows: Vec<&[u8]> = bytes
            .flat_map(|bytes| bytes.chunks_exact(inputs * if bf16 { 2 } else { 4 }))
            .collect();

        let step = if bf16 { lanes } else { 2 * lanes };
        let mut panels = Aligned::zeroed(rows.len().div_ceil(2 * lanes) * inputs * step);
        panels
            .par_chunks_mut(inputs * step)
            .zip(rows.par_chunks(2 * lanes))
            .for_each(|(panel, rows)| {
                let panel: &mut [u32] = bytemuck::cast_slice_mut(panel);
                for (output, row) in rows.iter().enumerate() {
                    let cells = panel[output % step..].iter_mut().step_by(step);
                    if bf16 {
                        let shift = output / lanes * 16;
                        cells.zip(row.as_chunks().0).for_each(|(cell, value)| {
                            *cell |= u32::from(u16::from_le_bytes(*value)) << shift
                        });
                    } else {
                        cells
                            .zip(row.as_chunks().0)
                            .for_each(|(cell, value)| *cell = u32::from_le_bytes(*value));
                    }
                }
            });
        let bias = bias.map(Tensor::to_vec1).transpose()?.unwrap_or_default();
        Ok(Self {
            isa,
            inputs,
            outputs: rows.len(),
            bf16,
            panels,
            bias,
        })
    }

    pub fn apply(
        &self,
        x: &Tensor,
        activation: Option<Activation>,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        with_matrices([x, residual.unwrap_or(x)], |[x, added]| {
            let product = Product {
                weights: self,
                x,
                activation,
                residual: residual.map(|_| added),
            };
            let bands = x.rows.div_ceil(TASK_ROWS).max(1);
            let height = x.rows.div_ceil(bands).next_multiple_of(TILE_ROWS).max(1);
            let heights = (0..x.rows)
                .step_by(height)
                .map(|top| height.min(x.rows - top));
            let splits = (TASKS_PER_THREAD * rayon::current_num_threads()).div_ceil(bands);
            let width = self
                .outputs
                .div_ceil(splits)
                .next_multiple_of(2 * self.isa.lanes());

            let mut out = vec![0f32; x.rows * self.outputs];
            Block::grid(&mut out, self.outputs, heights, width)
                .into_par_iter()
                .for_each(|block| multiply(self.isa, &product, block));
            Tensor::from_vec(out, (x.rows, self.outputs), &Device::Cpu)
        })
    }
}

struct Product<'a> {
    weights: &'a PackedMatrix,
    x: Matrix<'a>,
    activation: Option<Activation>,
    residual: Option<Matrix<'a>>,
}

dispatched!(multiply = multiply_block(product: &'a Product<'a>, out: Block<'a>));

#[inline(always)]
fn multiply_block<S: Simd>(s: S, product: &Product, mut out: Block) {
    if product.weights.bf16 {
        product.block::<S, true>(s, &mut out);
    } else {
        product.block::<S, false>(s, &mut out);
    }
}

impl Product<'_> {
    #[inline(always)]
    fn block<S: Simd, const BF16: bool>(&self, s: S, out: &mut Block) {
        let (inputs, panel_width) = (self.weights.inputs, 2 * S::F32_LANES);
        let step_vectors = if BF16 { 1 } else { 2 };
        let panels = S::as_simd_f32s(&self.weights.panels).0;
        // A single tile reuses nothing, and reads fastest from one end of a panel to the other.
        let passes = if out.rows().len() <= TILE_ROWS {
            1
        } else {
            inputs.div_ceil(PASS_INPUTS)
        };
        for pass in 0..passes {
            let span = inputs * pass / passes..inputs * (pass + 1) / passes;
            for column in out.columns().step_by(panel_width) {
                let start = column / panel_width * inputs + span.start;
                let panel = &panels[start * step_vectors..][..span.len() * step_vectors];
                for_each_tile!(out.rows(), |row, ROWS| self.tile::<S, ROWS, BF16>(
                    s,
                    out,
                    (row, column),
                    &span,
                    panel
                ));
            }
        }
    }

    /// Adds the inputs in `span` to one tile, and finishes the tile if they are the last.
    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const BF16: bool>(
        &self,
        s: S,
        out: &mut Block,
        (top, column): (usize, usize),
        span: &Range<usize>,
        panel: &[S::f32s],
    ) {
        let (lanes, at) = (S::F32_LANES, column - out.columns().start);
        let bias = &self.weights.bias;
        let mut sums = [[load(s, bias, column), load(s, bias, column + lanes)]; ROWS];
        if span.start > 0 {
            for (row, sums) in sums.iter_mut().enumerate() {
                let partial = out.row(top + row);
                *sums = [load(s, partial, at), load(s, partial, at + lanes)];
            }
        }
        let data = &self.x.data[top * self.x.stride + span.start..];
        let sums = accumulate::<S, ROWS, BF16>(
            s,
            sums,
            Scalars {
                data,
                row_stride: self.x.stride,
                step_stride: 1,
            },
            panel,
        );
        for (row, sums) in sums.into_iter().enumerate() {
            for (half, mut value) in sums.into_iter().enumerate() {
                if span.end == self.weights.inputs {
                    if let Some(activation) = self.activation {
                        value = activate(s, value, activation);
                    }
                    if let Some(residual) = &self.residual {
                        value = s.add_f32s(
                            value,
                            load(s, residual.row(top + row), column + half * lanes),
                        );
                    }
                }
                store(s, out.row(top + row), at + half * lanes, value);
            }
        }
    }
}

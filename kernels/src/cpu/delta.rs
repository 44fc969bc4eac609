//! The gated delta rule. Columns of the state are independent, so a task takes one head through
//! all the tokens with its state in cache.

use std::cell::RefCell;

use candle_core::{CpuStorage, Device, InplaceOp1, Layout, Result, Tensor, bail};
use pulp::Simd;
use rayon::prelude::*;

use super::math::{load, store};
use super::memory::{Block, Matrix, with_matrices};
use super::{Isa, dispatched};
use crate::types::DeltaInputs;

/// Vectors of a row worked on together, to hide the latency of each one's running sum.
const STRIP: usize = 4;

/// Updates `state` in place.
pub fn run(isa: Isa, inputs: &DeltaInputs, state: &Tensor) -> Result<Tensor> {
    let out = RefCell::new(vec![0f32; inputs.v.elem_count()]);
    state.inplace_op1(&Recurrence(isa, inputs, &out))?;
    Tensor::from_vec(out.into_inner(), inputs.v.shape(), &Device::Cpu)
}

struct Recurrence<'a>(Isa, &'a DeltaInputs, &'a RefCell<Vec<f32>>);

impl InplaceOp1 for Recurrence<'_> {
    fn name(&self) -> &'static str {
        "delta_rule"
    }

    fn cpu_fwd(&self, state: &mut CpuStorage, layout: &Layout) -> Result<()> {
        let (CpuStorage::F32(state), Some((start, end))) = (state, layout.contiguous_offsets())
        else {
            bail!("delta_rule: the state must be contiguous f32");
        };
        let (heads, key_dim, value_dim) = layout.shape().dims3()?;
        let (
            isa,
            DeltaInputs {
                q,
                k,
                v,
                decay,
                beta,
            },
        ) = (self.0, self.1);
        with_matrices([q, k, v, decay, beta], |[q, k, v, decay, beta]| {
            Block::grid(&mut self.2.borrow_mut(), v.columns, [v.rows], value_dim)
                .into_par_iter()
                .zip(state[start..end].par_chunks_mut(key_dim * value_dim))
                .enumerate()
                .for_each(|(index, (out, state))| {
                    let shared = index / (heads * key_dim / k.columns) * key_dim;
                    let head = Head {
                        q: q.columns(shared, key_dim),
                        k: k.columns(shared, key_dim),
                        v: v.columns(index * value_dim, value_dim),
                        decay: decay.columns(index, 1),
                        beta: beta.columns(index, 1),
                    };
                    recur(isa, &head, state, out);
                });
            Ok(())
        })
    }
}

struct Head<'a> {
    q: Matrix<'a>,
    k: Matrix<'a>,
    v: Matrix<'a>,
    decay: Matrix<'a>,
    beta: Matrix<'a>,
}

dispatched!(recur = recur_head(head: &'a Head<'a>, state: &'a mut [f32], out: Block<'a>));

#[inline(always)]
fn recur_head<S: Simd>(s: S, head: &Head, state: &mut [f32], mut out: Block) {
    let width = head.v.columns;
    for first in (0..width).step_by(STRIP * S::F32_LANES) {
        let columns: [usize; STRIP] = std::array::from_fn(|index| first + index * S::F32_LANES);
        for token in out.rows() {
            let (decay, beta) = (
                s.splat_f32s(head.decay.row(token)[0]),
                s.splat_f32s(head.beta.row(token)[0]),
            );
            let mut change = [s.splat_f32s(0.0); STRIP];
            for (row, &key) in state.chunks_exact(width).zip(head.k.row(token)) {
                for (recalled, at) in change.iter_mut().zip(columns) {
                    *recalled = s.mul_add_e_f32s(s.splat_f32s(key), load(s, row, at), *recalled);
                }
            }
            for (change, at) in change.iter_mut().zip(columns) {
                let error = s.sub_f32s(load(s, head.v.row(token), at), s.mul_f32s(*change, decay));
                *change = s.mul_f32s(error, beta);
            }
            let mut sums = [s.splat_f32s(0.0); STRIP];
            for (row, (&key, &query)) in state
                .chunks_exact_mut(width)
                .zip(head.k.row(token).iter().zip(head.q.row(token)))
            {
                for ((sum, change), at) in sums.iter_mut().zip(change).zip(columns) {
                    let value = s.mul_add_e_f32s(
                        s.splat_f32s(key),
                        change,
                        s.mul_f32s(load(s, row, at), decay),
                    );
                    store(s, row, at, value);
                    *sum = s.mul_add_e_f32s(s.splat_f32s(query), value, *sum);
                }
            }
            for (sum, at) in sums.into_iter().zip(columns) {
                store(s, out.row(token), at, sum);
            }
        }
    }
}

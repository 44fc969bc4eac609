//! The gated delta rule. Columns of the state are independent, so a task takes one head through
//! all the tokens with its state in cache.

use candle_core::{Device, Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::math::{load, store};
use super::memory::{Block, Matrix, with_matrices};
use super::{Isa, dispatched};
use crate::types::DeltaInputs;

/// Vectors of a row worked on together, to hide the latency of each one's running sum.
const STRIP: usize = 4;

pub fn run(isa: Isa, inputs: &DeltaInputs, state: &Tensor) -> Result<(Tensor, Tensor)> {
    let (heads, key_dim, value_dim) = state.dims3()?;
    let mut state = state.flatten_all()?.to_vec1::<f32>()?;
    let DeltaInputs {
        q,
        k,
        v,
        decay,
        beta,
    } = inputs;
    let out = with_matrices([q, k, v, decay, beta], |[q, k, v, decay, beta]| {
        let mut out = vec![0f32; v.rows * v.columns];
        let blocks = Block::grid(&mut out, v.columns, [v.rows], value_dim);
        blocks
            .into_par_iter()
            .zip(state.par_chunks_mut(key_dim * value_dim))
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
        Tensor::from_vec(out, (v.rows, v.columns), &Device::Cpu)
    })?;
    Ok((
        out,
        Tensor::from_vec(state, (heads, key_dim, value_dim), &Device::Cpu)?,
    ))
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

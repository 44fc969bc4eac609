//! Operations that treat each row alone: norms, gates, softmax and rotary positions.

use candle_core::{Device, Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::math::{activate, dot, load, shifted_exp, store, sum, vectors};
use super::memory::{Matrix, with_matrices, zeros};
use super::{Isa, dispatched};
use crate::types::Activation;

/// Less work than this costs more to hand to another thread than to do.
const TASK_VALUES: usize = 16_384;

/// A new `[rows, width]` matrix, filled by `fill(row index, row)`.
pub(super) fn fill_rows(
    rows: usize,
    width: usize,
    fill: impl Fn(usize, &mut [f32]) + Sync,
) -> Result<Tensor> {
    let mut out = zeros(rows * width);
    let chunk = width.max(1);
    out.par_chunks_mut(chunk)
        .enumerate()
        .with_min_len(TASK_VALUES.div_ceil(chunk))
        .for_each(|(row, out)| fill(row, out));
    Tensor::from_vec(out, (rows, width), &Device::Cpu)
}

/// Layer norm with a bias, RMS norm without.
pub fn norm(
    isa: Isa,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    eps: f32,
) -> Result<Tensor> {
    dispatched!(run = norm_row(x: &'a [f32], weight: &'a [f32], bias: Option<&'a [f32]>, eps: f32, out: &'a mut [f32]));
    with_matrices([x, weight, bias.unwrap_or(weight)], |[x, weight, shift]| {
        fill_rows(x.rows, x.columns, |row, out| {
            run(
                isa,
                x.row(row),
                weight.row(0),
                bias.map(|_| shift.row(0)),
                eps,
                out,
            )
        })
    })
}

#[inline(always)]
fn norm_row<S: Simd>(
    s: S,
    x: &[f32],
    weight: &[f32],
    bias: Option<&[f32]>,
    eps: f32,
    out: &mut [f32],
) {
    let mean = if bias.is_some() {
        sum(s, x) / x.len() as f32
    } else {
        0.0
    };
    for at in vectors::<S>(x.len()) {
        store(s, out, at, s.sub_f32s(load(s, x, at), s.splat_f32s(mean)));
    }
    let scale = s.splat_f32s((dot(s, out, out) / x.len() as f32 + eps).sqrt().recip());
    for at in vectors::<S>(x.len()) {
        let mut value = s.mul_f32s(s.mul_f32s(load(s, out, at), scale), load(s, weight, at));
        if let Some(bias) = bias {
            value = s.add_f32s(value, load(s, bias, at));
        }
        store(s, out, at, value);
    }
}

pub fn activated(isa: Isa, x: &Tensor, activation: Activation) -> Result<Tensor> {
    dispatched!(run = activated_row(x: &'a [f32], activation: Activation, out: &'a mut [f32]));
    with_matrices([x], |[x]| {
        fill_rows(x.rows, x.columns, |row, out| {
            run(isa, x.row(row), activation, out)
        })
    })
}

#[inline(always)]
fn activated_row<S: Simd>(s: S, x: &[f32], activation: Activation, out: &mut [f32]) {
    for at in vectors::<S>(out.len()) {
        store(s, out, at, activate(s, load(s, x, at), activation));
    }
}

pub fn gated(isa: Isa, gate: &Tensor, x: &Tensor, activation: Activation) -> Result<Tensor> {
    dispatched!(run = gated_row(gate: &'a [f32], x: &'a [f32], activation: Activation, out: &'a mut [f32]));
    with_matrices([gate, x], |[gate, x]| {
        fill_rows(x.rows, x.columns, |row, out| {
            run(isa, gate.row(row), x.row(row), activation, out)
        })
    })
}

#[inline(always)]
fn gated_row<S: Simd>(s: S, gate: &[f32], x: &[f32], activation: Activation, out: &mut [f32]) {
    for at in vectors::<S>(out.len()) {
        store(
            s,
            out,
            at,
            s.mul_f32s(activate(s, load(s, gate, at), activation), load(s, x, at)),
        );
    }
}

pub fn clamp(x: &Tensor, low: f32, high: f32) -> Result<Tensor> {
    with_matrices([x], |[x]| {
        fill_rows(x.rows, x.columns, |row, out| {
            out.iter_mut()
                .zip(x.row(row))
                .for_each(|(out, value)| *out = value.max(low).min(high))
        })
    })
}

pub fn convolve_silu(isa: Isa, x: &Tensor, taps: &Tensor) -> Result<Tensor> {
    dispatched!(run = convolve_row(x: Matrix<'a>, taps: Matrix<'a>, first: usize, out: &'a mut [f32]));
    with_matrices([x, taps], |[x, taps]| {
        fill_rows(x.rows + 1 - taps.rows, x.columns, |row, out| {
            run(isa, x, taps, row, out)
        })
    })
}

#[inline(always)]
fn convolve_row<S: Simd>(s: S, x: Matrix, taps: Matrix, first: usize, out: &mut [f32]) {
    for at in vectors::<S>(out.len()) {
        let mut sum = s.splat_f32s(0.0);
        for tap in 0..taps.rows {
            sum = s.mul_add_e_f32s(
                load(s, x.row(first + tap), at),
                load(s, taps.row(tap), at),
                sum,
            );
        }
        store(s, out, at, activate(s, sum, Activation::Silu));
    }
}

pub fn softmax(isa: Isa, x: &Tensor, logarithm: bool) -> Result<Tensor> {
    dispatched!(run = softmax_row(x: &'a [f32], logarithm: bool, out: &'a mut [f32]));
    with_matrices([x], |[x]| {
        fill_rows(x.rows, x.columns, |row, out| {
            run(isa, x.row(row), logarithm, out)
        })
    })
}

#[inline(always)]
fn softmax_row<S: Simd>(s: S, x: &[f32], logarithm: bool, out: &mut [f32]) {
    let (top, total) = shifted_exp(s, x, out);
    let (top, log_total, share) = (
        s.splat_f32s(top),
        s.splat_f32s(total.ln()),
        s.splat_f32s(total.recip()),
    );
    for at in vectors::<S>(x.len()) {
        let value = if logarithm {
            s.sub_f32s(s.sub_f32s(load(s, x, at), top), log_total)
        } else {
            s.mul_f32s(load(s, out, at), share)
        };
        store(s, out, at, value);
    }
}

pub fn rope(isa: Isa, x: &Tensor, head_dim: usize, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    dispatched!(run = rope_row(x: &'a [f32], head_dim: usize, cos: &'a [f32], sin: &'a [f32], out: &'a mut [f32]));
    with_matrices([x, cos, sin], |[x, cos, sin]| {
        fill_rows(x.rows, x.columns, |row, out| {
            run(isa, x.row(row), head_dim, cos.row(row), sin.row(row), out)
        })
    })
}

#[inline(always)]
fn rope_row<S: Simd>(s: S, x: &[f32], head_dim: usize, cos: &[f32], sin: &[f32], out: &mut [f32]) {
    out.copy_from_slice(x);
    for head in out.chunks_exact_mut(head_dim) {
        let (low, high) = head[..2 * cos.len()].split_at_mut(cos.len());
        for at in vectors::<S>(cos.len()) {
            let (a, b, cos, sin) = (
                load(s, low, at),
                load(s, high, at),
                load(s, cos, at),
                load(s, sin, at),
            );
            store(
                s,
                low,
                at,
                s.sub_f32s(s.mul_f32s(a, cos), s.mul_f32s(b, sin)),
            );
            store(s, high, at, s.mul_add_e_f32s(b, cos, s.mul_f32s(a, sin)));
        }
    }
}

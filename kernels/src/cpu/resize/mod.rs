//! Antialiased resizing of 8-bit RGB that equals torchvision's on the CPU, bit for bit.
//!
//! That is what transformers' default image processors run. Equality needs their order of work:
//! across, round to 8 bits, then down, with weights rounded to 16-bit fixed point.

#[cfg(target_arch = "x86_64")]
mod avx2;

use std::borrow::Cow;

use pulp::Simd;

use crate::cpu::{Isa, dispatched};
use crate::types::{Filter, Taps};

/// Resizes packed RGB `pixels` from one `(width, height)` to another.
///
/// # Panics
/// If a side is zero, or `pixels` does not have the size `from`.
pub fn resize_rgb(
    pixels: &[u8],
    from: (usize, usize),
    to: (usize, usize),
    filter: Filter,
) -> Vec<u8> {
    assert!(pixels.len() == from.0 * from.1 * 3 && !pixels.is_empty() && to.0 * to.1 > 0);
    let across = if from.0 == to.0 {
        Cow::Borrowed(pixels)
    } else {
        resize_across(pixels, from.0, &Taps::new(from.0, to.0, filter)).into()
    };
    if from.1 == to.1 {
        return across.into_owned();
    }
    let mut out = vec![0; to.0 * to.1 * 3];
    blend(
        Isa::detect(),
        &across,
        &Taps::new(from.1, to.1, filter),
        &mut out,
    );
    out
}

fn resize_across(pixels: &[u8], width: usize, taps: &Taps) -> Vec<u8> {
    #[cfg(target_arch = "x86_64")]
    if let Some(resized) = avx2::resize_across(pixels, width, taps) {
        return resized;
    }
    resize_across_by_strips(pixels, width, taps)
}

/// Transposes a strip of rows at a time, so that this pass too blends long runs of bytes.
fn resize_across_by_strips(pixels: &[u8], width: usize, taps: &Taps) -> Vec<u8> {
    const STRIP_ROWS: usize = 32;
    let new_width = taps.outputs.len();
    let mut out = vec![0; pixels.len() / width * new_width];
    let (mut turned, mut blended) = (
        vec![0; width * 3 * STRIP_ROWS],
        vec![0; new_width * 3 * STRIP_ROWS],
    );
    for (strip, out) in pixels
        .chunks(width * 3 * STRIP_ROWS)
        .zip(out.chunks_mut(new_width * 3 * STRIP_ROWS))
    {
        for (y, row) in strip.chunks_exact(width * 3).enumerate() {
            for (column, value) in turned.as_chunks_mut::<STRIP_ROWS>().0.iter_mut().zip(row) {
                column[y] = *value;
            }
        }
        blend(Isa::detect(), &turned, taps, &mut blended);
        for (y, row) in out.chunks_exact_mut(new_width * 3).enumerate() {
            for (column, value) in blended.as_chunks::<STRIP_ROWS>().0.iter().zip(row) {
                *value = column[y];
            }
        }
    }
    out
}

dispatched!(blend = blend_rows(rows: &'a [u8], taps: &'a Taps, out: &'a mut [u8]));

/// Each output row is a weighted sum of input rows. The compiler vectorises these loops.
#[inline(always)]
fn blend_rows<S: Simd>(_: S, rows: &[u8], taps: &Taps, out: &mut [u8]) {
    let row_len = out.len() / taps.outputs.len();
    let mut sums = vec![0i32; row_len];
    for (out, (first, weights)) in out.chunks_exact_mut(row_len).zip(&taps.outputs) {
        sums.fill(1 << (taps.fraction_bits - 1));
        for (row, &weight) in rows[first * row_len..].chunks_exact(row_len).zip(weights) {
            for (sum, &value) in sums.iter_mut().zip(row) {
                *sum += i32::from(value) * i32::from(weight);
            }
        }
        for (value, sum) in out.iter_mut().zip(&sums) {
            *value = (sum >> taps.fraction_bits).clamp(0, 255) as u8;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_across_give_the_same_bytes() {
        for (width, new_width, rows) in
            [(1, 9, 1), (2, 1, 3), (37, 30, 23), (640, 7, 9), (21, 64, 8)]
        {
            let pixels = Vec::from_iter((0..3 * width * rows).map(|at| (at * at / 3 * 97) as u8));
            for filter in [Filter::Bilinear, Filter::Bicubic, Filter::Lanczos] {
                let taps = Taps::new(width, new_width, filter);
                let expected = resize_across_by_strips(&pixels, width, &taps);
                assert_eq!(resize_across(&pixels, width, &taps), expected);
            }
        }
    }
}

//! The register tile at the heart of both matrix products and attention.
#![allow(unsafe_code)]

use pulp::Simd;

/// Six rows of two vectors fill 12 of AVX2's 16 registers and hide the latency of its FMA units.
pub const TILE_ROWS: usize = 6;

/// The height of a GEMM's tiles. AVX-512 has 32 registers, so each weight that is loaded and widened
/// can serve twice the rows.
pub const fn gemm_rows(lanes: usize) -> usize {
    if lanes == 16 {
        2 * TILE_ROWS
    } else {
        TILE_ROWS
    }
}

/// One row of a tile or of a panel.
pub type Pair<S> = [<S as Simd>::f32s; 2];

/// Values to broadcast: element `(row, step)` is `data[row * row_stride + step * step_stride]`.
#[derive(Clone, Copy)]
pub struct Scalars<'a> {
    pub data: &'a [f32],
    pub row_stride: usize,
    pub step_stride: usize,
}

/// Asks for the cache line at `values[at]`, which may lie past the end.
#[inline(always)]
pub fn prefetch<T>(values: &[T], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(
            values.as_ptr().wrapping_add(at).cast(),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (values, at);
}

/// `tile[row] += Σ scalars(row, step) * panel[step]`.
///
/// A step of `panel` is two f32 vectors or, with `BF16`, one vector whose lanes hold the first
/// vector's value in their low half and the second's in their high half. Widening is then one
/// shift and one mask. `STREAMING` says that the panel comes from memory, where the hardware's own
/// prefetching stops at every page.
#[inline(always)]
pub fn accumulate<S: Simd, const ROWS: usize, const BF16: bool, const STREAMING: bool>(
    s: S,
    mut tile: [Pair<S>; ROWS],
    scalars: Scalars,
    panel: &[S::f32s],
) -> [Pair<S>; ROWS] {
    let step_vectors = if BF16 { 1 } else { 2 };
    let steps = panel.len() / step_vectors;
    assert!(
        steps > 0
            && (ROWS - 1) * scalars.row_stride + (steps - 1) * scalars.step_stride
                < scalars.data.len()
    );
    for (step, vectors) in panel.chunks_exact(step_vectors).enumerate() {
        if STREAMING {
            prefetch(vectors, 2048 / size_of::<S::f32s>());
        }
        let (first, second) = if BF16 {
            let bits = s.transmute_u32s_f32s(vectors[0]);
            let low = s.wrapping_dyn_shl_u32s(bits, s.splat_u32s(16));
            (
                s.transmute_f32s_u32s(low),
                s.transmute_f32s_u32s(s.and_u32s(bits, s.splat_u32s(0xffff_0000))),
            )
        } else {
            (vectors[0], vectors[1])
        };
        for (row, sums) in tile.iter_mut().enumerate() {
            // SAFETY: the assertion above covers the last row and step, the largest index.
            let scalar = unsafe {
                *scalars
                    .data
                    .get_unchecked(row * scalars.row_stride + step * scalars.step_stride)
            };
            let scalar = s.splat_f32s(scalar);
            *sums = [
                s.mul_add_e_f32s(scalar, first, sums[0]),
                s.mul_add_e_f32s(scalar, second, sums[1]),
            ];
        }
    }
    tile
}

/// Runs `$body` over `$rows` in tiles, with `$first` the tile's first row and the constant
/// `$count` its height, so that each height gets its own unrolled code.
macro_rules! for_each_tile {
    ($rows:expr, |$first:ident, $count:ident| $body:expr) => {{
        let rows: std::ops::Range<usize> = $rows;
        let mut $first = rows.start;
        while $first < rows.end {
            match rows.end - $first {
                1 => {
                    const $count: usize = 1;
                    $body
                }
                2 => {
                    const $count: usize = 2;
                    $body
                }
                3 => {
                    const $count: usize = 3;
                    $body
                }
                4 => {
                    const $count: usize = 4;
                    $body
                }
                5 => {
                    const $count: usize = 5;
                    $body
                }
                _ => {
                    const $count: usize = $crate::cpu::tile::TILE_ROWS;
                    $body
                }
            }
            $first += $crate::cpu::tile::TILE_ROWS;
        }
    }};
}
pub(crate) use for_each_tile;

/// As [`for_each_tile`], with tiles of [`gemm_rows`] for as long as those fit.
macro_rules! for_each_gemm_tile {
    ($lanes:expr, $rows:expr, |$first:ident, $count:ident| $body:expr) => {{
        use $crate::cpu::tile::{TILE_ROWS, for_each_tile, gemm_rows};
        let mut rows: std::ops::Range<usize> = $rows;
        while gemm_rows($lanes) > TILE_ROWS && rows.len() >= 2 * TILE_ROWS {
            const $count: usize = 2 * TILE_ROWS;
            let $first = rows.start;
            $body;
            rows.start += $count;
        }
        for_each_tile!(rows, |$first, $count| $body)
    }};
}
pub(crate) use for_each_gemm_tile;

//! The pass across a picture, with 16-bit dot products of pixels and weights.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};

use crate::types::Taps;

/// Two to a vector.
const ROWS: usize = 8;
/// The pixels in one load of 16 bytes.
const GROUP: usize = 4;

/// `None` on a processor without AVX2.
pub fn resize_across(pixels: &[u8], width: usize, taps: &Taps) -> Option<Vec<u8>> {
    if !is_x86_feature_detected!("avx2") {
        return None;
    }
    let longest = taps
        .outputs
        .iter()
        .map(|(_, weights)| weights.len())
        .max()?;
    let groups = longest.div_ceil(GROUP);
    let mut weights = vec![[0; GROUP]; taps.outputs.len() * groups];
    for (padded, (_, own)) in weights.chunks_mut(groups).zip(&taps.outputs) {
        padded.as_flattened_mut()[..own.len()].copy_from_slice(own);
    }
    let (row, new_row) = (3 * width, 3 * taps.outputs.len());
    // Loads reach past a row's end, to pixels whose weights are zero.
    let reach = ROWS * row + 3 * GROUP * groups + 4;
    let rows = pixels.len() / row;
    let mut out = vec![0; rows.next_multiple_of(ROWS) * new_row];
    for (strip, out) in out.chunks_mut(ROWS * new_row).enumerate() {
        let (mut strip, mut padded) = (&pixels[strip * ROWS * row..], Vec::new());
        if strip.len() < reach {
            padded.extend_from_slice(strip);
            padded.resize(reach, 0);
            strip = &padded;
        }
        // SAFETY: AVX2 was detected above.
        unsafe { resize_strip(strip, row, taps, &weights, out) };
    }
    out.truncate(rows * new_row);
    Some(out)
}

#[target_feature(enable = "avx2")]
fn resize_strip(strip: &[u8], row: usize, taps: &Taps, weights: &[[i16; GROUP]], out: &mut [u8]) {
    // Two neighbouring pixels as r r g g b b 0 0, in 16 bits each.
    let widen = |first: i8| {
        let half = [0, 3, 1, 4, 2, 5, -99, -99].map(|at: i8| [first + at, -1]);
        cast::<_, __m256i>([half; 2])
    };
    let (early, late) = (widen(0), widen(6));
    let (groups, new_row) = (weights.len() / taps.outputs.len(), out.len() / ROWS);
    let shift = _mm_cvtsi32_si128(taps.fraction_bits as i32);
    for (at, ((first, _), weights)) in taps.outputs.iter().zip(weights.chunks(groups)).enumerate() {
        let strip = &strip[3 * first..][..(ROWS - 1) * row + 3 * GROUP * groups + 4];
        let mut sums = [_mm256_set1_epi32(1 << (taps.fraction_bits - 1)); ROWS / 2];
        for (group, weights) in weights.iter().enumerate() {
            let [low, high] = cast::<_, [i32; 2]>(*weights);
            let (low, high) = (_mm256_set1_epi32(low), _mm256_set1_epi32(high));
            for (pair, sum) in sums.iter_mut().enumerate() {
                // SAFETY: `strip` was cut to end with the last row's last group.
                let load = |y: usize| unsafe {
                    let at = y * row + 3 * GROUP * group;
                    pod_read_unaligned::<__m128i>(strip.get_unchecked(at..at + 16))
                };
                let pixels = _mm256_set_m128i(load(2 * pair + 1), load(2 * pair));
                let products = _mm256_add_epi32(
                    _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, early), low),
                    _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, late), high),
                );
                *sum = _mm256_add_epi32(*sum, products);
            }
        }
        let [a, b, c, d] = sums;
        let narrow =
            |a, b| _mm256_packs_epi32(_mm256_sra_epi32(a, shift), _mm256_sra_epi32(b, shift));
        // The even rows, then the odd ones.
        let pixels: [[u8; 4]; ROWS] = cast(_mm256_packus_epi16(narrow(a, b), narrow(c, d)));
        for y in 0..ROWS {
            out[y * new_row + 3 * at..][..3]
                .copy_from_slice(&pixels[y / 2 + y % 2 * ROWS / 2][..3]);
        }
    }
}

//! Rounds a group of weights to integer codes, with no calibration data.

use half::f16;

use super::quantized::{QuantFormat, Scale};

/// Adding it to a number from 0 to 255 leaves the nearest integer in the low bits.
const ROUNDER: f32 = (1 << 23) as f32;
/// Floats cannot be reduced in another order than written, so loops say which lane each is in.
const LANES: usize = 8;

/// Without offsets the largest weight gets the largest code. With them, the codes first span the
/// group's range, and the scale and offset are then fitted to those codes by least squares.
pub fn round_group(values: &[f32], codes: &mut [u8], format: QuantFormat) -> Scale {
    let (zero, count) = (f32::from(format.code.zero()), values.len() as f32);
    let top = 2.0 * zero - 1.0;
    let assign = |codes: &mut [u8], Scale { scale, offset }: Scale| {
        let inverse = if scale.is_normal() {
            scale.recip()
        } else {
            0.0
        };
        for (code, value) in codes.iter_mut().zip(values) {
            *code = (((value - offset) * inverse + zero).clamp(0.0, top) + ROUNDER).to_bits() as u8;
        }
    };
    if !format.has_offsets {
        // As integers, so that a NaN is the largest and is not lost.
        let largest = values
            .iter()
            .fold(0, |most, it| most.max(it.abs().to_bits()));
        let scale = Scale::new(f32::from_bits(largest) / (zero - 1.0), 0.0);
        assign(codes, scale);
        return scale;
    }

    let low = reduce(values, f32::MAX, |a, b| if b < a { b } else { a });
    let high = reduce(values, f32::MIN, |a, b| if b > a { b } else { a });
    let step = (high - low) / top;
    assign(codes, Scale::new(step, low + zero * step));

    let mean = reduce(values, 0.0, |a, b| a + b) / count;
    let (sum, squares) = (codes.iter().map(|&code| u32::from(code)))
        .fold((0, 0), |(sum, squares), code| {
            (sum + code, squares + code * code)
        });
    let mean_code = sum as f32 / count;
    let mut products = [0.0; LANES];
    for (values, codes) in values.chunks(LANES).zip(codes.chunks(LANES)) {
        for ((product, value), code) in products.iter_mut().zip(values).zip(codes) {
            *product += (value - mean) * f32::from(*code);
        }
    }
    let spread = squares as f32 - sum as f32 * mean_code;
    let slope = match spread > 0.25 {
        true => products.iter().sum::<f32>() / spread,
        false => 0.0,
    };
    let stored = |value| f16::from_f32(value).to_f32();
    let fitted = Scale::new(stored(slope), stored(mean + (zero - mean_code) * slope));
    assign(codes, fitted);
    fitted
}

fn reduce(values: &[f32], start: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let ((whole, rest), mut lanes) = (values.as_chunks::<LANES>(), [start; LANES]);
    for values in whole {
        lanes = std::array::from_fn(|lane| join(lanes[lane], values[lane]));
    }
    lanes.iter().chain(rest).copied().fold(start, join)
}

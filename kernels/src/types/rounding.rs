//! Rounds a group of weights to integer codes, with no calibration data.

use half::f16;

use super::quantized::{QuantFormat, Scale};

/// Adding it to a number from 0 to 255 leaves the nearest integer in the low bits.
const ROUNDER: f32 = (1 << 23) as f32;
/// Floats cannot be reduced in another order than written, so loops say which lane each is in.
const LANES: usize = 8;

/// Without offsets the largest weight gets the largest code, and with them the codes span the group's
/// range. Fitting the scale by least squares brings a model's output no closer.
pub fn round_group(values: &[f32], codes: &mut [u8], format: QuantFormat) -> Scale {
    let zero = f32::from(format.code.zero());
    let top = 2.0 * zero - 1.0;
    // As integers, so that a NaN is the largest and is not lost.
    let largest = values
        .iter()
        .fold(0, |most, it| most.max(it.abs().to_bits()));
    let largest = f32::from_bits(largest);
    let (scale, offset) = if format.has_offsets && largest.is_finite() {
        let low = reduce(values, f32::MAX, |a, b| if b < a { b } else { a });
        let high = reduce(values, f32::MIN, |a, b| if b > a { b } else { a });
        let stored = |value| f16::from_f32(value).to_f32();
        let step = stored((high - low) / top);
        (step, stored(low + zero * step))
    } else {
        (largest / (zero - 1.0), 0.0)
    };
    let inverse = if scale.is_normal() {
        scale.recip()
    } else {
        0.0
    };
    for (code, value) in codes.iter_mut().zip(values) {
        *code = (((value - offset) * inverse + zero).clamp(0.0, top) + ROUNDER).to_bits() as u8;
    }
    Scale::new(scale, offset)
}

fn reduce(values: &[f32], start: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let ((whole, rest), mut lanes) = (values.as_chunks::<LANES>(), [start; LANES]);
    for values in whole {
        lanes = std::array::from_fn(|lane| join(lanes[lane], values[lane]));
    }
    lanes.iter().chain(rest).copied().fold(start, join)
}

//! OWLv2's preprocessing: pad to a square with black, blur, and sample bilinearly, all unrounded.
//!
//! The three steps are linear and separable, so they make one filter on each axis. The square is
//! never built, and the work follows the picture's own area however thin it is.

use rayon::prelude::*;
use vlrig_media::RgbImage;

use crate::nn::patches::PixelSettings;

/// One output position's first input, and the weights from there on.
struct Taps {
    first: usize,
    weights: Vec<f32>,
}

/// torchvision's Gaussian, of the width that the processor picks for shrinking by `factor`.
fn blur(factor: f32) -> Vec<f32> {
    let sigma = (factor - 1.0) / 2.0;
    if sigma <= 0.0 {
        return vec![1.0];
    }
    let radius = (3.0 * sigma).ceil() as i32;
    let bell: Vec<_> = (-radius..=radius)
        .map(|offset| (-0.5 * (offset as f32 / sigma).powi(2)).exp())
        .collect();
    let total: f32 = bell.iter().sum();
    bell.iter().map(|weight| weight / total).collect()
}

/// From `length` pixels, padded to `padded`, to `outputs`. Padding is zero, so it needs no taps.
fn filter(length: usize, padded: usize, outputs: usize) -> Vec<Taps> {
    let (factor, last) = (padded as f64 / outputs as f64, padded - 1);
    let blur = blur(padded as f32 / outputs as f32);
    let radius = blur.len() / 2;
    let taps = |output: usize| {
        let place = (factor * (output as f64 + 0.5) - 0.5).clamp(0.0, last as f64);
        let (left, share) = (place as usize, place.fract() as f32);
        let first = left.saturating_sub(radius).min(length);
        let mut weights = vec![0.0; length.min(left + radius + 2) - first];
        for (centre, share) in [(left, 1.0 - share), (last.min(left + 1), share)] {
            for (step, weight) in blur.iter().enumerate() {
                // The blur sees the square mirrored at both edges.
                let input = last.saturating_sub(last.abs_diff((centre + step).abs_diff(radius)));
                let slot = input.checked_sub(first).and_then(|at| weights.get_mut(at));
                if let Some(slot) = slot {
                    *slot += share * weight;
                }
            }
        }
        Taps { first, weights }
    };
    (0..outputs).map(taps).collect()
}

/// The normalised patches of `image` in a square of `side`, row by row, each as `[3, patch, patch]`.
pub fn patches(image: &RgbImage, side: usize, patch: usize, settings: &PixelSettings) -> Vec<f32> {
    let (width, height) = (image.width() as usize, image.height() as usize);
    let [across, down] = [width, height].map(|length| filter(length, width.max(height), side));
    let (count, area) = (side / patch, patch * patch);
    let mut values = vec![0.0; count * count * 3 * area];
    let fill_row = |(patches, down): (&mut [f32], &[Taps])| {
        let mut line = vec![0.0; 3 * width];
        for (y, Taps { first, weights }) in down.iter().enumerate() {
            line.fill(0.0);
            let rows = image.as_raw()[3 * width * first..].chunks_exact(3 * width);
            for (row, weight) in rows.zip(weights) {
                for (sum, &level) in line.iter_mut().zip(row) {
                    *sum += weight * f32::from(level);
                }
            }
            // Below the picture the line is all zeros.
            let pixels = if weights.is_empty() {
                &[]
            } else {
                line.as_chunks::<3>().0
            };
            for (x, Taps { first, weights }) in across[..count * patch].iter().enumerate() {
                let inputs = pixels.iter().skip(*first).zip(weights);
                let levels = inputs.fold([0.0; 3], |sums, (pixel, weight)| {
                    [0, 1, 2].map(|channel| sums[channel] + weight * pixel[channel])
                });
                for (channel, level) in levels.into_iter().enumerate() {
                    patches[(x / patch * 3 + channel) * area + y * patch + x % patch] =
                        settings.normalise(level.into(), channel);
                }
            }
        }
    };
    values
        .par_chunks_mut((count * 3 * area).max(1))
        .zip(down.par_chunks(patch))
        .for_each(fill_row);
    values
}

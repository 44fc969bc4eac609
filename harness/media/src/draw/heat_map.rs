//! A grid of numbers in colour.

use image::{Rgb, RgbImage};
use serde::{Deserialize, Serialize};

/// Values that differ by less than this share differ by rounding, which no picture should magnify.
const FLAT: f32 = 1e-5;

/// In both, a high value is bright.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Palette {
    #[default]
    Inferno,
    Grey,
}

/// A pixel for each of `values`, row by row, from darkest at `low` to brightest at `high`. A value
/// that is missing or not finite is darkest.
pub fn heat_map(
    (width, height): (u32, u32),
    values: &[f32],
    (low, high): (f32, f32),
    palette: Palette,
) -> RgbImage {
    let colours: [_; 256] = std::array::from_fn(|level| match palette {
        Palette::Inferno => colorous::INFERNO.eval_rational(level, 256).into_array(),
        Palette::Grey => [level as u8; 3],
    });
    let colour = |value: f32| {
        let share = if !value.is_finite() {
            0.0
        } else if high - low > FLAT * high.abs().max(1.0) {
            ((value - low) / (high - low)).min(1.0)
        } else {
            0.5
        };
        colours[(share * 255.0).round() as usize]
    };
    let mut values = values.iter().copied();
    RgbImage::from_fn(width, height, |_, _| {
        Rgb(colour(values.next().unwrap_or(f32::NAN)))
    })
}

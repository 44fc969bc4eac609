//! The sizes and frames that Qwen's processors choose, by transformers' own arithmetic.
//!
//! Where transformers refuses (a strip thinner than 1 in 200, a video of one frame), the same
//! formulas still give a usable size.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::nn::patches::PixelSettings;
use crate::types::Size;

/// Areas in pixels, despite the names.
#[derive(Deserialize)]
struct Budget {
    shortest_edge: u32,
    longest_edge: u32,
}

/// Sides that are multiples of `token`, and whose area over `frames` is within `least..=most`.
fn fit((width, height): (f64, f64), token: usize, frames: usize, least: f64, most: f64) -> Size {
    let (token, frames) = (token as f64, frames as f64);
    // Python rounds halves to even: 720 becomes 704, not 736.
    let rounded = [width, height].map(|side| (side / token).round_ties_even());
    let (area, exact_area) = (
        frames * rounded[0] * rounded[1] * token * token,
        frames * width * height,
    );
    let tokens = if area > most {
        [width, height].map(|side| (side / (exact_area / most).sqrt() / token).floor())
    } else if area < least {
        [width, height].map(|side| (side * (least / exact_area).sqrt() / token).ceil())
    } else {
        rounded
    };
    tokens.map(|count| (count.max(1.0) * token) as usize).into()
}

#[derive(Deserialize)]
pub struct ImageSettings {
    #[serde(flatten)]
    pub pixels: PixelSettings,
    size: Budget,
    min_pixels: Option<u32>,
    max_pixels: Option<u32>,
}

impl ImageSettings {
    pub fn defaults() -> Value {
        let mut defaults = crate::arch::clip::normalisation();
        defaults["size"] = json!({"shortest_edge": 56 * 56, "longest_edge": 28 * 28 * 1280});
        defaults
    }

    pub fn max_pixels(&self) -> usize {
        self.max_pixels.unwrap_or(self.size.longest_edge) as usize
    }

    pub fn fit(&self, (width, height): (u32, u32), token: usize) -> Size {
        let least = self.min_pixels.unwrap_or(self.size.shortest_edge);
        fit(
            (width.into(), height.into()),
            token,
            1,
            least.into(),
            self.max_pixels() as f64,
        )
    }
}

#[derive(Deserialize)]
pub struct VideoSettings {
    #[serde(flatten)]
    pub pixels: PixelSettings,
    size: Budget,
    fps: f64,
    min_frames: usize,
    max_frames: usize,
    #[serde(default)]
    cap_pixels_per_frame: bool,
    max_video_tokens: u32,
}

impl VideoSettings {
    pub fn defaults() -> Value {
        json!({
            "size": {"shortest_edge": 128 * 32 * 32, "longest_edge": 768 * 32 * 32},
            "fps": 2, "min_frames": 4, "max_frames": 768, "max_video_tokens": 768,
        })
    }

    /// The budget covers the whole video, so more frames make each one smaller.
    pub fn fit(
        &self,
        (width, height): (u32, u32),
        frames: usize,
        group: usize,
        token: usize,
    ) -> Size {
        let (least, mut most) = (
            f64::from(self.size.shortest_edge),
            f64::from(self.size.longest_edge),
        );
        if self.cap_pixels_per_frame {
            let cap = f64::from(self.max_video_tokens) * (token * token) as f64;
            most = cap
                .min((most / frames as f64).floor())
                .max((least * 1.05).floor())
                * frames as f64;
        }
        let [width, height] = [width, height].map(f64::from);
        let growth = (token as f64 / width.min(height)).max(1.0);
        fit(
            ((width * growth).floor(), (height * growth).floor()),
            token,
            frames.next_multiple_of(group),
            least,
            most,
        )
    }

    /// Evenly from the first frame to the last, at the checkpoint's rate.
    pub fn sample(&self, frame_count: usize, duration: f64, most: usize) -> Vec<usize> {
        // The margin keeps a duration that is a whole number of periods from rounding down.
        let wanted = (duration * self.fps + 1e-6) as usize;
        let count = wanted
            .max(self.min_frames)
            .min(self.max_frames)
            .min(frame_count)
            .min(most);
        let stride = (frame_count - 1) as f64 / count.saturating_sub(1).max(1) as f64;
        (0..count)
            .map(|step| (step as f64 * stride).round_ties_even() as usize)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::fit;

    #[test]
    fn published_budgets_give_the_published_token_counts() {
        let image = |width, height| fit((width, height), 32, 1, 65_536.0, 16_777_216.0);
        assert_eq!(
            [
                image(1280.0, 720.0),
                image(640.0, 360.0),
                image(3000.0, 12.0)
            ],
            [(1280, 704), (640, 352), (4064, 32)]
        );
        let (width, height) = fit((1280.0, 720.0), 32, 40, 4096.0, 25_165_824.0);
        assert_eq!(20 * (width / 32) * (height / 32), 11_880);
    }
}

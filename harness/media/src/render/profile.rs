//! Brings colours from an embedded ICC profile to sRGB.

use std::sync::Arc;

use image::RgbImage;
use moxcms::{ColorProfile, DataColorSpace, Layout, Transform8BitExecutor};

#[derive(Clone)]
pub struct Profile {
    space: DataColorSpace,
    to_srgb: Arc<Transform8BitExecutor>,
}

impl Profile {
    /// Gives `None` for a profile that is broken, as viewers do, and for sRGB itself, whose pixels
    /// stay exactly as they are.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let stored = ColorProfile::new_from_slice(bytes).ok()?;
        let layout = match stored.color_space {
            DataColorSpace::Rgb => Layout::Rgb,
            DataColorSpace::Gray => Layout::Gray,
            DataColorSpace::Cmyk => Layout::Rgba,
            _ => return None,
        };
        let srgb = ColorProfile::new_srgb();
        let to_srgb = stored.create_transform_8bit(layout, &srgb, Layout::Rgb, Default::default());
        let profile = Self {
            space: stored.color_space,
            to_srgb: to_srgb.ok()?,
        };
        (!profile.is_srgb()).then_some(profile)
    }

    /// Leaves alone a picture that the profile does not fit.
    pub fn apply(&self, pixels: &mut RgbImage) {
        let is_grey = || pixels.pixels().all(|it| it[0] == it[1] && it[1] == it[2]);
        let shown = match self.space {
            DataColorSpace::Rgb => self.convert(pixels.as_raw(), pixels.dimensions()),
            DataColorSpace::Gray if is_grey() => {
                let greys: Vec<_> = pixels.pixels().map(|it| it[0]).collect();
                self.convert(&greys, pixels.dimensions())
            }
            _ => None,
        };
        if let Some(shown) = shown {
            *pixels = shown;
        }
    }

    pub(crate) fn is_for_inks(&self) -> bool {
        self.space == DataColorSpace::Cmyk
    }

    /// From samples in the profile's own space, with 255 for full ink.
    pub(crate) fn convert(&self, samples: &[u8], (width, height): (u32, u32)) -> Option<RgbImage> {
        let mut shown = RgbImage::new(width, height);
        self.to_srgb.transform(samples, &mut shown).ok()?;
        Some(shown)
    }

    /// There are many sRGB profiles, which differ only in their rounding.
    fn is_srgb(&self) -> bool {
        let levels = (0..512).flat_map(|n: u32| [n / 64, n / 8 % 8, n % 8]);
        let probes: Vec<_> = levels.map(|level| (level * 32 + 20) as u8).collect();
        self.space == DataColorSpace::Rgb
            && (self.convert(&probes, (512, 1)))
                .is_some_and(|shown| shown.iter().zip(&probes).all(|(a, b)| a.abs_diff(*b) <= 2))
    }
}

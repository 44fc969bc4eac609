//! From 8-bit pictures to the normalised patches that a vision tower reads.

use candle_core::{Device, Tensor};
use serde::{Deserialize, Deserializer};
use vlrig_kernels::{Filter, resize_rgb};
use vlrig_media::RgbImage;

use crate::Result;

pub fn resize(image: &RgbImage, (width, height): (usize, usize), filter: Filter) -> RgbImage {
    let pixels = resize_rgb(
        image,
        (image.width() as usize, image.height() as usize),
        (width, height),
        filter,
    );
    RgbImage::from_raw(width as u32, height as u32, pixels)
        .expect("the resizer fills the size asked for")
}

/// The settings that all of transformers' image processors share.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct PixelSettings {
    /// `None` stands for the family's own default.
    #[serde(deserialize_with = "filter_by_number")]
    pub resample: Option<Filter>,
    do_rescale: bool,
    rescale_factor: f64,
    do_normalize: bool,
    image_mean: [f64; 3],
    image_std: [f64; 3],
}

impl Default for PixelSettings {
    fn default() -> Self {
        Self {
            resample: None,
            do_rescale: true,
            rescale_factor: 1.0 / 255.0,
            do_normalize: true,
            image_mean: [0.5; 3],
            image_std: [0.5; 3],
        }
    }
}

/// Reads a filter by its number in Pillow.
fn filter_by_number<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Filter>, D::Error> {
    match u8::deserialize(deserializer)? {
        1 => Ok(Some(Filter::Lanczos)),
        2 => Ok(Some(Filter::Bilinear)),
        3 => Ok(Some(Filter::Bicubic)),
        other => Err(serde::de::Error::custom(format!(
            "resample = {other} is not supported (1, 2 and 3 are)"
        ))),
    }
}

impl PixelSettings {
    /// The normalised value of each 8-bit level, by channel.
    fn levels(&self) -> [[f32; 256]; 3] {
        let scale = if self.do_rescale {
            self.rescale_factor
        } else {
            1.0
        };
        let (mean, std) = if self.do_normalize {
            (self.image_mean, self.image_std)
        } else {
            ([0.0; 3], [1.0; 3])
        };
        std::array::from_fn(|channel| {
            std::array::from_fn(|level| {
                ((level as f64 * scale - mean[channel]) / std[channel]) as f32
            })
        })
    }

    /// One row a patch, image by image and then row-major, each ordered by channel, y and x as a
    /// convolution's weights are. Pixels past the last whole patch are dropped, as it drops them.
    pub fn patches(&self, images: &[RgbImage], patch: usize) -> Result<Tensor> {
        let mut values = Vec::with_capacity(images.iter().map(|image| image.len()).sum());
        let levels = self.levels();
        for image in images {
            let (pixels, width) = (image.as_chunks::<3>().0, image.width() as usize);
            for band in pixels.chunks_exact(width * patch) {
                for left in (0..width / patch).map(|column| column * patch) {
                    for (channel, levels) in levels.iter().enumerate() {
                        for row in band.chunks_exact(width) {
                            values.extend(
                                row[left..left + patch]
                                    .iter()
                                    .map(|pixel| levels[usize::from(pixel[channel])]),
                            );
                        }
                    }
                }
            }
        }
        Ok(Tensor::from_vec(
            values,
            ((), 3 * patch * patch),
            &Device::Cpu,
        )?)
    }
}

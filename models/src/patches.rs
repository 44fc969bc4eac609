//! From 8-bit pictures to the normalised patches that a vision tower reads.

use candle_core::{Device, Tensor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use vlrig_kernels::{Filter, Kernels, resize_rgb};
use vlrig_media::RgbImage;

use crate::Result;

/// Width and height, or columns and rows.
pub type Size = (usize, usize);

pub fn resize(image: &RgbImage, (width, height): Size, filter: Filter) -> RgbImage {
    let pixels = resize_rgb(
        image,
        (image.width() as usize, image.height() as usize),
        (width, height),
        filter,
    );
    RgbImage::from_raw(width as u32, height as u32, pixels)
        .expect("the resizer fills the size asked for")
}

/// The cells of a grid, row by row.
pub fn row_major((columns, rows): Size) -> impl Iterator<Item = Size> {
    (0..rows).flat_map(move |row| (0..columns).map(move |column| (column, row)))
}

/// One or more images of one size, a row for each patch.
pub struct Patches {
    pub values: Tensor,
    /// The columns and rows of patches in each image.
    pub grid: Size,
}

impl Patches {
    pub fn concat(all: &[Self]) -> Result<Self> {
        let values: Vec<_> = all.iter().map(|patches| &patches.values).collect();
        Ok(Self {
            values: Tensor::cat(&values, 0)?,
            grid: all[0].grid,
        })
    }

    /// On the device, in the type of activations.
    pub fn upload(&self, kernels: &Kernels) -> Result<Self> {
        Ok(Self {
            values: self
                .values
                .to_device(kernels.device())?
                .to_dtype(kernels.dtype())?,
            ..*self
        })
    }
}

/// The settings that all of transformers' image and video processors share.
#[derive(Deserialize)]
pub struct PixelSettings {
    #[serde(deserialize_with = "filter_by_number")]
    pub resample: Filter,
    do_rescale: bool,
    rescale_factor: f64,
    do_normalize: bool,
    image_mean: [f64; 3],
    image_std: [f64; 3],
}

/// Reads a filter by its number in Pillow.
fn filter_by_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Filter, D::Error> {
    match u8::deserialize(deserializer)? {
        1 => Ok(Filter::Lanczos),
        2 => Ok(Filter::Bilinear),
        3 => Ok(Filter::Bicubic),
        other => Err(serde::de::Error::custom(format!(
            "resample = {other} is not supported (1, 2 and 3 are)"
        ))),
    }
}

impl PixelSettings {
    /// What most processors use for the settings that a checkpoint leaves out.
    pub fn defaults() -> Value {
        let half = [0.5; 3];
        json!({"resample": 3, "do_rescale": true, "rescale_factor": 1.0 / 255.0, "do_normalize": true, "image_mean": half, "image_std": half})
    }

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

    /// The patches of one image, row by row.
    pub fn patches(&self, image: &RgbImage, patch: usize) -> Result<Patches> {
        self.patches_in_order(&[image], patch, row_major)
    }

    /// The patches that `order` names in the grid, each ordered by channel, frame, y and x as a
    /// convolution's weights are. Pixels past the last whole patch are dropped, as it drops them.
    pub fn patches_in_order<Cells: Iterator<Item = Size>>(
        &self,
        frames: &[&RgbImage],
        patch: usize,
        order: impl FnOnce(Size) -> Cells,
    ) -> Result<Patches> {
        let (width, levels) = (frames[0].width() as usize, self.levels());
        let grid = (width / patch, frames[0].height() as usize / patch);
        let mut values = Vec::with_capacity(frames.len() * frames[0].len());
        for (column, row) in order(grid) {
            for (channel, levels) in levels.iter().enumerate() {
                for frame in frames {
                    for line in frame.as_chunks::<3>().0[row * patch * width..]
                        .chunks_exact(width)
                        .take(patch)
                    {
                        values.extend(
                            line[column * patch..][..patch]
                                .iter()
                                .map(|pixel| levels[usize::from(pixel[channel])]),
                        );
                    }
                }
            }
        }
        Ok(Patches {
            values: Tensor::from_vec(values, ((), 3 * frames.len() * patch * patch), &Device::Cpu)?,
            grid,
        })
    }
}

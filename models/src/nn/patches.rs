//! How a processor's settings turn 8-bit pictures into the patches that a vision tower reads.

use std::ops::Range;

use candle_core::Tensor;
use serde::{Deserialize, Deserializer};
use vlrig_kernels::{Filter, Kernels, PatchLayout, resize_rgb};
use vlrig_media::RgbImage;

use crate::types::{Result, Size};

/// Larger frames are shrunk on the host, so that a batch waiting for the GPU stays small.
const MAX_UPLOADED_PIXELS: usize = 1920 * 1088;

/// One or more images, a row for each patch.
pub struct Patches {
    pub values: Tensor,
    /// The columns and rows of patches in each image.
    pub grid: Size,
    /// The same for each in turn. They differ only for a family that says so.
    pub grids: Vec<Size>,
}

impl Patches {
    /// Each image's.
    pub fn rows(&self) -> impl Iterator<Item = Range<usize>> {
        self.grids.iter().scan(0, |first, (columns, rows)| {
            *first += columns * rows;
            Some(*first - columns * rows..*first)
        })
    }

    pub fn per_image(&self) -> usize {
        self.grid.0 * self.grid.1
    }

    pub fn images(&self) -> usize {
        self.grids.len()
    }

    /// A copy of `rows: [patches, n]` for each image.
    pub fn for_each_image(&self, rows: &Tensor) -> Result<Tensor> {
        Ok(Tensor::cat(&vec![rows; self.images()], 0)?)
    }
}

/// One input of a tower, still in 8 bits.
pub struct Pixels {
    frames: Vec<u8>,
    pub layout: PatchLayout,
}

/// Inputs on their way to the device.
///
/// For a CPU, the caller's thread makes the patches, beside the model's work. A GPU is sent the
/// 8-bit frames, which are a fraction of the size, and makes them itself.
#[derive(Default)]
pub struct Staged {
    made: Vec<Tensor>,
    waiting: Vec<Pixels>,
    grids: Vec<Size>,
}

impl FromIterator<Self> for Staged {
    fn from_iter<T: IntoIterator<Item = Self>>(parts: T) -> Self {
        parts.into_iter().fold(Self::default(), |mut all, part| {
            all.made.extend(part.made);
            all.waiting.extend(part.waiting);
            all.grids.extend(part.grids);
            all
        })
    }
}

impl Staged {
    /// `cpu` is given if the model runs on the CPU.
    pub fn add(&mut self, mut pixels: Pixels, cpu: Option<&Kernels>) -> Result<()> {
        let PatchLayout {
            from, to, filter, ..
        } = pixels.layout;
        self.grids.push(pixels.layout.grid());
        if let Some(kernels) = cpu {
            self.made
                .push(kernels.patchify(&pixels.frames, &pixels.layout)?);
            return Ok(());
        }
        if from.0 * from.1 > MAX_UPLOADED_PIXELS.max(to.0 * to.1) {
            pixels.frames = pixels
                .frames
                .chunks(3 * from.0 * from.1)
                .flat_map(|frame| resize_rgb(frame, from, to, filter))
                .collect();
            pixels.layout.from = to;
        }
        self.waiting.push(pixels);
        Ok(())
    }

    /// The columns and rows of patches in the first input.
    pub fn grid(&self) -> Size {
        self.grids.first().copied().unwrap_or_default()
    }

    pub fn inputs(&self) -> usize {
        self.grids.len()
    }

    pub fn patches(&self) -> usize {
        self.grids.iter().map(|grid| grid.0 * grid.1).sum()
    }

    /// The patches of `batch`. It runs on the engine's thread.
    pub fn upload<'a>(
        batch: impl IntoIterator<Item = &'a Self>,
        kernels: &Kernels,
    ) -> Result<Patches> {
        let (mut made, mut grids) = (Vec::new(), Vec::new());
        for staged in batch {
            made.extend_from_slice(&staged.made);
            for Pixels { frames, layout } in &staged.waiting {
                made.push(kernels.patchify(frames, layout)?);
            }
            grids.extend_from_slice(&staged.grids);
        }
        Ok(Patches {
            values: Tensor::cat(&made, 0)?,
            grid: grids[0],
            grids,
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
    /// What a tower reads for a `level` from 0 to 255.
    pub fn normalise(&self, level: f64, channel: usize) -> f32 {
        let value = match self.do_rescale {
            true => level * self.rescale_factor,
            false => level,
        };
        match self.do_normalize {
            true => ((value - self.image_mean[channel]) / self.image_std[channel]) as f32,
            false => value as f32,
        }
    }

    /// Frames of one size, to be resized to `to` and cut as a plain convolution would cut one.
    /// A family may amend the layout.
    pub fn pixels(&self, frames: &[RgbImage], to: Size, patch: usize) -> Pixels {
        let levels = Box::new(
            [0, 1, 2]
                .map(|channel| std::array::from_fn(|level| self.normalise(level as f64, channel))),
        );
        let layout = PatchLayout {
            from: (frames[0].width() as usize, frames[0].height() as usize),
            to,
            filter: self.resample,
            levels,
            patch,
            block: 1,
            depth: 1,
            channels_last: false,
        };
        Pixels {
            frames: frames
                .iter()
                .map(|frame| frame.as_raw().as_slice())
                .collect::<Vec<_>>()
                .concat(),
            layout,
        }
    }
}

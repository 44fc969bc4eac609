//! Channels-last feature maps, with the convolutions and resizing that dense heads need.
//!
//! A map is a matrix with one row a pixel, so norms, activations and 1×1 convolutions are the
//! ordinary row operations. Anything that would multiply a map's memory works on a band of rows at
//! a time.

use std::ops::Range;

use candle_core::{DType, Tensor};
use vlrig_kernels::{Activation, Kernels, Linear, StoredMatrix};

use crate::checkpoint::Weights;
use crate::nn::layers::ZERO_ROW;
use crate::types::{Result, Size};

/// One image's features.
#[derive(Clone)]
pub struct Map {
    /// `[height * width, channels]`, row by row.
    pub values: Tensor,
    pub size: Size,
}

/// Where a resized map's outermost samples lie.
#[derive(Clone, Copy)]
pub enum Corners {
    /// On the original's outermost samples: torch's `align_corners=True`.
    Aligned,
    /// Half a new pixel inside the original's edges: `align_corners=False`.
    HalfPixel,
}

impl Corners {
    /// The two inputs around each output on one axis, and the second's share.
    fn taps(self, from: usize, to: usize) -> Vec<(u32, u32, f32)> {
        let tap = |output: usize| {
            let at = match self {
                Self::Aligned => (from - 1) as f32 / (to - 1).max(1) as f32 * output as f32,
                Self::HalfPixel => (from as f32 / to as f32 * (output as f32 + 0.5) - 0.5).max(0.0),
            };
            let low = (at as usize).min(from - 1);
            (low as u32, (low + 1).min(from - 1) as u32, at - low as f32)
        };
        (0..to).map(tap).collect()
    }
}

impl Map {
    pub fn new(values: Tensor, size: Size) -> Self {
        Self { values, size }
    }

    /// Other values for the same pixels.
    pub fn with(&self, values: Tensor) -> Self {
        Self::new(values, self.size)
    }

    pub fn channels(&self) -> usize {
        self.values.dims()[1]
    }

    /// torch's bilinear `interpolate`, without antialiasing.
    pub fn bilinear(&self, to: Size, corners: Corners) -> Result<Self> {
        if to == self.size {
            return Ok(self.clone());
        }
        let (across, down) = (
            corners.taps(self.size.0, to.0),
            corners.taps(self.size.1, to.1),
        );
        let grid = self.values.reshape((self.size.1, self.size.0, ()))?;
        self.by_bands(to, to.0.max(self.size.0) * self.channels(), |rows| {
            let (top, bottom) = (down[rows.start].0, down[rows.end - 1].1);
            let band = grid.narrow(0, top as usize, (bottom - top + 1) as usize)?;
            let down: Vec<_> = down[rows]
                .iter()
                .map(|&(low, high, share)| (low - top, high - top, share))
                .collect();
            let widened = blend(&band.to_dtype(DType::F32)?, 1, &across)?;
            Ok(blend(&widened, 0, &down)?
                .to_dtype(self.values.dtype())?
                .flatten_to(1)?)
        })
    }

    /// torch's `nearest`.
    pub fn nearest(&self, to: Size) -> Result<Self> {
        let (width, height) = self.size;
        let pixels = (0..to.1).flat_map(|y| {
            (0..to.0).map(move |x| (y * height / to.1 * width + x * width / to.0) as u32)
        });
        Ok(Self::new(self.gather(pixels)?, to))
    }

    fn gather(&self, pixels: impl Iterator<Item = u32>) -> Result<Tensor> {
        let pixels = Tensor::from_iter(pixels, self.values.device())?;
        Ok(self.values.contiguous()?.index_select(&pixels, 0)?)
    }

    /// A map of size `to`, made a band of rows at a time. A row takes `scratch` values to make.
    fn by_bands(
        &self,
        to: Size,
        scratch: usize,
        make: impl Fn(Range<usize>) -> Result<Tensor>,
    ) -> Result<Self> {
        // A CPU wants a band to stay in its caches, and a GPU wants few launches.
        let most = match self.values.device().is_cpu() {
            true => 1 << 20,
            false => 1 << 26,
        };
        let height = (most / scratch).clamp(1, to.1);
        let first = make(0..height)?;
        if height == to.1 {
            return Ok(Self::new(first, to));
        }
        let values = Tensor::zeros((to.0 * to.1, first.dim(1)?), first.dtype(), first.device())?;
        values.slice_set(&first, 0, 0)?;
        for top in (height..to.1).step_by(height) {
            values.slice_set(&make(top..to.1.min(top + height))?, 0, top * to.0)?;
        }
        Ok(Self::new(values, to))
    }
}

/// Interpolates `grid: [rows, columns, channels]` along one of its first two axes.
fn blend(grid: &Tensor, axis: usize, taps: &[(u32, u32, f32)]) -> Result<Tensor> {
    let (grid, device) = (grid.contiguous()?, grid.device());
    let low = Tensor::from_iter(taps.iter().map(|tap| tap.0), device)?;
    let high = Tensor::from_iter(taps.iter().map(|tap| tap.1), device)?;
    let mut shape = [1; 3];
    shape[axis] = taps.len();
    let share = Tensor::from_iter(taps.iter().map(|tap| tap.2), device)?.reshape(&shape)?;
    let low = grid.index_select(&low, axis)?;
    Ok(((grid.index_select(&high, axis)? - &low)?.broadcast_mul(&share)? + low)?)
}

/// A layer over a matrix that was computed at load time, `[outputs, inputs]`, and its bias.
pub fn derived_linear(kernels: &Kernels, weight: &Tensor, bias: Option<&Tensor>) -> Result<Linear> {
    let (outputs, inputs) = weight.dims2()?;
    let values: Vec<f32> = weight.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?;
    let bytes: Vec<_> = values.into_iter().map(f32::to_le_bytes).collect();
    let matrix = StoredMatrix {
        dtype: DType::F32,
        outputs,
        inputs,
        bytes: bytes.as_flattened(),
    };
    let bias = bias
        .map(|bias| bias.to_dtype(kernels.dtype()))
        .transpose()?;
    Ok(kernels.linear(&[matrix], bias.as_ref())?)
}

/// torch's `Conv2d` with an odd square kernel and `padding = side / 2`.
pub struct Conv {
    linear: Linear,
    side: usize,
    stride: usize,
}

impl Conv {
    /// With a stride of one; see [`Self::strided`].
    pub fn load(
        weights: &Weights,
        name: &str,
        (inputs, outputs): (usize, usize),
        side: usize,
        bias: bool,
    ) -> Result<Self> {
        let weights = weights.at(name);
        let weight = weights.tensor_f32("weight", &[outputs, inputs, side, side])?;
        let bias = bias.then(|| weights.tensor_f32("bias", &[outputs]));
        Self::new(weights.kernels, &weight, bias.transpose()?.as_ref())
    }

    /// `weight` is `[outputs, inputs, side, side]`.
    pub fn new(kernels: &Kernels, weight: &Tensor, bias: Option<&Tensor>) -> Result<Self> {
        let by_pixel = weight.permute((0, 2, 3, 1))?.flatten_from(1)?;
        Ok(Self {
            linear: derived_linear(kernels, &by_pixel, bias)?,
            side: weight.dim(2)?,
            stride: 1,
        })
    }

    pub fn strided(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    pub fn forward(&self, x: &Map) -> Result<Map> {
        self.apply(x, |windows, _| self.linear.forward(windows))
    }

    /// `activation(self(x))`.
    pub fn forward_activated(&self, x: &Map, activation: Activation) -> Result<Map> {
        self.apply(x, |windows, _| {
            self.linear.forward_activated(windows, activation)
        })
    }

    /// `residual + self(x)`.
    pub fn forward_added(&self, x: &Map, residual: &Map) -> Result<Map> {
        self.apply(x, |windows, first| {
            let residual = residual.values.narrow(0, first, windows.dim(0)?)?;
            self.linear.forward_added(windows, &residual)
        })
    }

    /// `product` is given some outputs' windows, one a row, and the index of the first.
    fn apply(
        &self,
        x: &Map,
        product: impl Fn(&Tensor, usize) -> candle_core::Result<Tensor>,
    ) -> Result<Map> {
        let (side, stride, (width, height)) = (self.side, self.stride, x.size);
        if side == 1 && stride == 1 {
            return Ok(x.with(product(&x.values, 0)?));
        }
        let x = x.with(x.values.contiguous()?);
        let (to, window) = (
            (width.div_ceil(stride), height.div_ceil(stride)),
            side * side * x.channels(),
        );
        // Before the first row or column, this wraps round to far past the last.
        let reach =
            |output: usize| (0..side).map(move |at| (output * stride + at).wrapping_sub(side / 2));
        x.by_bands(to, to.0 * window, |rows| {
            let mut pixels = Vec::with_capacity(rows.len() * to.0 * side * side);
            for (row, column) in rows.clone().flat_map(|y| (0..to.0).map(move |x| (y, x))) {
                for y in reach(row) {
                    pixels.extend(reach(column).map(|x| match x < width && y < height {
                        true => (y * width + x) as u32,
                        false => ZERO_ROW,
                    }));
                }
            }
            let windows = x.gather(pixels.into_iter())?.reshape(((), window))?;
            Ok(product(&windows, rows.start * to.0)?)
        })
    }
}

/// torch's `ConvTranspose2d` with a kernel as large as its stride: each pixel becomes a square.
pub struct Upconv {
    linear: Linear,
    factor: usize,
    outputs: usize,
}

impl Upconv {
    pub fn load(
        weights: &Weights,
        name: &str,
        (inputs, outputs): (usize, usize),
        factor: usize,
        bias: bool,
    ) -> Result<Self> {
        let weights = weights.at(name);
        let weight = weights.tensor_f32("weight", &[inputs, outputs, factor, factor])?;
        let bias = match bias {
            true => Some(
                weights
                    .tensor_f32("bias", &[outputs])?
                    .repeat(factor * factor)?,
            ),
            false => None,
        };
        let by_pixel = weight.permute((2, 3, 1, 0))?.flatten_to(2)?;
        Ok(Self {
            linear: derived_linear(weights.kernels, &by_pixel, bias.as_ref())?,
            factor,
            outputs,
        })
    }

    pub fn forward(&self, x: &Map) -> Result<Map> {
        self.spread(&self.linear.forward(&x.values)?, x.size)
    }

    /// `activation(self(x))`.
    pub fn forward_activated(&self, x: &Map, activation: Activation) -> Result<Map> {
        self.spread(
            &self.linear.forward_activated(&x.values, activation)?,
            x.size,
        )
    }

    /// From a row for each square to a row for each of the squares' pixels.
    fn spread(&self, squares: &Tensor, (width, height): Size) -> Result<Map> {
        let factor = self.factor;
        let values = squares
            .reshape((height, width, factor, factor * self.outputs))?
            .transpose(1, 2)?
            .reshape(((), self.outputs))?;
        Ok(Map::new(values, (width * factor, height * factor)))
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    fn waves(shape: &[usize]) -> Tensor {
        let values = (0..shape.iter().product()).map(|at: usize| (at as f32 * 0.731).sin());
        let values = Tensor::from_iter(values, &Device::Cpu).unwrap();
        values.reshape(shape).unwrap()
    }

    fn channels_first(map: &Map) -> Tensor {
        let (width, height) = map.size;
        let planes = map.values.t().unwrap();
        planes.reshape((1, (), height, width)).unwrap()
    }

    fn gap(map: &Map, expected: &Tensor) -> f32 {
        let gaps = (channels_first(map) - expected).unwrap().abs().unwrap();
        gaps.max_all().unwrap().to_scalar().unwrap()
    }

    #[test]
    fn convolutions_equal_candles_across_bands() {
        let (x, weight) = (
            Map::new(waves(&[131 * 257, 16]), (131, 257)),
            waves(&[3, 16, 3, 3]),
        );
        for stride in [1, 2] {
            let conv = Conv::new(&Kernels::cpu(), &weight, None).unwrap();
            let (conv, planes) = (conv.strided(stride), channels_first(&x));
            let expected = planes.conv2d(&weight, 1, stride, 1, 1).unwrap();
            let y = conv.forward(&x).unwrap();
            assert!(gap(&y, &expected) < 1e-4);
            let doubled = conv.forward_added(&x, &y).unwrap();
            assert!(gap(&doubled, &(expected * 2.0).unwrap()) < 1e-4);
        }
    }

    #[test]
    fn resizing_equals_candles_across_bands() {
        let x = Map::new(waves(&[37 * 53, 64]), (37, 53));
        let planes = channels_first(&x);
        for to in [(130, 201), (20, 31)] {
            for (corners, aligned) in [(Corners::Aligned, true), (Corners::HalfPixel, false)] {
                let expected = planes.upsample_bilinear2d(to.1, to.0, aligned).unwrap();
                assert!(gap(&x.bilinear(to, corners).unwrap(), &expected) < 1e-4);
            }
        }
        let expected = planes.upsample_nearest2d(106, 74).unwrap();
        assert_eq!(gap(&x.nearest((74, 106)).unwrap(), &expected), 0.0);
    }
}

//! Quantised weights and experts on the device, and the launches that use them.

use std::borrow::Cow;

use bytemuck::cast_slice;
use candle_core::{DType, Result, Tensor};
use half::bf16;

use super::kernel::{
    CombineArgs, DequantizeArgs, GatherArgs, Kernel, QuantizedGemmArgs, QuantizedWeights,
    RouteArgs, SortArgs,
};
use super::{Call, Gpu};
use crate::types::{ExpertInputs, QuantFormat, UNIT, WeightMatrix};

const WARP: usize = 32;
const WARPS: usize = 8;
/// The rows in a tile of each of the two kernels.
const TILE_ROWS: [usize; 2] = [8, 32];
/// With more rows than this, arithmetic bounds a product, and cuBLAS is better at that.
const MAX_DIRECT_ROWS: usize = 64;
/// How much of a matrix is in bf16 at a time. The memory plan's scratch space covers it.
const WIDENED_BYTES: usize = 32 << 20;
/// The code of experts that are in bf16.
const UNQUANTIZED: usize = 5;

/// One matrix, or one of the same shape for each expert.
pub struct DeviceCodes {
    format: Option<QuantFormat>,
    outputs: usize,
    inputs: usize,
    codes: Tensor,
    scales: Option<Tensor>,
}

/// An unquantised matrix becomes bf16, with each row padded to whole units.
fn codes_of<'a>(part: &WeightMatrix<'a>) -> Cow<'a, [u8]> {
    let (outputs, inputs) = part.shape();
    match part {
        WeightMatrix::Quantized(matrix) => cast_slice(&matrix.codes).into(),
        WeightMatrix::Dense(matrix)
            if matrix.dtype == DType::BF16 && inputs.is_multiple_of(UNIT) =>
        {
            matrix.bytes.into()
        }
        WeightMatrix::Dense(_) => {
            let mut values = vec![0.0; inputs.next_multiple_of(UNIT)];
            let mut bytes = Vec::with_capacity(2 * outputs * values.len());
            for row in 0..outputs {
                part.read_row(row, &mut values[..inputs]);
                bytes.extend(
                    values
                        .iter()
                        .flat_map(|it| bf16::from_f32(*it).to_le_bytes()),
                );
            }
            bytes.into()
        }
    }
}

impl DeviceCodes {
    /// `parts` are alike, and lie one below the other in `count` matrices.
    pub fn new(gpu: &Gpu, parts: &[WeightMatrix], count: usize) -> Result<Self> {
        let inputs = parts[0].shape().1;
        let codes = Vec::from_iter(parts.iter().map(codes_of));
        let codes = Vec::from_iter(codes.iter().map(AsRef::as_ref));
        let scales = parts.iter().filter_map(|part| part.quantized());
        let scales = Vec::from_iter(scales.map(|matrix| cast_slice(&matrix.scales)));
        let upload = |parts: &[&[u8]]| gpu.upload(parts, DType::U32);
        Ok(Self {
            format: parts[0].quantized().map(|matrix| matrix.format),
            outputs: parts.iter().map(|part| part.shape().0).sum::<usize>() / count,
            inputs,
            codes: upload(&codes)?,
            scales: (!scales.is_empty()).then(|| upload(&scales)).transpose()?,
        })
    }

    fn units(&self) -> usize {
        let padded = (self.format).map_or(self.inputs, |format| format.padded(self.inputs));
        padded.div_ceil(UNIT)
    }
}

impl Call<'_> {
    fn weights(&mut self, weights: &DeviceCodes) -> Result<QuantizedWeights> {
        let format = weights.format;
        Ok(QuantizedWeights {
            codes: self.ptr(&weights.codes)?,
            scales: self.ptr(&weights.scales)?,
            outputs: weights.outputs,
            inputs: weights.inputs,
            units: weights.units(),
            code: format.map_or(UNQUANTIZED, |format| format.code as usize),
            group_shift: format.map_or(0, |format| format.group_size.ilog2() as usize),
            has_offsets: format.is_some_and(|format| format.has_offsets).into(),
        })
    }
}

/// Which experts the tokens go to. A choice is one expert for one token.
pub struct Routes {
    top_k: usize,
    /// For each choice, its share of the token's output.
    shares: Tensor,
    /// The choices, sorted by expert, and the tiles that they are cut into.
    order: Tensor,
    tiles: Tensor,
    tile_rows: usize,
}

impl Gpu {
    /// Writes `x weightsᵀ` to `out`, which may be some columns of a wider matrix.
    pub fn quantized_gemm(&self, out: &Tensor, x: &Tensor, weights: &DeviceCodes) -> Result<()> {
        let DeviceCodes {
            outputs, inputs, ..
        } = *weights;
        if x.dim(0)? <= MAX_DIRECT_ROWS {
            return self.direct_gemm(out, x, weights, None);
        }
        let slices = (2 * outputs * inputs).div_ceil(WIDENED_BYTES);
        let height = outputs.div_ceil(slices).next_multiple_of(64).min(outputs);
        let scratch = self.output((height, inputs), DType::BF16)?;
        for first_row in (0..outputs).step_by(height) {
            let rows = height.min(outputs - first_row);
            let (widened, mut call) = (scratch.narrow(0, 0, rows)?, self.call());
            let args = DequantizeArgs {
                out: call.rows(&widened)?,
                weights: call.weights(weights)?,
                first_row,
                rows,
            };
            call.launch_over(Kernel::Dequantize(args), rows * weights.units(), 256)?;
            self.gemm_into(&out.narrow(1, first_row, rows)?, x, &widened)?;
        }
        Ok(())
    }

    fn direct_gemm(
        &self,
        out: &Tensor,
        x: &Tensor,
        weights: &DeviceCodes,
        routes: Option<&Routes>,
    ) -> Result<()> {
        let rows = out.dim(0)?;
        let (tile_rows, tiles) = match routes {
            Some(routes) => (routes.tile_rows, routes.tiles.dim(0)?),
            None => (tile_rows(rows), rows.div_ceil(tile_rows(rows))),
        };
        // Warps share a row's inputs out only while the GPU would otherwise have too few of them.
        let (strips, wanted) = (
            weights.outputs.div_ceil(16),
            32 * self.driver.multiprocessors(),
        );
        let splits = (wanted / (strips * tiles).max(1)).min(weights.units().div_ceil(4));
        let splits = 1 << splits.clamp(1, WARPS).ilog2();
        let mut call = self.call();
        let args = QuantizedGemmArgs {
            out: call.rows(out)?,
            x: call.rows(x)?,
            weights: call.weights(weights)?,
            expert_tiles: call.ptr(routes.map(|routes| &routes.tiles))?,
            order: call.ptr(routes.map(|routes| &routes.order))?,
            rows,
            repeats: rows / x.dim(0)?.max(1),
            splits,
        };
        let kernel = match tile_rows {
            8 => Kernel::QuantizedGemm8(args),
            _ => Kernel::QuantizedGemm32(args),
        };
        let warps = WARPS.min(strips * splits);
        let (grid, threads) = ([strips.div_ceil(warps / splits), tiles, 1], warps * WARP);
        call.launch(
            kernel,
            grid,
            threads,
            threads * tile_rows / 2 * size_of::<f32>(),
        )
    }

    pub fn gather_columns(&self, x: &Tensor, order: &Tensor) -> Result<Tensor> {
        let ((rows, width), out) = (x.dims2()?, self.output(x.shape(), DType::BF16)?);
        let mut call = self.call();
        let args = GatherArgs {
            out: call.rows(&out)?,
            x: call.rows(x)?,
            order: call.ptr(order)?,
            rows,
            width,
        };
        call.launch_over(Kernel::GatherColumns(args), rows * width, 256)?;
        Ok(out)
    }

    pub fn route(&self, logits: &Tensor, top_k: usize, scales: Option<&Tensor>) -> Result<Routes> {
        let (rows, experts) = logits.dims2()?;
        let choices = rows * top_k;
        let tile_rows = tile_rows(rows.min(2 * choices / experts));
        // Only an expert's last tile can be partly empty.
        let tile_count = choices.min(choices / tile_rows + experts);
        let chosen = self.output(choices, DType::U32)?;
        let routes = Routes {
            top_k,
            shares: self.output(choices, DType::F32)?,
            order: self.output(choices, DType::U32)?,
            tiles: self.output((tile_count, 3), DType::U32)?,
            tile_rows,
        };
        let mut call = self.call();
        let args = RouteArgs {
            chosen: call.ptr(&chosen)?,
            shares: call.ptr(&routes.shares)?,
            logits: call.rows(logits)?,
            scales: call.ptr(scales)?,
            rows,
            experts,
            top_k,
        };
        call.launch_over(Kernel::Route(args), rows * WARP, 128)?;
        let mut call = self.call();
        let args = SortArgs {
            order: call.ptr(&routes.order)?,
            expert_tiles: call.ptr(&routes.tiles)?,
            chosen: call.ptr(&chosen)?,
            choices,
            experts,
            tile_rows,
            tile_count,
        };
        let threads = experts.next_multiple_of(WARP);
        call.launch(Kernel::SortByExpert(args), [1, 1, 1], threads, 4 * threads)?;
        Ok(routes)
    }

    /// A row for each choice, by its expert. `x` has a row for each token or for each choice.
    pub fn expert_gemm(
        &self,
        x: &Tensor,
        weights: &DeviceCodes,
        routes: &Routes,
    ) -> Result<Tensor> {
        let out = self.output((routes.order.dim(0)?, weights.outputs), DType::BF16)?;
        self.direct_gemm(&out, x, weights, Some(routes))?;
        Ok(out)
    }

    pub fn combine(
        &self,
        by_choice: &Tensor,
        routes: &Routes,
        inputs: &ExpertInputs,
    ) -> Result<Tensor> {
        let ((rows, width), mut call) = (inputs.x.dims2()?, self.call());
        let out = self.output((rows, width), DType::BF16)?;
        let args = CombineArgs {
            out: call.rows(&out)?,
            x: call.rows(by_choice)?,
            residual: call.rows(inputs.residual)?,
            shared: call.rows(inputs.shared.map(|(output, _)| output))?,
            shared_gate: call.rows(inputs.shared.map(|(_, gate)| gate))?,
            shares: call.ptr(&routes.shares)?,
            rows,
            width,
            top_k: routes.top_k,
        };
        call.launch_over(Kernel::CombineExperts(args), rows * width.div_ceil(8), 256)?;
        Ok(out)
    }
}

/// For a matrix that gets about so many rows.
fn tile_rows(rows: usize) -> usize {
    TILE_ROWS[usize::from(rows > TILE_ROWS[0])]
}

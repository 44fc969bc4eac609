//! The launches of the kernels that have no file of their own. `Kernels` has checked the shapes.

use bytemuck::cast_slice;
use candle_core::{DType, Result, Tensor};

use super::kernel::{
    self, AcrossArgs, HeadArgs, Kernel, MapArgs, NormArgs, PatchArgs, RelativeArgs, SampleArgs,
};
use super::{Call, Gpu};
use crate::types::{
    Activation, HeadSteps, NewKv, NormWeights, PatchLayout, Penalty, Places, SamplingParams, Taps,
};

const WARP: usize = 32;
/// What a reduction over a block needs.
const REDUCTION_BYTES: usize = 4 * WARP;
const SAMPLE_THREADS: usize = 512;

/// `clamp((activation(x + bias) * times + plus) * factor)`; each step is optional.
#[derive(Default)]
pub struct Map<'a> {
    pub bias: Option<&'a Tensor>,
    pub activation: Option<Activation>,
    pub times: Option<&'a Tensor>,
    pub plus: Option<&'a Tensor>,
    pub factor: Option<f32>,
    pub bounds: Option<(f32, f32)>,
}

impl Gpu {
    pub fn map(&self, x: &Tensor, map: Map) -> Result<Tensor> {
        self.map_into(self.output(x.shape(), DType::BF16)?, x, map)
    }

    pub fn map_into(&self, out: Tensor, x: &Tensor, map: Map) -> Result<Tensor> {
        let activation = map.activation.map_or(0, |activation| match activation {
            Activation::Gelu => 1,
            Activation::GeluTanh => 2,
            Activation::QuickGelu => 3,
            Activation::Silu => 4,
            Activation::Sigmoid => 5,
            Activation::Relu => 6,
        });
        let ((rows, width), (low, high)) = (
            x.dims2()?,
            map.bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY)),
        );
        let mut call = self.call();
        let args = MapArgs {
            out: call.rows(&out)?,
            x: call.rows(x)?,
            times: call.rows(map.times)?,
            plus: call.rows(map.plus)?,
            bias: call.ptr(map.bias)?,
            rows,
            width,
            activation,
            factor: map.factor.unwrap_or(1.0).into(),
            low: low.into(),
            high: high.into(),
        };
        call.launch_over(Kernel::MapRows(args), rows * width.div_ceil(8), 256)?;
        Ok(out)
    }

    /// With `added` as (residual, bias), `x` first becomes the sum of all three, in place.
    pub fn norm(
        &self,
        x: &Tensor,
        norm: &NormWeights,
        added: Option<(&Tensor, Option<&Tensor>)>,
    ) -> Result<Tensor> {
        let ((rows, width), out) = (x.dims2()?, self.output(x.shape(), DType::BF16)?);
        let mut call = self.call();
        let args = NormArgs {
            out: call.rows(&out)?,
            x: call.rows(x)?,
            residual: call.rows(added.map(|(residual, _)| residual))?,
            x_bias: call.ptr(added.and_then(|(_, bias)| bias))?,
            weight: call.ptr(&norm.weight)?,
            bias: call.ptr(&norm.bias)?,
            width,
            eps: norm.eps.into(),
        };
        let threads = width.div_ceil(8).next_multiple_of(WARP).min(256);
        call.launch(
            Kernel::NormRows(args),
            [rows, 1, 1],
            threads,
            REDUCTION_BYTES,
        )?;
        Ok(out)
    }

    pub fn prepare_heads(
        &self,
        q: &Tensor,
        kv: Option<&NewKv>,
        steps: &HeadSteps,
    ) -> Result<Tensor> {
        let ((tokens, width), out) = (q.dims2()?, self.output(q.shape(), DType::BF16)?);
        let (q_heads, kv_heads) = (
            width / steps.dim,
            kv.map_or(0, |kv| kv.k.dims()[1] / steps.dim),
        );
        let mut call = self.call();
        let args = HeadArgs {
            q_out: call.rows(&out)?,
            q: call.rows(q)?,
            k: call.rows(kv.map(|kv| kv.k))?,
            v: call.rows(kv.map(|kv| kv.v))?,
            keys: call.rows(kv.map(|kv| kv.keys))?,
            values: call.rows(kv.map(|kv| kv.values))?,
            slots: call.ptr(kv.and_then(|kv| kv.slots.table()))?,
            q_weight: call.ptr(steps.q_norm)?,
            k_weight: call.ptr(steps.k_norm)?,
            cos: call.ptr(steps.cos)?,
            sin: call.ptr(steps.sin)?,
            tokens,
            q_heads,
            kv_heads,
            dim: steps.dim,
            pairs: steps.cos.dim(1)?,
            value_norm: steps.value_norm.into(),
            eps: steps.eps.into(),
        };
        let warps = tokens * (q_heads + 2 * kv_heads);
        call.launch_over(Kernel::PrepareHeads(args), warps * WARP, 128)?;
        Ok(out)
    }

    pub fn relative_terms(&self, q: &Tensor, offsets: &Tensor, places: &Places) -> Result<Tensor> {
        let ((queries, width), dim) = (q.dims2()?, offsets.dim(1)?);
        let out = self.output((queries, width / dim * places.side), DType::BF16)?;
        let mut call = self.call();
        let args = RelativeArgs {
            out: call.rows(&out)?,
            q: call.rows(q)?,
            offsets: call.rows(offsets)?,
            places: call.ptr(&places.table)?,
            queries,
            heads: width / dim,
            dim,
            side: places.side,
        };
        call.launch_over(Kernel::RelativeTerms(args), out.elem_count(), 256)?;
        Ok(out)
    }

    pub fn patchify(&self, pixels: &[u8], layout: &PatchLayout) -> Result<Tensor> {
        let PatchLayout {
            from,
            to,
            patch,
            block,
            depth,
            ..
        } = *layout;
        let frames = pixels.len() / (3 * from.0 * from.1);
        let across = self.output(frames * from.1 * to.0 * 3, DType::U8)?;
        let mut call = self.call();
        let args = AcrossArgs {
            out: call.ptr(&across)?,
            pixels: call.ptr(&Tensor::from_slice(pixels, pixels.len(), &self.device)?)?,
            taps: call.taps(&Taps::new(from.0, to.0, layout.filter))?,
            values: across.elem_count(),
            width: from.0,
            new_width: to.0,
        };
        call.launch_over(Kernel::ResizeAcross(args), across.elem_count(), 256)?;

        let out = self.output(layout.shape(), DType::BF16)?;
        let mut call = self.call();
        let args = PatchArgs {
            out: call.ptr(&out)?,
            pixels: call.ptr(&across)?,
            taps: call.taps(&Taps::new(from.1, to.1, layout.filter))?,
            levels: call.ptr(&Tensor::new(layout.levels.as_flattened(), &self.device)?)?,
            values: out.elem_count(),
            frames,
            width: to.0,
            height: from.1,
            patch,
            block,
            depth,
            channels_last: layout.channels_last.into(),
        };
        call.launch_over(Kernel::Patchify(args), out.elem_count(), 256)?;
        Ok(out)
    }

    pub fn sample(
        &self,
        logits: &Tensor,
        draws: &[(SamplingParams, Vec<Penalty>)],
    ) -> Result<Vec<(u32, f32)>> {
        let (mut params, mut penalties, count) = (Vec::new(), Vec::new(), logits.dim(1)?);
        for (row, own) in draws {
            let first_penalty = penalties.len() as u32;
            let own = own.iter().filter(|it| (it.token as usize) < count);
            penalties.extend(own.map(|penalty| kernel::Penalty {
                token: penalty.token,
                repetition: penalty.repetition,
                subtracted: penalty.subtracted,
                original: 0.0,
            }));
            params.push(kernel::SamplingParams {
                temperature: row.temperature,
                top_k: row.top_k as f32,
                top_p: row.top_p,
                uniform: row.uniform,
                first_penalty,
                end_penalty: penalties.len() as u32,
            });
        }
        let upload = |words: &[u32]| Tensor::new(words, &self.device);
        let penalties = (!penalties.is_empty()).then(|| upload(cast_slice(&penalties)));
        let out = self.output(2 * params.len(), DType::F32)?;
        let mut call = self.call();
        let args = SampleArgs {
            out: call.ptr(&out)?,
            logits: call.ptr(&logits.contiguous()?)?,
            params: call.ptr(&upload(cast_slice(&params))?)?,
            penalties: call.ptr(&penalties.transpose()?)?,
            count,
        };
        call.launch(
            Kernel::Sample(args),
            [params.len(), 1, 1],
            SAMPLE_THREADS,
            REDUCTION_BYTES + 4 * SAMPLE_THREADS,
        )?;
        download_pairs(&out)
    }
}

fn download_pairs(pairs: &Tensor) -> Result<Vec<(u32, f32)>> {
    Ok(pairs
        .to_vec1::<f32>()?
        .as_chunks()
        .0
        .iter()
        .map(|&[index, value]| (index as u32, value))
        .collect())
}

impl Call<'_> {
    fn taps(&mut self, taps: &Taps) -> Result<kernel::Taps> {
        let stride = 2 + taps
            .outputs
            .iter()
            .map(|(_, weights)| weights.len())
            .max()
            .unwrap_or(0);
        let entries = taps.outputs.iter().flat_map(|(first, weights)| {
            let weights_in_bits = weights
                .iter()
                .map(|&weight| i32::from(weight).cast_unsigned());
            [*first as u32, weights.len() as u32]
                .into_iter()
                .chain(weights_in_bits)
                .chain(std::iter::repeat(0))
                .take(stride)
        });
        let table = Tensor::from_iter(entries, &self.gpu.device)?;
        Ok(kernel::Taps {
            table: self.ptr(&table)?,
            stride,
            fraction_bits: taps.fraction_bits as usize,
        })
    }
}

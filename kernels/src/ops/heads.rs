//! What lies between a projection and attention: norms by head, rotary positions, and the write of
//! new keys and values to their pool.

use std::ops::Range;

use candle_core::{Result, Tensor, bail};

use super::Kernels;
use crate::types::{HeadSteps, NewKv, NormWeights, Operation, Slots};
use crate::{cpu, reference};

impl Kernels {
    pub fn slots(&self, runs: Vec<Range<usize>>) -> Result<Slots> {
        let upload = |_| {
            Tensor::from_iter(
                runs.iter().cloned().flatten().map(|row| row as u32),
                &self.device,
            )
        };
        Ok(Slots {
            table: self.gpu.as_ref().map(upload).transpose()?,
            runs,
        })
    }

    /// Rotary positions alone, for `x: [tokens, heads * dim]`; see [`HeadSteps`].
    pub fn rope(&self, x: &Tensor, dim: usize, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        self.prepare_heads(
            x,
            None,
            &HeadSteps {
                dim,
                q_norm: None,
                k_norm: None,
                value_norm: false,
                eps: 0.0,
                cos,
                sin,
            },
        )
    }

    /// Gives the finished queries, and stores the finished keys and values if there are any.
    pub fn prepare_heads(
        &self,
        q: &Tensor,
        kv: Option<&NewKv>,
        steps: &HeadSteps,
    ) -> Result<Tensor> {
        let HeadSteps {
            dim, cos, sin, eps, ..
        } = *steps;
        let (tokens, pairs) = cos.dims2()?;
        let has_heads = |x: &Tensor| {
            x.dims2()
                .is_ok_and(|(rows, width)| rows == tokens && width.is_multiple_of(dim))
        };
        let fits_pool = |NewKv {
                             k,
                             v,
                             keys,
                             values,
                             slots,
                         }: &NewKv| {
            let holds = |(rows, width)| {
                width == k.dims()[1] && slots.runs.iter().all(|run| run.end <= rows)
            };
            has_heads(k)
                && k.dims() == v.dims()
                && keys.dims() == values.dims()
                && keys.dims2().is_ok_and(holds)
                && slots.runs.iter().map(Range::len).sum::<usize>() == tokens
        };
        let norms_fit = [steps.q_norm, steps.k_norm]
            .iter()
            .flatten()
            .all(|weight| weight.dims() == [dim]);
        if !(1..=dim / 2).contains(&pairs)
            || sin.dims() != cos.dims()
            || !has_heads(q)
            || !norms_fit
            || !kv.is_none_or(fits_pool)
        {
            bail!(
                "prepare_heads: angles {:?}, queries {:?}, the norms and the pool do not fit heads of {dim}",
                cos.dims(),
                q.dims()
            );
        }
        if let Some(gpu) = self.gpu_for(Operation::PrepareHeads) {
            return gpu.prepare_heads(q, kv, steps);
        }

        let normed = |x: &Tensor, weight: Option<&Tensor>| match weight {
            Some(weight) => self
                .norm(
                    &x.reshape(((), dim))?,
                    &NormWeights {
                        weight: weight.clone(),
                        bias: None,
                        eps,
                    },
                )?
                .reshape(x.shape()),
            None => Ok(x.clone()),
        };
        let turned = |x: Tensor| match self.isa {
            Some(isa) => cpu::rows::rope(isa, &x, dim, cos, sin),
            None => reference::rope(&x, dim, cos, sin),
        };
        if let Some(NewKv {
            k,
            v,
            keys,
            values,
            slots,
        }) = kv
        {
            let ones = steps
                .value_norm
                .then(|| Tensor::ones(dim, v.dtype(), &self.device))
                .transpose()?;
            for (pool, new) in [
                (keys, turned(normed(k, steps.k_norm)?)?),
                (values, normed(v, ones.as_ref())?),
            ] {
                let mut first = 0;
                for run in &slots.runs {
                    pool.slice_set(
                        &new.narrow(0, first, run.len())?.contiguous()?,
                        0,
                        run.start,
                    )?;
                    first += run.len();
                }
            }
        }
        turned(normed(q, steps.q_norm)?)
    }
}

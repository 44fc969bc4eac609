//! The gated delta rule: linear attention whose state is one matrix a head.

use candle_core::{DType, Result, Tensor, bail};

use super::Kernels;
use crate::types::{DeltaInputs, Operation};
use crate::{cpu, reference};

impl Kernels {
    /// For each token, `S = decay S`, then `S += k ⊗ beta (v - kᵀS)`, and the output is `qᵀS`.
    ///
    /// `state` is f32 `[value heads, key dim, value dim]`. It is left as it was, so that a copy of
    /// the handle is a snapshot; the results are the outputs and the new state.
    pub fn delta_rule(&self, inputs: &DeltaInputs, state: &Tensor) -> Result<(Tensor, Tensor)> {
        let DeltaInputs {
            q,
            k,
            v,
            decay,
            beta,
        } = inputs;
        let ((heads, key_dim, value_dim), (tokens, key_width)) = (state.dims3()?, k.dims2()?);
        let fits = state.elem_count() > 0
            && key_width.is_multiple_of(key_dim)
            && heads.is_multiple_of(key_width / key_dim)
            && q.dims() == k.dims()
            && v.dims() == [tokens, heads * value_dim]
            && [decay, beta]
                .iter()
                .all(|gate| gate.dims() == [tokens, heads]);
        if !fits {
            bail!(
                "delta_rule: keys {:?} and values {:?} do not fit the state {:?}",
                k.dims(),
                v.dims(),
                state.dims()
            );
        }
        if let Some(gpu) = self
            .gpu_for(Operation::DeltaRule)
            .filter(|_| key_dim <= 256)
        {
            return gpu.delta_rule(inputs, state);
        }
        let wide = |x: &Tensor| x.to_dtype(DType::F32);
        let inputs = DeltaInputs {
            q: wide(q)?,
            k: wide(k)?,
            v: wide(v)?,
            decay: wide(decay)?,
            beta: wide(beta)?,
        };
        let (out, state) = match self.isa {
            Some(isa) => cpu::delta::run(isa, &inputs, state)?,
            None => reference::delta_rule(&inputs, state)?,
        };
        Ok((out.to_dtype(self.dtype())?, state))
    }
}

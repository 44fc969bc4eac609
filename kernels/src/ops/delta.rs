//! Gated DeltaNet: linear attention whose state is one matrix a head.

use candle_core::{DType, Result, Tensor, bail};

use super::Kernels;
use crate::gpu::DeltaTables;
use crate::types::{DeltaInputs, DeltaSequence, DeltaWeights, NormWeights, Operation};
use crate::{cpu, reference};

/// A checked batch, ready for every layer.
pub struct DeltaPlan {
    sequences: Vec<DeltaSequence>,
    tables: Option<DeltaTables>,
}

impl Kernels {
    pub fn plan_delta(&self, sequences: Vec<DeltaSequence>) -> Result<DeltaPlan> {
        let is_sound =
            |it: &DeltaSequence| it.tokens > 0 && it.state.rank() == 1 && it.state.is_contiguous();
        if sequences.is_empty() || !sequences.iter().all(is_sound) {
            bail!("gated_delta: each sequence needs a token, and a vector for its state");
        }
        let gpu = self.gpu_for(Operation::DeltaRule);
        Ok(DeltaPlan {
            tables: gpu.map(|gpu| gpu.plan_delta(&sequences)).transpose()?,
            sequences,
        })
    }

    /// Convolves `x` into queries, keys and values, and gives the first two unit length. Then for
    /// each token `S = decay S`, `S += k ⊗ beta (v - kᵀS)`, and the output is `qᵀS / √key_dim`.
    ///
    /// `gates` is `[tokens, 2 * heads]`: the logit of each head's beta, then the input of its decay.
    pub fn gated_delta(
        &self,
        x: &Tensor,
        gates: &Tensor,
        weights: &DeltaWeights,
        plan: &DeltaPlan,
    ) -> Result<Tensor> {
        let (heads, conv_dim) = (weights.heads, weights.conv_dim());
        let tokens = plan.sequences.iter().map(|it| it.tokens).sum();
        let fits = weights.matrix_size() > 0
            && heads.is_multiple_of(weights.key_heads)
            && weights.taps.dims() == [weights.kept_rows() + 1, conv_dim]
            && [&weights.dt_bias, &weights.decay_rate].map(Tensor::dims) == [[heads]; 2]
            && [x, gates].map(Tensor::dims) == [[tokens, conv_dim], [tokens, 2 * heads]];
        if !fits {
            bail!(
                "gated_delta: inputs {:?} and gates {:?} do not fit the layer and its {tokens} tokens",
                x.dims(),
                gates.dims()
            );
        }
        let state = |it: &DeltaSequence| {
            it.state
                .narrow(0, weights.state_offset, weights.state_size())
        };
        let states = plan
            .sequences
            .iter()
            .map(state)
            .collect::<Result<Vec<_>>>()?;
        let tables = plan
            .tables
            .as_ref()
            .filter(|_| DeltaTables::can_run(weights));
        if let Some((gpu, tables)) = self.gpu.as_ref().zip(tables) {
            return gpu.gated_delta([x, gates], weights, &states[0], tables);
        }

        let gates = gates.to_dtype(DType::F32)?;
        let beta = (gates.narrow(1, 0, heads)?.neg()?.exp()? + 1.0)?.recip()?;
        let interval = gates
            .narrow(1, heads, heads)?
            .broadcast_add(&weights.dt_bias)?;
        let softplus = (interval.relu()? + (interval.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
        let decay = softplus.broadcast_mul(&weights.decay_rate)?.exp()?;
        // Unit length is the RMS norm divided by the root of the size. Queries are divided twice.
        let dim = weights.key_dim;
        let norm = |scale: f64| {
            Tensor::new(vec![scale as f32; dim], x.device()).map(|weight| NormWeights {
                weight,
                bias: None,
                eps: 1e-6 / dim as f32,
            })
        };
        let root = (dim as f64).sqrt();
        let norms = [norm(root.recip() / root)?, norm(1.0 / root)?];
        let (mut outputs, mut first) = (Vec::new(), 0);
        for (sequence, state) in plan.sequences.iter().zip(&states) {
            let rows = |x: &Tensor| x.narrow(0, first, sequence.tokens);
            let [q, k, v] = self.convolve(&rows(x)?, weights, &norms, state)?;
            let (decay, beta) = (rows(&decay)?, rows(&beta)?);
            let inputs = DeltaInputs {
                q,
                k,
                v,
                decay,
                beta,
            };
            let matrix = state.narrow(0, 0, weights.matrix_size())?;
            let matrix = matrix.reshape((heads, weights.key_dim, weights.value_dim))?;
            outputs.push(match self.isa {
                Some(isa) => cpu::delta::run(isa, &inputs, &matrix)?,
                None => reference::delta_rule(&inputs, &matrix)?,
            });
            first += sequence.tokens;
        }
        Tensor::cat(&outputs, 0)?.to_dtype(self.dtype())
    }

    /// One sequence's queries, keys and values in f32. It moves the history in `state` on.
    fn convolve(
        &self,
        x: &Tensor,
        weights: &DeltaWeights,
        [q_norm, k_norm]: &[NormWeights; 2],
        state: &Tensor,
    ) -> Result<[Tensor; 3]> {
        let ((tokens, conv_dim), kept) = (x.dims2()?, weights.kept_rows());
        let history = state.narrow(0, weights.matrix_size(), kept * conv_dim)?;
        let history = history.reshape((kept, conv_dim))?;
        let padded = Tensor::cat(&[&history, &x.to_dtype(DType::F32)?.contiguous()?], 0)?;
        history.slice_set(&padded.narrow(0, tokens, kept)?, 0, 0)?;
        let qkv = match self.isa {
            Some(isa) => cpu::rows::convolve_silu(isa, &padded, &weights.taps)?,
            None => reference::convolve_silu(&padded, &weights.taps)?,
        };
        let (dim, width) = (weights.key_dim, weights.key_heads * weights.key_dim);
        let unit = |first: usize, norm: &NormWeights| {
            let heads = qkv.narrow(1, first, width)?.reshape(((), dim))?;
            match self.isa {
                Some(_) => self.norm(&heads, norm),
                None => reference::norm(&heads, norm),
            }?
            .reshape((tokens, width))
        };
        Ok([
            unit(0, q_norm)?,
            unit(width, k_norm)?,
            qkv.narrow(1, 2 * width, conv_dim - 2 * width)?,
        ])
    }
}

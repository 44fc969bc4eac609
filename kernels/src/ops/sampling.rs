//! Greedy, top-k and top-p sampling from a batch of logits.

use candle_core::{Device, Result, Tensor, bail};
use rayon::prelude::*;

use super::Kernels;
use crate::types::{Operation, Penalty, SamplingParams};

/// The GPU's kernel passes indices as f32.
const MAX_GPU_COLUMNS: usize = 1 << 24;

impl Kernels {
    /// A token from each row, with its log-probability before the penalties, the temperature and
    /// the cuts.
    pub fn sample(
        &self,
        logits: &Tensor,
        draws: &[(SamplingParams, Vec<Penalty>)],
    ) -> Result<Vec<(u32, f32)>> {
        let (rows, columns) = logits.dims2()?;
        if rows != draws.len() || !(1..MAX_GPU_COLUMNS).contains(&columns) {
            bail!(
                "sample: {} sets of parameters do not fit {:?}",
                draws.len(),
                logits.dims()
            );
        }
        if let Some(gpu) = self.gpu_for(Operation::Sample) {
            return gpu.sample(logits, draws);
        }
        let (logits, logprobs) = (
            logits.to_device(&Device::Cpu)?,
            self.log_softmax(logits)?.to_device(&Device::Cpu)?,
        );
        let pick = |(row, (params, penalties)): (usize, &(SamplingParams, Vec<Penalty>))| {
            let mut logits = logits.get(row)?.to_vec1()?;
            penalties.iter().for_each(|it| it.apply(&mut logits));
            let token = params.choose(&logits);
            Ok((token, logprobs.get(row)?.get(token as usize)?.to_scalar()?))
        };
        draws.par_iter().enumerate().map(pick).collect()
    }
}

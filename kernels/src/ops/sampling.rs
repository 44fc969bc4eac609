//! Greedy, top-k and top-p sampling from a batch of logits.

use candle_core::{Device, Result, Tensor, bail};
use rayon::prelude::*;

use super::Kernels;
use crate::types::{Operation, SamplingParams};

/// The GPU's kernel passes indices as f32.
const MAX_GPU_COLUMNS: usize = 1 << 24;

impl Kernels {
    /// A token from each row, with its log-probability before the temperature and the cuts.
    pub fn sample(&self, logits: &Tensor, params: &[SamplingParams]) -> Result<Vec<(u32, f32)>> {
        let (rows, columns) = logits.dims2()?;
        if rows != params.len() || !(1..MAX_GPU_COLUMNS).contains(&columns) {
            bail!(
                "sample: {} sets of parameters do not fit {:?}",
                params.len(),
                logits.dims()
            );
        }
        if let Some(gpu) = self.gpu_for(Operation::Sample) {
            return gpu.sample(logits, params);
        }
        let (logits, logprobs) = (
            logits.to_device(&Device::Cpu)?,
            self.log_softmax(logits)?.to_device(&Device::Cpu)?,
        );
        let pick = |(row, params): (usize, &SamplingParams)| {
            let token = params.choose(&logits.get(row)?.to_vec1()?);
            Ok((token, logprobs.get(row)?.get(token as usize)?.to_scalar()?))
        };
        params.par_iter().enumerate().map(pick).collect()
    }
}

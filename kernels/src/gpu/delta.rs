//! Cuts a batch into chunks for the Gated DeltaNet of `cuda/delta.cu`, and launches it.

use bytemuck::cast_slice;
use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::kernel::{ChunkTerms, DeltaArgs, DeltaChunk, Kernel};
use crate::types::{DeltaSequence, DeltaWeights};

const CHUNK: usize = 16;
const KEY_DIM: usize = 128;
const BLOCK_COLUMNS: usize = 64;
const CHUNK_WORDS: usize = size_of::<DeltaChunk>() / size_of::<u32>();
const PREPARE_BYTES: usize = 4 * 2 * CHUNK * KEY_DIM + 4 * CHUNK * (3 * (CHUNK + 1) + 5);
const CHUNK_BYTES: usize = 4 * CHUNK * (2 * KEY_DIM + BLOCK_COLUMNS) + size_of::<ChunkTerms>();

/// A batch as the kernels read it, uploaded once for all layers.
pub struct DeltaTables {
    /// The chunks, and each sequence's first.
    words: Tensor,
    chunks: usize,
}

impl DeltaTables {
    pub fn can_run(weights: &DeltaWeights) -> bool {
        weights.key_dim <= KEY_DIM && weights.kept_rows() <= CHUNK
    }
}

impl Gpu {
    pub fn plan_delta(&self, sequences: &[DeltaSequence]) -> Result<DeltaTables> {
        let (mut chunks, mut first_chunks, mut first_row) = (Vec::new(), Vec::new(), 0);
        let address = |it: &DeltaSequence| self.call().address(&it.state, DType::F32);
        let addresses = sequences.iter().map(address).collect::<Result<Vec<_>>>()?;
        for (sequence, address) in sequences.iter().zip(&addresses) {
            let tokens = sequence.tokens as u32;
            let state = address.wrapping_sub(addresses[0]).cast_signed() / size_of::<f32>() as i64;
            first_chunks.push(chunks.len() as u32);
            chunks.extend((0..tokens).step_by(CHUNK).map(|start| DeltaChunk {
                first_row,
                tokens,
                start,
                state_low: state as u32,
                state_high: (state >> 32) as u32,
            }));
            first_row += tokens;
        }
        Ok(DeltaTables {
            words: Tensor::new(
                [cast_slice(&chunks), &first_chunks[..]].concat(),
                &self.device,
            )?,
            chunks: chunks.len(),
        })
    }

    /// Three launches, whatever the batch. `state` is this layer's part of the first sequence's.
    pub fn gated_delta(
        &self,
        [x, gates]: [&Tensor; 2],
        weights: &DeltaWeights,
        state: &Tensor,
        DeltaTables { words, chunks }: &DeltaTables,
    ) -> Result<Tensor> {
        let (heads, value_dim, chunks) = (weights.heads, weights.value_dim, *chunks);
        let sequences = words.elem_count() - CHUNK_WORDS * chunks;
        let qkv = self.output(x.shape(), DType::BF16)?;
        let qkv_low = self.output(x.shape(), DType::BF16)?;
        let terms = self.output(chunks * heads * size_of::<ChunkTerms>() / 4, DType::U32)?;
        let out = self.output((x.dim(0)?, heads * value_dim), DType::BF16)?;
        let launch = |kernel: fn(DeltaArgs) -> Kernel, grid, threads, shared_bytes| {
            let mut call = self.call();
            let args = DeltaArgs {
                out: call.rows(&out)?,
                qkv: call.rows(&qkv)?,
                qkv_low: call.rows(&qkv_low)?,
                x: call.rows(x)?,
                gates: call.rows(gates)?,
                taps: call.rows(&weights.taps)?,
                dt_bias: call.ptr(&weights.dt_bias)?,
                decay_rate: call.ptr(&weights.decay_rate)?,
                state: call.ptr(state)?,
                chunks: call.ptr(words)?,
                first_chunks: call.ptr(&words.narrow(0, CHUNK_WORDS * chunks, sequences)?)?,
                terms: call.ptr(&terms)?,
                heads,
                key_heads: weights.key_heads,
                key_dim: weights.key_dim,
                value_dim,
                tap_count: weights.kept_rows() + 1,
            };
            call.launch(kernel(args), grid, threads, shared_bytes)
        };
        let runs = weights.conv_dim().div_ceil(8 * 128);
        launch(Kernel::DeltaConvolve, [chunks, runs, 1], 128, 0)?;
        launch(Kernel::DeltaPrepare, [chunks, heads, 1], 32, PREPARE_BYTES)?;
        let grid = [sequences, heads, value_dim.div_ceil(BLOCK_COLUMNS)];
        launch(Kernel::DeltaRule, grid, 128, 2 * CHUNK_BYTES)?;
        Ok(out)
    }
}

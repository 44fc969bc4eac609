//! The paged KV cache: keys and values lie in KV blocks. The pool belongs to the engine, not to
//! the weights, and a sequence is only a list of block numbers.
//!
//! Sliding-window layers keep every block too. That costs memory, and in return any block boundary
//! is a reusable prefix, with no snapshot of a ring buffer.

use std::ops::Range;

use candle_core::Tensor;
use vlrig_kernels::Kernels;

use crate::types::Result;

pub const BLOCK_TOKENS: usize = 32;

pub struct KvPool {
    pub(super) layers: Vec<LayerKv>,
}

/// `[blocks * BLOCK_TOKENS, key_value heads * head_dim]` each.
pub struct LayerKv {
    pub keys: Tensor,
    pub values: Tensor,
}

impl KvPool {
    pub(super) fn new(
        kernels: &Kernels,
        kv_sizes: impl Iterator<Item = usize>,
        blocks: usize,
    ) -> Result<Self> {
        let zeros = |kv_size| {
            Tensor::zeros(
                (blocks * BLOCK_TOKENS, kv_size),
                kernels.dtype(),
                kernels.device(),
            )
        };
        let layer = |kv_size| {
            Ok(LayerKv {
                keys: zeros(kv_size)?,
                values: zeros(kv_size)?,
            })
        };
        Ok(Self {
            layers: kv_sizes.map(layer).collect::<Result<_>>()?,
        })
    }
}

/// The pool's rows for a sequence's `positions`, with neighbouring blocks joined into one run.
pub fn rows(blocks: &[usize], positions: Range<usize>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut position = positions.start;
    while position < positions.end {
        let start = blocks[position / BLOCK_TOKENS] * BLOCK_TOKENS + position % BLOCK_TOKENS;
        let len = (BLOCK_TOKENS - position % BLOCK_TOKENS).min(positions.end - position);
        match runs.last_mut() {
            Some(last) if last.end == start => last.end += len,
            _ => runs.push(start..start + len),
        }
        position += len;
    }
    runs
}

#[cfg(test)]
mod tests {
    #[test]
    fn rows_follow_the_blocks_and_join_neighbours() {
        assert_eq!(
            super::rows(&[5, 2, 3, 0], 30..97),
            [190..192, 64..128, 0..1]
        );
    }
}

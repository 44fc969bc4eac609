//! The weights, state and inputs of Gated DeltaNet.

use candle_core::Tensor;

/// One layer's, apart from its projections.
pub struct DeltaWeights {
    /// Each serves `heads / key_heads` consecutive value heads.
    pub key_heads: usize,
    pub heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
    /// `[taps, conv_dim]`, for a causal convolution of each column.
    pub taps: Tensor,
    /// f32 `[heads]`. A token's decay is `exp(decay_rate * softplus(its input + dt_bias))`.
    pub dt_bias: Tensor,
    pub decay_rate: Tensor,
    /// Where the layer's part of a sequence's state begins.
    pub state_offset: usize,
}

impl DeltaWeights {
    /// The width of queries, keys and values side by side.
    pub fn conv_dim(&self) -> usize {
        2 * self.key_heads * self.key_dim + self.heads * self.value_dim
    }

    /// How many earlier inputs the convolution needs.
    pub(crate) fn kept_rows(&self) -> usize {
        self.taps.dims()[0].saturating_sub(1)
    }

    pub(crate) fn matrix_size(&self) -> usize {
        self.heads * self.key_dim * self.value_dim
    }

    pub(crate) fn state_size(&self) -> usize {
        self.matrix_size() + self.kept_rows() * self.conv_dim()
    }
}

/// One sequence of a batch. Its rows follow those of the sequence before it.
pub struct DeltaSequence {
    pub tokens: usize,
    /// An f32 vector, which is updated in place and starts as zeros. A layer's part is
    /// `[heads, key dim, value dim]` and then the convolution's latest inputs.
    pub state: Tensor,
}

/// Consecutive tokens of one sequence, a row each, as the recurrence takes them.
pub(crate) struct DeltaInputs {
    /// `[tokens, key heads * key dim]`. Each key head serves consecutive value heads.
    pub q: Tensor,
    pub k: Tensor,
    /// `[tokens, value heads * value dim]`.
    pub v: Tensor,
    /// `[tokens, value heads]`: the share of the state that survives each token.
    pub decay: Tensor,
    /// `[tokens, value heads]`: how far each token moves the state towards its value.
    pub beta: Tensor,
}

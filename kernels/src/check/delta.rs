//! The inputs on which Gated DeltaNet is compared.

use candle_core::{DType, Result, Tensor};

use super::Inputs;
use crate::types::{DeltaSequence, DeltaWeights};

pub(super) fn gated_delta(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    for (lengths, [key_heads, heads, key_dim, value_dim], fastest_decay) in [
        (&[1][..], [1, 1, 3, 5], 0.2),
        (&[2, 40, 1, 16], [2, 6, 12, 70], 0.2),
        (&[1, 35], [1, 2, 128, 128], 0.1),
        (&[20], [2, 2, 32, 16], 30.0),
    ] {
        let conv_dim = 2 * key_heads * key_dim + heads * value_dim;
        let weights = DeltaWeights {
            key_heads,
            heads,
            key_dim,
            value_dim,
            taps: inputs.matrix(4, conv_dim, 1.0)?,
            dt_bias: inputs.f32_matrix(1, heads, 1.0)?.squeeze(0)?,
            decay_rate: (inputs
                .f32_matrix(1, heads, fastest_decay)?
                .squeeze(0)?
                .abs()?
                * -1.0)?,
            state_offset: 7,
        };
        // The last sequence's state comes first in memory.
        let size = weights.state_offset + weights.state_size() + 2;
        let states = inputs.f32_matrix(lengths.len(), size, 1.0)?;
        let sequence = |(&tokens, row)| {
            Ok(DeltaSequence {
                tokens,
                state: states.get(row)?,
            })
        };
        let sequences = lengths.iter().zip((0..lengths.len()).rev()).map(sequence);
        let plan = inputs
            .kernels
            .plan_delta(sequences.collect::<Result<_>>()?)?;
        let tokens = lengths.iter().sum();
        let x = inputs.matrix(tokens, conv_dim, 1.5)?;
        let gates = inputs.matrix(tokens, 2 * heads, 2.0)?;
        let out = inputs.kernels.gated_delta(&x, &gates, &weights, &plan)?;
        // Scaled to about one, or the tolerance would exceed the outputs.
        results.extend([
            (out.to_dtype(DType::F32)? * (key_dim as f64).sqrt())?,
            states,
        ]);
    }
    Ok(results)
}

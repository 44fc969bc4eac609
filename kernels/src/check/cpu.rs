//! The check of a processor's kernels at every start. Its inputs are small, because it has
//! only to reach each instruction that differs between processors.

use candle_core::{Result, Tensor};

use super::quantized::{FORMATS, dense, matrix};
use super::{Inputs, compare};
use crate::ops::Kernels;
use crate::types::{Activation, Heads, Operation, Sequence, WeightMatrix};

/// More than one tile of any height, and a ragged last one.
const ROWS: usize = 43;
const INPUTS: usize = 72;
const OUTPUTS: usize = 37;

pub fn is_sound_on_this_cpu(kernels: &Kernels) -> bool {
    let cases: [(_, fn(&mut Inputs) -> _); 3] = [
        (Operation::Linear, linear),
        (Operation::QuantizedLinear, quantized_linear),
        (Operation::Attention, attention),
    ];
    cases.into_iter().all(|(operation, case)| {
        compare(kernels, operation, case).is_ok_and(|comparison| comparison.passed())
    })
}

fn product(inputs: &mut Inputs, weights: WeightMatrix) -> Result<Vec<Tensor>> {
    let (bias, x) = (
        inputs.vector(OUTPUTS, 1.0)?,
        inputs.matrix(ROWS, INPUTS, 1.0)?,
    );
    let layer = inputs.kernels.linear(&[weights], Some(&bias))?;
    Ok(vec![layer.forward_activated(&x, Activation::GeluTanh)?])
}

fn linear(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let values = inputs.values(OUTPUTS * INPUTS, 0.4);
    product(inputs, dense(&values, INPUTS))
}

fn quantized_linear(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let weights = matrix(inputs, FORMATS[0], (OUTPUTS, INPUTS))?;
    product(inputs, WeightMatrix::Quantized(&weights))
}

fn attention(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let heads = Heads {
        query: 1,
        key_value: 1,
        dim: INPUTS,
        scale: 0.2,
    };
    let [q, k, v] = [(); 3].map(|()| inputs.matrix(ROWS, INPUTS, 2.0));
    let plan = (inputs.kernels).plan_attention(heads, vec![Sequence::full(ROWS, 0..ROWS)])?;
    Ok(vec![inputs.kernels.attention(&q?, &k?, &v?, &plan)?])
}

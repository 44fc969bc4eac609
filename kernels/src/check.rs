//! Compares every operation with the reference on the CPU, at ragged and boundary sizes.
//!
//! The same cases serve the unit tests and the check of a GPU, where no test runner is at hand.

use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor};
use half::{bf16, f16};

use crate::{Activation, DeltaInputs, Heads, Kernels, Sequence, StoredMatrix};

const ACTIVATIONS: [Activation; 5] = [
    Activation::Sigmoid,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::QuickGelu,
    Activation::Silu,
];

/// How far one operation is from the reference.
#[derive(Debug)]
#[non_exhaustive]
pub struct Comparison {
    pub operation: &'static str,
    /// The largest `|got - expected| / (1 + |expected|)` over all cases; infinite for a NaN.
    pub error: f32,
    pub tolerance: f32,
}

impl Comparison {
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }
}

type Cases = fn(&mut Inputs) -> Result<Vec<Tensor>>;

/// Runs every operation on `kernels` and on the f32 reference, from the same inputs.
pub fn compare_with_reference(kernels: &Kernels) -> Result<Vec<Comparison>> {
    let operations: [(&str, Cases); 10] = [
        ("linear", linear),
        ("rms_norm", |inputs| norms(inputs, false)),
        ("layer_norm", |inputs| norms(inputs, true)),
        ("gated", gated),
        ("softmax", softmax),
        ("rope", rope),
        ("clamp", clamp),
        ("convolve_silu", convolve_silu),
        ("delta_rule", delta_rule),
        ("attention", attention),
    ];
    // bf16 keeps 8 bits, and the plain operations round several times on the way.
    let tolerance = if kernels.dtype() == DType::F32 {
        2e-5
    } else {
        5e-2
    };
    let compare = |(operation, cases): (&'static str, Cases)| {
        let run = |kernels| cases(&mut Inputs { kernels, state: 1 });
        let mut error = 0f32;
        for (got, expected) in run(kernels.clone())?
            .iter()
            .zip(run(Kernels::reference(Device::Cpu))?)
        {
            let gaps = (got.to_dtype(DType::F32)?.to_device(&Device::Cpu)? - &expected)?.abs()?;
            for gap in (gaps / (expected.abs()? + 1.0)?)?
                .flatten_all()?
                .to_vec1::<f32>()?
            {
                error = error.max(if gap.is_nan() { f32::INFINITY } else { gap });
            }
        }
        Ok(Comparison {
            operation,
            error,
            tolerance,
        })
    };
    operations.into_iter().map(compare).collect()
}

/// Seeded inputs that bf16 holds exactly, so that every device starts from the same numbers.
struct Inputs {
    kernels: Kernels,
    state: u64,
}

impl Inputs {
    fn values(&mut self, count: usize, bound: f32) -> Vec<f32> {
        let next = |_| {
            self.state = self
                .state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            bf16::from_f32(((self.state >> 40) as f32 / (1 << 23) as f32 - 1.0) * bound).to_f32()
        };
        (0..count).map(next).collect()
    }

    /// Some columns of a wider matrix, as slices of a merged projection are.
    fn matrix(&mut self, rows: usize, columns: usize, bound: f32) -> Result<Tensor> {
        self.vector(rows * (columns + 3), bound)?
            .reshape((rows, columns + 3))?
            .narrow(1, 2, columns)
    }

    fn vector(&mut self, len: usize, bound: f32) -> Result<Tensor> {
        Tensor::new(self.values(len, bound), self.kernels.device())?.to_dtype(self.kernels.dtype())
    }
}

fn linear(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    let shapes = [
        (1, 1, 2),
        (1, 577, 200),
        (2, 64, 33),
        (9, 385, 16),
        (10, 7, 47),
        (11, 800, 32),
        (151, 72, 130),
        (300, 390, 17),
    ];
    for (index, (rows, width, outputs)) in shapes.into_iter().enumerate() {
        for dtype in [DType::F32, DType::BF16, DType::F16] {
            let encode = |value: f32| match dtype {
                DType::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
                DType::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
                _ => value.to_le_bytes().to_vec(),
            };
            let bytes: Vec<u8> = inputs
                .values(outputs * width, 3.0 / (width as f32).sqrt())
                .into_iter()
                .flat_map(encode)
                .collect();
            let row_bytes = width * dtype.size_in_bytes();
            let (first, second) = bytes.split_at(outputs / 2 * row_bytes);
            let parts = [first, second].map(|bytes| StoredMatrix {
                dtype,
                outputs: bytes.len() / row_bytes,
                inputs: width,
                bytes,
            });
            let bias = inputs.vector(outputs, 1.0)?;
            let layer = inputs
                .kernels
                .linear(&parts, (index % 3 > 0).then_some(&bias))?;
            let x = inputs.matrix(rows, width, 1.0)?;
            results.push(layer.forward(&x)?);
            results.push(layer.forward_added(&x, &inputs.matrix(rows, outputs, 1.0)?)?);
            results.push(layer.forward_activated(&x, ACTIVATIONS[index % ACTIVATIONS.len()])?);
        }
    }
    Ok(results)
}

const ROW_SHAPES: [(usize, usize); 5] = [(1, 5), (3, 16), (2, 37), (70, 576), (1, 4099)];

fn norms(inputs: &mut Inputs, centred: bool) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    for (rows, width) in ROW_SHAPES {
        // At the small bound, epsilon matters.
        for bound in [0.002, 30.0] {
            let x = inputs.matrix(rows, width, bound)?.abs()?;
            let (weight, bias) = (inputs.vector(width, 2.0)?, inputs.vector(width, 1.0)?);
            results.push(match centred {
                true => inputs.kernels.layer_norm(&x, &weight, &bias, 1e-5)?,
                false => inputs.kernels.rms_norm(&x, &weight, 1e-5)?,
            });
        }
    }
    Ok(results)
}

fn gated(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    for (rows, width) in ROW_SHAPES {
        for activation in ACTIVATIONS {
            // The large bound overflows a careless exponential.
            for bound in [4.0, 200.0] {
                let (gate, x) = (
                    inputs.matrix(rows, width, bound)?,
                    inputs.matrix(rows, width, 1.0)?,
                );
                results.push(inputs.kernels.gated(&gate, &x, activation)?);
            }
        }
    }
    Ok(results)
}

fn softmax(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    for (rows, width) in ROW_SHAPES {
        for bound in [3.0, 300.0] {
            let x = inputs.matrix(rows, width, bound)?;
            // Scaled to a mean of one, or the tolerance would exceed the probabilities.
            results.push((inputs.kernels.softmax(&x)? * width as f64)?);
            results.push(inputs.kernels.log_softmax(&x)?);
        }
    }
    Ok(results)
}

fn rope(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    for (tokens, heads, dim, pairs) in [
        (1, 1, 2, 1),
        (5, 9, 64, 32),
        (40, 2, 72, 36),
        (3, 2, 256, 32),
    ] {
        let angles = Tensor::from_vec(
            inputs.values(tokens * pairs, 3.0),
            (tokens, pairs),
            inputs.kernels.device(),
        )?;
        let x = inputs.matrix(tokens, heads * dim, 2.0)?;
        results.push(
            inputs
                .kernels
                .rope(&x, dim, &angles.cos()?, &angles.sin()?)?,
        );
    }
    Ok(results)
}

fn attention(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let scattered = || vec![300..396, 7..39, 150..251];
    let sequence = |positions: Range<usize>, sees: fn(usize) -> Range<usize>| Sequence {
        key_rows: scattered(),
        visible: positions.map(sees).collect(),
    };
    let causal = |position| 0..position + 1;
    let window = |position: usize| position.saturating_sub(20)..position + 1;
    let sequences = [
        Sequence::full(131, 3..200),
        Sequence::full(1, 399..400),
        sequence(0..229, causal),
        sequence(100..229, window),
        sequence(228..229, causal),
        sequence(140..141, window),
        // A bidirectional image inside causal text.
        sequence(80..120, |position| {
            0..if (90..110).contains(&position) {
                110
            } else {
                position + 1
            }
        }),
    ];
    let queries = sequences
        .iter()
        .map(|sequence| sequence.visible.len())
        .sum();
    let mut results = Vec::new();
    for (query, key_value, dim) in [(1, 1, 5), (6, 2, 64), (2, 2, 72), (2, 1, 256)] {
        let heads = Heads {
            query,
            key_value,
            dim,
            scale: (dim as f32).sqrt().recip(),
        };
        let q = inputs.matrix(queries, query * dim, 3.0)?;
        let (k, v) = (
            inputs.matrix(400, key_value * dim, 2.0)?,
            inputs.matrix(400, key_value * dim, 2.0)?,
        );
        results.push(inputs.kernels.attention(&q, &k, &v, heads, &sequences)?);
    }
    Ok(results)
}

fn clamp(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let x = inputs.matrix(70, 37, 3.0)?;
    [(-0.5, 2.0), (f32::NEG_INFINITY, f32::INFINITY)]
        .into_iter()
        .map(|(low, high)| inputs.kernels.clamp(&x, low, high))
        .collect()
}

fn convolve_silu(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let case = |(rows, width)| {
        let (x, taps) = (
            inputs.matrix(rows + 3, width, 2.0)?,
            inputs.matrix(4, width, 1.0)?,
        );
        inputs.kernels.convolve_silu(&x, &taps)
    };
    ROW_SHAPES.into_iter().map(case).collect()
}

fn delta_rule(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    for (tokens, key_heads, heads, key_dim, value_dim) in
        [(1, 1, 1, 3, 5), (40, 2, 6, 12, 70), (9, 2, 2, 128, 128)]
    {
        // Keys of about unit length, as the models give.
        let bound = (2.0 / key_dim as f32).sqrt();
        let step = DeltaInputs {
            q: inputs.matrix(tokens, key_heads * key_dim, bound)?,
            k: inputs.matrix(tokens, key_heads * key_dim, bound)?,
            v: inputs.matrix(tokens, heads * value_dim, 2.0)?,
            decay: inputs.matrix(tokens, heads, 1.0)?.abs()?,
            beta: inputs.matrix(tokens, heads, 1.0)?.abs()?,
        };
        let state = inputs
            .vector(heads * key_dim * value_dim, 1.0)?
            .to_dtype(DType::F32)?;
        let (out, state) = inputs
            .kernels
            .delta_rule(&step, &state.reshape((heads, key_dim, value_dim))?)?;
        results.extend([out, state]);
    }
    Ok(results)
}

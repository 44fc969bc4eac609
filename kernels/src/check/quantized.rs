//! The inputs on which quantised layers and experts are compared.

use candle_core::{DType, Result, Tensor};

use super::Inputs;
use crate::types::{
    Activation, Code, ExpertInputs, ExpertWeights, NormWeights, QuantFormat, QuantizedMatrix,
    Routing, Scale, StoredMatrix, WeightMatrix,
};

const fn format(code: Code, group_size: usize, has_offsets: bool) -> QuantFormat {
    QuantFormat {
        code,
        group_size,
        has_offsets,
    }
}

pub(super) const FORMATS: [QuantFormat; 7] = [
    format(Code::Int4, 32, true),
    format(Code::Int4, 128, false),
    format(Code::Int5, 16, true),
    format(Code::Int6, 16, false),
    format(Code::Int8, 64, true),
    format(Code::Fp8, 16, false),
    format(Code::Fp8, 64, false),
];

/// Codes of every value, under scales of both signs. Those of 8-bit codes can be subnormal in f16.
pub(super) fn matrix(
    inputs: &mut Inputs,
    format: QuantFormat,
    shape: (usize, usize),
) -> Result<QuantizedMatrix> {
    let (outputs, width) = shape;
    let bound = 3.0 / (width as f32).sqrt();
    let values = inputs.values(3 * outputs * width, 1.0);
    let levels = (1 << format.code.bits()) as f32;
    let largest = if format.code == Code::Fp8 {
        448.0
    } else {
        levels / 2.0
    };
    QuantizedMatrix::from_rows(format, shape, |row, codes, scales| {
        let values = values[3 * row * width..].as_chunks::<3>().0;
        for (code, [value, ..]) in codes.iter_mut().zip(values) {
            *code = ((value + 1.0) / 2.0 * levels).min(levels - 1.0) as u8;
            // FP8 has two NaNs.
            *code -= u8::from(format.code == Code::Fp8 && *code & 0x7f == 0x7f);
        }
        for (group, [_, scale, offset]) in scales.iter_mut().zip(values) {
            *group = Scale::new(scale * bound / largest, offset * bound / 4.0);
        }
    })
}

pub(super) fn dense(values: &[f32], inputs: usize) -> WeightMatrix<'_> {
    WeightMatrix::Dense(StoredMatrix {
        dtype: DType::F32,
        outputs: values.len() / inputs,
        inputs,
        bytes: bytemuck::cast_slice(values),
    })
}

pub(super) fn quantized_linear(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    for (index, format) in FORMATS.into_iter().enumerate() {
        for (rows, width, outputs) in [(1, 600, 37), (7, 45, 150), (41, 288, 18), (65, 136, 5)] {
            let weights = matrix(inputs, format, (outputs, width))?;
            let bias = inputs.vector(outputs, 1.0)?;
            let parts = [0..3, 3..outputs].map(|rows| weights.rows(rows));
            let parts = parts.each_ref().map(WeightMatrix::Quantized);
            let layer = (inputs.kernels).linear(&parts, (index % 2 == 0).then_some(&bias))?;
            let x = inputs.matrix(rows, width, 1.0)?;
            results.push(match index % 3 {
                0 => layer.forward(&x)?,
                1 => layer.forward_added(&x, &inputs.matrix(rows, outputs, 1.0)?)?,
                _ => layer.forward_activated(&x, Activation::Silu)?,
            });
        }
    }
    // Parts that differ in format and in the order of their inputs.
    let order = Vec::from_iter((0..96).map(|column| column * 37 % 96));
    let reordered = matrix(inputs, FORMATS[0], (9, 96))?.with_order(order)?;
    let (plain, values) = (
        matrix(inputs, FORMATS[3], (20, 96))?,
        inputs.values(3 * 96, 0.3),
    );
    let [first, last] = [&reordered, &plain].map(WeightMatrix::Quantized);
    let bias = inputs.vector(32, 1.0)?;
    let layer = (inputs.kernels).linear(&[first, dense(&values, 96), last], Some(&bias))?;
    let norm = NormWeights {
        weight: inputs.vector(32, 2.0)?,
        bias: None,
        eps: 1e-5,
    };
    for rows in [1, 70] {
        let (x, residual) = (inputs.matrix(rows, 96, 1.0)?, inputs.matrix(rows, 32, 1.0)?);
        results.extend(<[_; 2]>::from(
            layer.forward_added_normed(&x, &residual, &norm)?,
        ));
    }
    Ok(results)
}

pub(super) fn experts(inputs: &mut Inputs) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    let cases = [
        (1, 40, 3, Some(FORMATS[0])),
        (9, 5, 2, None),
        (70, 3, 2, Some(FORMATS[6])),
    ];
    for (index, (tokens, count, top_k, format)) in cases.into_iter().enumerate() {
        let (hidden_size, inner) = (40, 24);
        let shapes = [
            (inner, hidden_size),
            (inner, hidden_size),
            (hidden_size, inner),
        ];
        let mut quantized = Vec::new();
        let values = inputs.values(3 * count * inner * hidden_size, 0.25);
        for shape in shapes.iter().cycle().take(3 * count) {
            quantized.extend(format.map(|it| matrix(inputs, it, *shape)).transpose()?);
        }
        let part = |at: usize| match quantized.get(at) {
            Some(matrix) => WeightMatrix::Quantized(matrix),
            None => dense(
                &values[at * inner * hidden_size..][..inner * hidden_size],
                shapes[at % 3].1,
            ),
        };
        let weights = Vec::from_iter((0..count).map(|expert| ExpertWeights {
            gate: part(3 * expert),
            up: part(3 * expert + 1),
            down: part(3 * expert + 2),
        }));
        let scales = inputs.f32_matrix(1, count, 2.0)?.flatten_all()?;
        let routing = Routing {
            top_k,
            scales: (index == 1).then_some(scales),
        };
        let experts = inputs
            .kernels
            .experts(&weights, Activation::Silu, routing)?;
        // Of few values, so that some tie.
        let logits = inputs
            .values(tokens * count, 3.0)
            .into_iter()
            .map(f32::round);
        let logits = Tensor::from_iter(logits, inputs.kernels.device())?;
        let [x, residual, shared] = [(); 3].map(|()| inputs.matrix(tokens, hidden_size, 1.0));
        let (residual, shared, gate) = (residual?, shared?, inputs.matrix(tokens, 1, 3.0)?);
        results.push(
            experts.forward(&ExpertInputs {
                x: &x?,
                logits: &logits
                    .reshape((tokens, count))?
                    .to_dtype(inputs.kernels.dtype())?,
                shared: (index != 1).then_some((&shared, &gate)),
                residual: (index != 0).then_some(&residual),
            })?,
        );
    }
    Ok(results)
}

//! What quantised weights mean, and the properties that models rely on.

use candle_core::{DType, Device, Tensor};
use vlrig_kernels::{
    Code, Kernels, QuantFormat, QuantizedMatrix, Scale, StoredMatrix, WeightMatrix,
};

fn wave(count: usize) -> Vec<f32> {
    Vec::from_iter((0..count).map(|index| (index as f32 * 0.37).sin()))
}

fn rounded(
    values: &[f32],
    inputs: usize,
    format: QuantFormat,
) -> candle_core::Result<QuantizedMatrix> {
    let matrix = StoredMatrix {
        dtype: DType::F32,
        outputs: values.len() / inputs,
        inputs,
        bytes: bytemuck::cast_slice(values),
    };
    QuantizedMatrix::quantize(matrix.into(), format)
}

#[test]
fn every_code_comes_back_with_its_scale_and_offset() {
    for code in [Code::Int4, Code::Int5, Code::Int6, Code::Int8] {
        let format = QuantFormat::with_span(code, 48, 300, true).unwrap();
        let code_at = |row: usize, column: usize| (row + 7 * column) % (1 << code.bits());
        let matrix = QuantizedMatrix::from_rows(format, (3, 300), |row, codes, scales| {
            (codes.iter_mut().enumerate()).for_each(|(at, code)| *code = code_at(row, at) as u8);
            (scales.iter_mut().enumerate())
                .for_each(|(at, scale)| *scale = Scale::new(at as f32, 0.5));
        });
        let expected = (0..900).map(|at| {
            let centred = code_at(at / 300, at % 300) as f32 - f32::from(code.zero());
            (at % 300 / 16) as f32 * centred + 0.5
        });
        let values = WeightMatrix::Quantized(&matrix.unwrap()).widen();
        assert_eq!(values, Vec::from_iter(expected), "{code:?}");
    }
}

#[test]
fn fp8_has_the_values_of_its_specification() {
    let format = QuantFormat::with_span(Code::Fp8, 5, 5, false).unwrap();
    let read = |given: [u8; 5]| {
        let matrix = QuantizedMatrix::from_rows(format, (1, 5), |_, codes, scales| {
            codes.copy_from_slice(&given);
            scales.fill(Scale::new(1.0, 0.0));
        });
        matrix.map(|matrix| WeightMatrix::Quantized(&matrix).widen())
    };
    assert_eq!(
        read([0x00, 0x01, 0x08, 0x38, 0xfe]).unwrap(),
        [0.0, 1.0 / 512.0, 1.0 / 64.0, 1.0, -448.0]
    );
    assert!(read([0, 0, 0, 0, 0xff]).is_err());
}

#[test]
fn rounding_is_as_close_as_its_bits_allow() {
    let mut values = wave(20 * 200);
    values[..200].fill(0.0);
    values[200..400].fill(0.25);
    for (format, levels) in [(QuantFormat::INT8, 254.0), (QuantFormat::INT4, 15.0)] {
        let widened = WeightMatrix::Quantized(&rounded(&values, 200, format).unwrap()).widen();
        assert_eq!(widened[..400], values[..400]);
        let squares: f32 = (widened.iter().zip(&values).map(|(a, b)| (a - b).powi(2))).sum();
        // An even grid from -1 to 1 leaves a twelfth of its step's square.
        let even_grid = (2.0f32 / levels).powi(2) / 12.0;
        assert!(squares / 3600.0 < 1.05 * even_grid, "{format:?}: {squares}");
        for bad in [f32::NAN, f32::INFINITY] {
            assert!(rounded(&[1.0, bad, 2.0], 3, format).is_err(), "{format:?}");
        }
    }
}

#[test]
fn a_row_gives_the_same_bits_alone_and_in_a_batch() {
    let mut x = wave(200 * 900);
    x[7 * 900 + 3] = f32::NAN;
    let x = Tensor::from_vec(x, (200, 900), &Device::Cpu).unwrap();
    for format in [QuantFormat::INT8, QuantFormat::INT4] {
        let matrix = rounded(&wave(50 * 900), 900, format).unwrap();
        let layer = (Kernels::cpu().linear(&[WeightMatrix::Quantized(&matrix)], None)).unwrap();
        let batch = layer.forward(&x).unwrap().to_vec2::<f32>().unwrap();
        for row in [0, 101, 199] {
            let alone = layer.forward(&x.narrow(0, row, 1).unwrap()).unwrap();
            assert_eq!(alone.to_vec2::<f32>().unwrap()[0], batch[row]);
        }
        assert!(batch[7].iter().all(|value| value.is_nan()));
    }
}

//! A tensor on the host, as rows of values that may be quantised.

use std::ops::Range;
use std::sync::Arc;

use candle_core::DType;
use vlrig_kernels::{QuantizedMatrix, WeightMatrix};

use super::tensor_files::Stored;

pub enum Matrix {
    Dense {
        stored: Arc<Stored>,
        inputs: usize,
        rows: Range<usize>,
    },
    Quantized(QuantizedMatrix),
}

impl Matrix {
    pub fn dense(stored: Stored, inputs: usize) -> Self {
        let inputs = inputs.max(1);
        Self::Dense {
            rows: 0..stored.bytes.len() / stored.dtype.size_in_bytes() / inputs,
            stored: Arc::new(stored),
            inputs,
        }
    }

    pub fn view(&self) -> WeightMatrix<'_> {
        match self {
            Self::Dense {
                stored,
                inputs,
                rows,
            } => stored.matrix(rows.end, *inputs).rows(rows.clone()).into(),
            Self::Quantized(matrix) => WeightMatrix::Quantized(matrix),
        }
    }

    /// Some of the rows of a whole matrix.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        match self {
            Self::Dense { stored, inputs, .. } => Self::Dense {
                stored: stored.clone(),
                inputs: *inputs,
                rows,
            },
            Self::Quantized(matrix) => Self::Quantized(matrix.rows(rows)),
        }
    }

    /// The values of a whole matrix. Quantised ones become f32.
    pub fn into_stored(self) -> Stored {
        match self {
            Self::Dense { stored, .. } => Arc::into_inner(stored).expect("no rows were taken"),
            Self::Quantized(matrix) => Stored::of_floats(&WeightMatrix::Quantized(&matrix).widen()),
        }
    }
}

impl Stored {
    pub fn of_floats(values: &[f32]) -> Self {
        Self {
            dtype: DType::F32,
            bytes: Box::new(Vec::from_iter(
                values.iter().flat_map(|it| it.to_le_bytes()),
            )),
        }
    }

    pub fn floats(&self) -> Vec<f32> {
        let count = self.bytes.len() / self.dtype.size_in_bytes();
        WeightMatrix::from(self.matrix(1, count)).widen()
    }
}

//! One tensor of a safetensors or PyTorch file, which may be only a part of a quantised weight.

use std::sync::Arc;

use rayon::prelude::*;
use safetensors::Dtype;

use super::open_file::Bytes;
use super::tensor_files::{Stored, TensorFile};
use crate::types::Result;

/// The side of the squares that are transposed at a time, which stay in the cache.
const TILE: usize = 32;

#[derive(Clone)]
pub struct Part {
    pub file: Arc<TensorFile>,
    /// Its name in that file.
    pub key: String,
    pub dtype: Dtype,
    /// As it is read.
    pub shape: Vec<usize>,
    is_transposed: bool,
}

impl Part {
    pub fn all_of(file: TensorFile) -> impl Iterator<Item = Self> {
        let file = Arc::new(file);
        (file.shapes().into_iter()).map(move |(key, shape, dtype)| Self {
            file: file.clone(),
            key,
            dtype,
            shape,
            is_transposed: false,
        })
    }

    /// With its last two dimensions swapped, if it has two.
    pub fn transposed(mut self) -> Self {
        if let [.., rows, columns] = &mut self.shape[..] {
            std::mem::swap(rows, columns);
            self.is_transposed ^= true;
        }
        self
    }

    pub fn is_as_stored(&self) -> bool {
        !self.is_transposed
    }

    pub fn bytes(&self) -> Result<Bytes> {
        let bytes = self.file.bytes(&self.key)?;
        let (&[.., rows, columns], true) = (&self.shape[..], self.is_transposed) else {
            return Ok(bytes);
        };
        Ok(Box::new(match self.dtype.bitsize() {
            8 => transpose::<1>(&bytes, rows, columns),
            16 => transpose::<2>(&bytes, rows, columns),
            32 => transpose::<4>(&bytes, rows, columns),
            _ => transpose::<8>(&bytes, rows, columns),
        }))
    }

    pub fn stored(&self) -> Result<Stored> {
        Ok(Stored {
            dtype: self.file.float_type(&self.key, self.dtype)?,
            bytes: self.bytes()?,
        })
    }

    /// The values of a tensor of 8, 32 or 64-bit integers, and none of any other.
    pub fn integers(&self) -> Result<Vec<i64>> {
        fn read<const N: usize>(bytes: &[u8], value: fn([u8; N]) -> i64) -> Vec<i64> {
            bytes.as_chunks().0.iter().copied().map(value).collect()
        }
        let bytes = self.bytes()?;
        Ok(match self.dtype {
            Dtype::I8 => read(&bytes, |it| i8::from_le_bytes(it).into()),
            Dtype::I32 => read(&bytes, |it| i32::from_le_bytes(it).into()),
            Dtype::I64 => read(&bytes, i64::from_le_bytes),
            _ => Vec::new(),
        })
    }
}

/// From matrices of `columns` by `rows` values of `N` bytes to those of `rows` by `columns`.
fn transpose<const N: usize>(bytes: &[u8], rows: usize, columns: usize) -> Vec<u8> {
    let (from, size) = (bytes.as_chunks::<N>().0, (rows * columns).max(1));
    let mut to = vec![[0; N]; from.len()];
    let matrices = to
        .par_chunks_exact_mut(size)
        .zip(from.par_chunks_exact(size));
    matrices.for_each(|(to, from)| {
        (to.par_chunks_mut(TILE * columns).enumerate()).for_each(|(band, to)| {
            for left in (0..columns).step_by(TILE) {
                for (row, to) in to.chunks_exact_mut(columns).enumerate() {
                    for column in left..columns.min(left + TILE) {
                        to[column] = from[column * rows + band * TILE + row];
                    }
                }
            }
        });
    });
    to.into_flattened()
}

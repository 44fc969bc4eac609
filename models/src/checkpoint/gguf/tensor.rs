//! A tensor of a GGUF file, and the steps that undo what llama.cpp's converter did to it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use candle_core::DType;
use vlrig_kernels::QuantFormat;

use super::blocks::Encoding;
use super::header::TensorInfo;
use crate::checkpoint::matrix::Matrix;
use crate::checkpoint::open_file::{Bytes, OpenFile};
use crate::checkpoint::table::Extent;
use crate::checkpoint::tensor_files::Stored;
use crate::types::{Error, Result, first_line};

/// It is opened on first use, as a model is planned from its header before it is downloaded.
pub struct Shard {
    pub path: PathBuf,
    pub may_change: bool,
    pub file: OnceLock<Arc<OpenFile>>,
}

impl Shard {
    fn open(&self) -> Result<&Arc<OpenFile>> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file = OpenFile::new(&self.path, self.may_change)?;
        Ok(self.file.get_or_init(|| Arc::new(file)))
    }
}

#[derive(Clone)]
pub struct GgufTensor {
    pub shape: Vec<usize>,
    name: String,
    shard: Arc<Shard>,
    encoding: Encoding,
    /// Its bytes, in order.
    runs: Vec<Range<usize>>,
    /// Where each stored value of a row belongs.
    columns: Option<Vec<u32>>,
    restore: Option<fn(f32) -> f32>,
}

impl GgufTensor {
    pub fn new(info: &TensorInfo, shard: &Arc<Shard>, file_size: u64) -> Result<Self> {
        let name = &info.name;
        let encoding = Encoding::of(info.type_id).map_err(|kind| {
            Error::Checkpoint(format!(
                "{}: {name} is quantised as {kind}, which is not supported; choose a file with K-quants, such as Q4_K_M or Q3_K_M, or run it in llama.cpp's server and give --model openai:NAME",
                shard.path.display()
            ))
        })?;
        let row = info.shape[info.shape.len() - 1];
        let length = encoding
            .bytes(row)
            .and(encoding.bytes(info.shape.iter().product()));
        let end = length.map(|length| info.start.saturating_add(length as u64));
        let end = end.filter(|end| *end <= file_size).ok_or_else(|| {
            let cause = format!("it is cut short or damaged, as {name} does not fit in it");
            Error::damaged(&shard.path, cause)
        })?;
        Ok(Self {
            shape: info.shape.clone(),
            name: name.clone(),
            shard: shard.clone(),
            encoding,
            runs: Vec::from([info.start as usize..end as usize; 1]),
            columns: None,
            restore: None,
        })
    }

    pub fn format(&self) -> Option<QuantFormat> {
        self.encoding.format().filter(|_| self.restore.is_none())
    }

    pub fn is_bf16(&self) -> bool {
        matches!(self.encoding, Encoding::Float(DType::BF16))
    }

    pub fn misfit(&self) -> Error {
        let cause = format!(
            "{} of {:?} does not fit its metadata",
            self.name, self.shape
        );
        Error::damaged(&self.shard.path, cause)
    }

    fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The same values. Quantised rows keep their length.
    pub fn reshaped(self, shape: &[usize]) -> Result<Self> {
        let keeps_rows = self.format().is_none() || shape.last() == self.shape.last();
        match keeps_rows && shape.iter().product::<usize>() == self.elements() {
            true => Ok(Self {
                shape: shape.into(),
                ..self
            }),
            false => Err(self.misfit()),
        }
    }

    /// Some runs along the first dimension, of each of `sources` by its index, one after another.
    pub fn gathered(
        sources: &[Self],
        runs: impl IntoIterator<Item = (usize, Range<usize>)>,
    ) -> Result<Self> {
        let (first, mut rows) = (&sources[0], 0);
        let row_bytes = first.encoding.bytes(first.elements() / first.shape[0]);
        let locate = |(index, run): (usize, Range<usize>)| {
            let source = &sources[index];
            let is_alike = Arc::ptr_eq(&source.shard, &first.shard)
                && (source.format(), source.is_bf16()) == (first.format(), first.is_bf16())
                && source.shape[1..] == first.shape[1..];
            match (&source.runs[..], row_bytes) {
                ([all], Some(bytes))
                    if is_alike
                        && run.end <= source.shape[0]
                        && all.len() == source.shape[0] * bytes =>
                {
                    rows += run.len();
                    Ok(all.start + run.start * bytes..all.start + run.end * bytes)
                }
                _ => Err(source.misfit()),
            }
        };
        let runs = runs.into_iter().map(locate).collect::<Result<_>>()?;
        if rows == 0 {
            return Err(first.misfit());
        }
        Ok(Self {
            shape: [&[rows], &first.shape[1..]].concat(),
            runs,
            ..first.clone()
        })
    }

    pub fn rows(&self, runs: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        Self::gathered(
            std::slice::from_ref(self),
            runs.into_iter().map(|run| (0, run)),
        )
    }

    /// Says that stored column `i` of each row is column `columns[i]`.
    pub fn with_columns(self, columns: Vec<u32>) -> Result<Self> {
        match self.shape.last() == Some(&columns.len()) {
            true => Ok(Self {
                columns: Some(columns),
                ..self
            }),
            false => Err(self.misfit()),
        }
    }

    pub fn restored(self, restore: fn(f32) -> f32) -> Self {
        Self {
            restore: Some(restore),
            ..self
        }
    }

    pub fn extent(&self) -> Option<Extent> {
        let ([range], None, None) = (&self.runs[..], &self.columns, self.restore) else {
            return None;
        };
        Some(Extent {
            file: self.shard.open().ok()?.clone(),
            range: range.clone(),
            encoding: self.encoding,
        })
    }

    pub fn read(&self) -> Result<Matrix> {
        let (file, inputs) = (self.shard.open()?, self.shape[self.shape.len() - 1]);
        let bytes: Bytes = match &self.runs[..] {
            [whole] => file.read(whole)?,
            runs => {
                let mut bytes = vec![0; runs.iter().map(Range::len).sum()];
                let mut done = 0;
                for run in runs {
                    file.fill(&mut bytes[done..done + run.len()], run.start)?;
                    done += run.len();
                }
                Box::new(bytes)
            }
        };
        let damaged = |error| {
            let cause = format!("{} is damaged: {}", self.name, first_line(&error));
            Error::damaged(&self.shard.path, cause)
        };
        let matrix = self.encoding.decode(bytes, inputs).map_err(damaged)?;
        match (matrix, &self.columns, self.restore) {
            (matrix, None, None) => Ok(matrix),
            (Matrix::Quantized(matrix), Some(columns), None) => Ok(Matrix::Quantized(
                matrix.with_order(columns.clone()).map_err(damaged)?,
            )),
            (matrix, columns, restore) => {
                let stored = matrix.view().widen();
                let mut values = stored.clone();
                for (at, value) in stored.into_iter().enumerate() {
                    let column = columns
                        .as_ref()
                        .map_or(at % inputs, |it| it[at % inputs] as usize);
                    values[at - at % inputs + column] = restore.map_or(value, |it| it(value));
                }
                Ok(Matrix::dense(Stored::of_floats(&values), inputs))
            }
        }
    }
}

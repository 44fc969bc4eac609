//! The two kinds of file that transformers keeps weights in.
//!
//! A safetensors tensor is read alone and dropped once it is packed or uploaded, so loading
//! needs no memory beyond the model's own. A PyTorch pickle goes through candle's reader, which
//! runs none of the code that a pickle can name.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use candle_core::pickle::PthTensors;
use candle_core::{DType, Device, Tensor};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use vlrig_kernels::StoredMatrix;

use super::gguf::Encoding;
use super::open_file::{Bytes, OpenFile};
use super::table::Extent;
use crate::types::{Error, Result, first_line};

/// The safetensors format's own limit.
const MAX_HEADER_BYTES: usize = 100_000_000;

/// A tensor's bytes as the checkpoint has them.
pub struct Stored {
    pub dtype: DType,
    pub bytes: Bytes,
}

impl Stored {
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let mut bytes = Vec::with_capacity(tensor.elem_count() * tensor.dtype().size_in_bytes());
        tensor.write_bytes(&mut bytes)?;
        Ok(Self {
            dtype: tensor.dtype(),
            bytes: Box::new(bytes),
        })
    }

    /// On the host.
    pub fn to_tensor(&self, shape: &[usize]) -> Result<Tensor> {
        let tensor = Tensor::from_raw_buffer(&self.bytes, self.dtype, shape, &Device::Cpu);
        Ok(tensor?)
    }

    pub fn matrix(&self, outputs: usize, inputs: usize) -> StoredMatrix<'_> {
        StoredMatrix {
            dtype: self.dtype,
            outputs,
            inputs,
            bytes: &self.bytes,
        }
    }
}

type Place<'a> = (&'a Arc<OpenFile>, Range<usize>, Dtype);

pub struct TensorFile {
    path: PathBuf,
    format: Format,
}

enum Format {
    Safetensors {
        file: Arc<OpenFile>,
        data_start: usize,
        metadata: Metadata,
    },
    Pickle(PthTensors),
}

/// The header, and where the tensors start. The library's own reader needs the whole file mapped.
fn read_header(file: &OpenFile) -> Result<(Metadata, usize)> {
    let misfit = || Error::damaged(&file.path, "its size does not match its safetensors header");
    let (size, mut length) = (file.size()?, [0; size_of::<u64>()]);
    let room = size.checked_sub(length.len()).ok_or_else(misfit)?;
    file.fill(&mut length, 0)?;
    let header_len = u64::from_le_bytes(length) as usize;
    if header_len > room.min(MAX_HEADER_BYTES) {
        return Err(misfit());
    }
    let mut header = vec![0; header_len];
    file.fill(&mut header, length.len())?;
    let metadata: Metadata =
        serde_json::from_slice(&header).map_err(|error| Error::damaged(&file.path, error))?;
    match metadata.data_len() == room - header_len {
        true => Ok((metadata, length.len() + header_len)),
        false => Err(misfit()),
    }
}

impl TensorFile {
    pub fn open(path: &Path, may_change: bool) -> Result<Self> {
        let format = if path.extension().is_some_and(|extension| extension == "bin") {
            Format::Pickle(
                PthTensors::new(path, None)
                    .map_err(|error| Error::damaged(path, first_line(&error)))?,
            )
        } else {
            let file = Arc::new(OpenFile::new(path, may_change)?);
            let (metadata, data_start) = read_header(&file)?;
            Format::Safetensors {
                file,
                data_start,
                metadata,
            }
        };
        Ok(Self {
            path: path.into(),
            format,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Each tensor's name, shape and type.
    pub fn shapes(&self) -> Vec<(String, Vec<usize>, Dtype)> {
        match &self.format {
            Format::Safetensors { metadata, .. } => (metadata.tensors().into_iter())
                .map(|(name, info)| (name, info.shape.clone(), info.dtype))
                .collect(),
            Format::Pickle(tensors) => (tensors.tensor_infos().iter())
                .map(|(name, info)| (name.clone(), info.layout.dims().to_vec(), info.dtype.into()))
                .collect(),
        }
    }

    /// For the tensor `name`, which is no part of a quantised weight.
    pub fn float_type(&self, name: &str, dtype: Dtype) -> Result<DType> {
        match dtype {
            Dtype::F32 => Ok(DType::F32),
            Dtype::BF16 => Ok(DType::BF16),
            Dtype::F16 => Ok(DType::F16),
            other => Err(Error::Checkpoint(format!(
                "{}: {name} is {other}, where F32, BF16 or F16 belongs; if it is quantised, restore the quantization_config that was published with it",
                self.path.display()
            ))),
        }
    }

    /// `None` in a pickle.
    fn place(&self, name: &str) -> Result<Option<Place<'_>>> {
        let Format::Safetensors {
            file,
            data_start,
            metadata,
        } = &self.format
        else {
            return Ok(None);
        };
        let info = metadata.info(name).ok_or_else(|| self.absent(name))?;
        let (start, end) = info.data_offsets;
        Ok(Some((
            file,
            data_start + start..data_start + end,
            info.dtype,
        )))
    }

    pub fn extent(&self, name: &str) -> Result<Option<Extent>> {
        let Some((file, range, dtype)) = self.place(name)? else {
            return Ok(None);
        };
        Ok(Some(Extent {
            file: file.clone(),
            range,
            encoding: Encoding::Float(self.float_type(name, dtype)?),
        }))
    }

    /// Of a tensor of any type.
    pub fn bytes(&self, name: &str) -> Result<Bytes> {
        match self.place(name)? {
            Some((file, range, _)) => file.read(&range),
            None => Ok(self.read(name)?.bytes),
        }
    }

    pub fn read(&self, name: &str) -> Result<Stored> {
        let Format::Pickle(tensors) = &self.format else {
            let (file, range, dtype) = self.place(name)?.ok_or_else(|| self.absent(name))?;
            return Ok(Stored {
                dtype: self.float_type(name, dtype)?,
                bytes: file.read(&range)?,
            });
        };
        let tensor = tensors
            .get(name)
            .map_err(|error| Error::damaged(&self.path, first_line(&error)))?;
        Stored::of(&tensor.ok_or_else(|| self.absent(name))?)
    }

    fn absent(&self, name: &str) -> Error {
        Error::damaged(&self.path, format!("cannot read {name}"))
    }
}

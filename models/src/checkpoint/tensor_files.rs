//! The two formats that weights come in.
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

use super::open_file::{Bytes, OpenFile};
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

/// Where a tensor lies in a safetensors file.
pub struct Extent {
    pub file: Arc<OpenFile>,
    pub range: Range<usize>,
    pub dtype: DType,
}

impl Extent {
    pub fn read(&self) -> Result<Stored> {
        Ok(Stored {
            dtype: self.dtype,
            bytes: self.file.read(&self.range)?,
        })
    }
}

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

    /// Each tensor's name and shape, and whether it is in BF16.
    pub fn shapes(&self) -> Vec<(String, Vec<usize>, bool)> {
        match &self.format {
            Format::Safetensors { metadata, .. } => metadata
                .tensors()
                .into_iter()
                .map(|(name, info)| (name, info.shape.clone(), info.dtype == Dtype::BF16))
                .collect(),
            Format::Pickle(tensors) => tensors
                .tensor_infos()
                .iter()
                .map(|(name, info)| {
                    (
                        name.clone(),
                        info.layout.dims().to_vec(),
                        info.dtype == DType::BF16,
                    )
                })
                .collect(),
        }
    }

    /// `None` in a pickle.
    pub fn extent(&self, name: &str) -> Result<Option<Extent>> {
        let Format::Safetensors {
            file,
            data_start,
            metadata,
        } = &self.format
        else {
            return Ok(None);
        };
        let info = metadata.info(name).ok_or_else(|| self.absent(name))?;
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::BF16 => DType::BF16,
            Dtype::F16 => DType::F16,
            other => {
                return Err(Error::Checkpoint(format!(
                    "{}: {name} is {other}; use an unquantised checkpoint (F32, BF16 or F16)",
                    self.path.display()
                )));
            }
        };
        let (start, end) = info.data_offsets;
        Ok(Some(Extent {
            file: file.clone(),
            range: data_start + start..data_start + end,
            dtype,
        }))
    }

    pub fn read(&self, name: &str) -> Result<Stored> {
        let Format::Pickle(tensors) = &self.format else {
            return self.extent(name)?.ok_or_else(|| self.absent(name))?.read();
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

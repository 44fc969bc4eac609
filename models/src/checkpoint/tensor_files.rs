//! The two formats that weights come in.
//!
//! A safetensors tensor is mapped alone and unmapped once it is packed or uploaded, so loading
//! needs no memory beyond the model's own. A PyTorch pickle goes through candle's reader, which
//! runs none of the code that a pickle can name.

use std::fs::File;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use candle_core::pickle::PthTensors;
use candle_core::{DType, Device, Tensor};
use memmap2::{Mmap, MmapOptions};
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use vlrig_kernels::StoredMatrix;

use crate::types::{Error, Result, first_line};

/// A tensor's bytes as the checkpoint has them.
pub struct Stored {
    pub dtype: DType,
    pub bytes: Box<dyn Deref<Target = [u8]>>,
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

pub struct TensorFile {
    path: PathBuf,
    format: Format,
}

enum Format {
    Safetensors {
        file: File,
        data_start: usize,
        metadata: Metadata,
    },
    Pickle(PthTensors),
}

#[allow(unsafe_code)]
fn map(path: &Path, file: &File, options: &MmapOptions) -> Result<Mmap> {
    // SAFETY: the map is read-only, and is sound while nobody rewrites the file in place. The Hub
    // cache never does, and the manual asks the same of a folder whose model is running.
    unsafe { options.map(file) }.map_err(|error| Error::file(path, error))
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let format = if path.extension().is_some_and(|extension| extension == "bin") {
            Format::Pickle(
                PthTensors::new(path, None)
                    .map_err(|error| Error::damaged(path, first_line(&error)))?,
            )
        } else {
            let file = File::open(path).map_err(|error| Error::file(path, error))?;
            let header = SafeTensors::read_metadata(&map(path, &file, &MmapOptions::new())?);
            let (header_len, metadata) = header.map_err(|error| Error::damaged(path, error))?;
            Format::Safetensors {
                file,
                data_start: size_of::<u64>() + header_len,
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

    pub fn read(&self, name: &str) -> Result<Stored> {
        let absent = || Error::damaged(&self.path, format!("cannot read {name}"));
        match &self.format {
            Format::Safetensors {
                file,
                data_start,
                metadata,
            } => {
                let info = metadata.info(name).ok_or_else(absent)?;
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
                let bytes = map(
                    &self.path,
                    file,
                    MmapOptions::new()
                        .offset((data_start + start) as u64)
                        .len(end - start),
                )?;
                Ok(Stored {
                    dtype,
                    bytes: Box::new(bytes),
                })
            }
            Format::Pickle(tensors) => {
                let tensor = tensors
                    .get(name)
                    .map_err(|error| Error::damaged(&self.path, first_line(&error)))?
                    .ok_or_else(absent)?;
                Stored::of(&tensor)
            }
        }
    }
}

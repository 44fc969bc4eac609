//! Tensors by name from safetensors files.
//!
//! Each tensor is mapped alone and unmapped once it is packed or uploaded, so loading needs no
//! memory beyond the model's own.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use candle_core::{DType, Tensor};
use memmap2::{Mmap, MmapOptions};
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use vlrig_kernels::{Kernels, Linear, StoredMatrix};

use crate::{Error, Result};

pub struct WeightFiles {
    model: String,
    shards: Vec<Shard>,
    tensors: BTreeMap<String, Entry>,
}

struct Shard {
    path: PathBuf,
    file: File,
    data_start: usize,
}

struct Entry {
    shard: usize,
    info: TensorInfo,
    used: Cell<bool>,
}

/// A tensor's bytes as the checkpoint has them.
pub struct Stored {
    pub dtype: DType,
    pub bytes: Mmap,
}

#[allow(unsafe_code)]
fn map(path: &Path, file: &File, options: &MmapOptions) -> Result<Mmap> {
    // SAFETY: the map is read-only, and is sound while nobody rewrites the file in place. The Hub
    // cache never does, and the manual asks the same of a folder whose model is running.
    unsafe { options.map(file) }.map_err(|error| Error::file(path, error))
}

impl WeightFiles {
    pub fn open(model: &str, paths: &[PathBuf]) -> Result<Self> {
        let (mut shards, mut tensors) = (Vec::new(), BTreeMap::new());
        for (shard, path) in paths.iter().enumerate() {
            let file = File::open(path).map_err(|error| Error::file(path, error))?;
            let (header_len, metadata) =
                SafeTensors::read_metadata(&map(path, &file, &MmapOptions::new())?)
                    .map_err(|error| Error::damaged(path, error))?;
            for (name, info) in metadata.tensors() {
                tensors.insert(
                    name,
                    Entry {
                        shard,
                        info: info.clone(),
                        used: Cell::new(false),
                    },
                );
            }
            shards.push(Shard {
                path: path.clone(),
                file,
                data_start: size_of::<u64>() + header_len,
            });
        }
        Ok(Self {
            model: model.into(),
            shards,
            tensors,
        })
    }

    pub fn root<'a>(&'a self, kernels: &'a Kernels) -> Weights<'a> {
        Weights {
            files: self,
            kernels,
            prefix: String::new(),
        }
    }

    fn mismatch(&self, what: String) -> Error {
        Error::Checkpoint(format!(
            "{}: {what}; check that config.json belongs to these weights",
            self.model
        ))
    }
}

/// The tensors under one prefix, and the kernels that they are loaded for.
#[derive(Clone)]
pub struct Weights<'a> {
    files: &'a WeightFiles,
    pub kernels: &'a Kernels,
    prefix: String,
}

impl Weights<'_> {
    pub fn at(&self, name: impl std::fmt::Display) -> Self {
        Self {
            prefix: format!("{}{name}.", self.prefix),
            ..*self
        }
    }

    pub fn stored(&self, name: &str, shape: &[usize]) -> Result<Stored> {
        let name = format!("{}{name}", self.prefix);
        let entry = self
            .files
            .tensors
            .get(&name)
            .ok_or_else(|| self.files.mismatch(format!("the tensor {name} is missing")))?;
        if entry.info.shape != shape {
            return Err(self.files.mismatch(format!(
                "the tensor {name} has shape {:?}, not {shape:?}",
                entry.info.shape
            )));
        }
        let dtype = match entry.info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::BF16 => DType::BF16,
            Dtype::F16 => DType::F16,
            other => {
                return Err(Error::Checkpoint(format!(
                    "{}: the tensor {name} is {other}; use an unquantised checkpoint (F32, BF16 or F16)",
                    self.files.model
                )));
            }
        };
        entry.used.set(true);
        let (shard, (start, end)) = (&self.files.shards[entry.shard], entry.info.data_offsets);
        let bytes = map(
            &shard.path,
            &shard.file,
            MmapOptions::new()
                .offset((shard.data_start + start) as u64)
                .len(end - start),
        )?;
        Ok(Stored { dtype, bytes })
    }

    /// A tensor on the device, in the type of activations.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let Stored { dtype, bytes } = self.stored(name, shape)?;
        Ok(
            Tensor::from_raw_buffer(&bytes, dtype, shape, self.kernels.device())?
                .to_dtype(self.kernels.dtype())?,
        )
    }

    pub fn linear(&self, name: &str, inputs: usize, outputs: usize, bias: bool) -> Result<Linear> {
        self.merged_linear(&[(name, outputs)], &[inputs], bias)
    }

    /// Several layers, given as (name, outputs), that read one input and so run as one product.
    /// The input has more than one dimension for a convolution over whole patches.
    pub fn merged_linear(
        &self,
        layers: &[(&str, usize)],
        input: &[usize],
        bias: bool,
    ) -> Result<Linear> {
        let (mut stored, mut biases) = (Vec::new(), Vec::new());
        for &(name, outputs) in layers {
            stored.push((
                self.at(name)
                    .stored("weight", &[&[outputs], input].concat())?,
                outputs,
            ));
            if bias {
                biases.push(self.at(name).tensor("bias", &[outputs])?);
            }
        }
        let parts: Vec<_> = stored
            .iter()
            .map(|(stored, outputs)| stored.matrix(*outputs, input.iter().product()))
            .collect();
        let bias = bias.then(|| Tensor::cat(&biases, 0)).transpose()?;
        Ok(self.kernels.linear(&parts, bias.as_ref())?)
    }

    /// Marks the tensors whose names start with `name` as knowingly left out.
    pub fn ignore(&self, name: &str) {
        self.under(&format!("{}{name}", self.prefix))
            .for_each(|(_, entry)| entry.used.set(true));
    }

    /// A tensor that nothing read means that the model has a part that we would silently skip.
    pub fn expect_all_used(&self) -> Result<()> {
        let unused: Vec<_> = self
            .under(&self.prefix)
            .filter(|(_, entry)| !entry.used.get())
            .map(|(name, _)| name.as_str())
            .collect();
        match unused.len() {
            0 => Ok(()),
            count => Err(self.files.mismatch(format!(
                "{count} tensors are unused, among them {}",
                unused[..count.min(4)].join(", ")
            ))),
        }
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Entry)> {
        self.files
            .tensors
            .iter()
            .filter(move |(name, _)| name.starts_with(prefix))
    }
}

impl Stored {
    pub fn matrix(&self, outputs: usize, inputs: usize) -> StoredMatrix<'_> {
        StoredMatrix {
            dtype: self.dtype,
            outputs,
            inputs,
            bytes: &self.bytes,
        }
    }
}

//! A model's tensors by name and prefix, with a record of which were used.

use std::cell::Cell;
use std::collections::BTreeMap;

use candle_core::{DType, Tensor};
use vlrig_kernels::{Kernels, Linear};

use super::adapter::{Adapter, Change, Kind, Lora};
use super::names;
use super::table::StoredTable;
use super::tensor_files::{Stored, TensorFile};
use crate::types::{Error, Result};

pub struct WeightFiles {
    model: String,
    shards: Vec<TensorFile>,
    tensors: BTreeMap<String, Entry>,
}

#[derive(Clone)]
struct Entry {
    shard: usize,
    /// Its name in that shard.
    key: String,
    /// What an adapter, which is the last shard, adds to it.
    lora: Option<Lora>,
    shape: Vec<usize>,
    is_bf16: bool,
    used: Cell<bool>,
}

impl Entry {
    fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

impl WeightFiles {
    pub(super) fn new(model: &str, shards: Vec<TensorFile>) -> Self {
        let mut tensors = BTreeMap::new();
        for (shard, file) in shards.iter().enumerate() {
            tensors.extend(file.shapes().into_iter().map(|(name, shape, is_bf16)| {
                (
                    name.clone(),
                    Entry {
                        shard,
                        key: name,
                        lora: None,
                        shape,
                        is_bf16,
                        used: Cell::new(false),
                    },
                )
            }));
        }
        Self {
            model: model.into(),
            shards,
            tensors,
        }
    }

    /// From now on the tensors are read as `adapter` changes them.
    pub fn adapt(&mut self, adapter: Adapter) -> Result<()> {
        let shard = self.shards.len();
        self.shards.push(adapter.file);
        // PEFT changes a tied head and its table each on its own, so each needs an entry.
        let mut tied = Vec::new();
        if let Some((table, head)) = self.table_and_head()
            && !self.tensors.contains_key(head)
            && (adapter.changes.iter()).any(|change| names::is_table_or_head(&change.target))
        {
            tied = vec![table.to_string(), head.to_string()];
            let copy = self.tensors[table].clone();
            self.tensors.insert(head.into(), copy);
        }
        let known = self.tensors.keys();
        let known = BTreeMap::from_iter(known.map(|name| (names::canonical(name), name.clone())));
        for change in adapter.changes {
            let Change {
                key,
                target,
                shape,
                kind,
            } = change;
            let misfit = |what: String| {
                Error::Checkpoint(format!(
                    "{}: the adapter's tensor {key} {what}; check that this is the base that it was trained on, or merge the two with PEFT's merge_and_unload",
                    self.model
                ))
            };
            let name = (known.get(&names::canonical(&target)))
                .ok_or_else(|| misfit(format!("is for {target}, which the base lacks")))?;
            let found = &self.tensors[name].shape;
            if *found != shape {
                return Err(misfit(format!("is for the shape {shape:?}, not {found:?}")));
            }
            let is_shared = matches!(kind, Kind::Original) && tied.contains(name);
            let changed = (self.tensors.iter_mut())
                .filter(|(other, _)| *other == name || is_shared && tied.contains(other));
            for (_, entry) in changed {
                match &kind {
                    Kind::Lora(lora) => entry.lora = Some(lora.clone()),
                    Kind::Original | Kind::Saved => (entry.shard, entry.key) = (shard, key.clone()),
                }
            }
        }
        Ok(())
    }

    fn table_and_head(&self) -> Option<(&str, &'static str)> {
        (self.tensors.keys()).find_map(|name| Some((name.as_str(), names::head_of(name)?)))
    }

    /// Whether there is an output matrix that differs from the table of embeddings. transformers
    /// then uses it, even if the config says that the two are tied.
    pub fn has_own_head(&self) -> bool {
        let entries = (self.table_and_head())
            .and_then(|(table, head)| self.tensors.get(table).zip(self.tensors.get(head)));
        let Some((table, head)) = entries else {
            return false;
        };
        let read = |entry: &Entry| self.shards[entry.shard].read(&entry.key).ok();
        let are_equal = || {
            (read(table).zip(read(head)))
                .is_some_and(|(a, b)| a.dtype == b.dtype && a.bytes[..] == b.bytes[..])
        };
        table.lora.is_some() || head.lora.is_some() || !are_equal()
    }

    pub fn parameters(&self) -> usize {
        self.tensors.values().map(Entry::elements).sum()
    }

    pub fn is_mostly_bf16(&self) -> bool {
        let narrow = self.tensors.values().filter(|entry| entry.is_bf16);
        narrow.map(Entry::elements).sum::<usize>() > self.parameters() / 2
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

    /// Under the first of `names` that has tensors; an empty name stands for this prefix itself.
    pub fn first_of(&self, names: &[&str]) -> Self {
        let nested = |name: &&str| {
            if name.is_empty() {
                self.clone()
            } else {
                self.at(name)
            }
        };
        let present = names
            .iter()
            .map(nested)
            .find(|weights| weights.under(&weights.prefix).next().is_some());
        present.unwrap_or_else(|| nested(&names[0]))
    }

    pub fn has(&self, name: &str) -> bool {
        let name = format!("{}{name}", self.prefix);
        self.files.tensors.contains_key(&name)
    }

    pub fn has_own_head(&self) -> bool {
        self.files.has_own_head()
    }

    /// Marks it as used.
    fn entry(&self, name: &str, shape: &[usize]) -> Result<&Entry> {
        let name = format!("{}{name}", self.prefix);
        let entry = self
            .files
            .tensors
            .get(&name)
            .ok_or_else(|| self.files.mismatch(format!("the tensor {name} is missing")))?;
        // A single number is stored with one dimension or with none.
        if entry.shape != shape && !(shape == [1] && entry.shape.is_empty()) {
            return Err(self.files.mismatch(format!(
                "the tensor {name} has shape {:?}, not {shape:?}",
                entry.shape
            )));
        }
        entry.used.set(true);
        Ok(entry)
    }

    pub fn table(&self, name: &str, vocab_size: usize, hidden_size: usize) -> Result<StoredTable> {
        let shape = [vocab_size, hidden_size];
        let entry = self.entry(name, &shape)?;
        let extent = self.files.shards[entry.shard].extent(&entry.key)?;
        match extent.filter(|_| entry.lora.is_none()) {
            Some(extent) => StoredTable::in_file(extent, hidden_size),
            None => Ok(StoredTable::in_memory(
                self.stored(name, &shape)?,
                hidden_size,
            )),
        }
    }

    /// The bytes may be mapped from the file, so they must not be kept after loading.
    pub fn stored(&self, name: &str, shape: &[usize]) -> Result<Stored> {
        let (entry, shards) = (self.entry(name, shape)?, &self.files.shards);
        let stored = shards[entry.shard].read(&entry.key)?;
        let Some((lora, adapter)) = entry.lora.as_ref().zip(shards.last()) else {
            return Ok(stored);
        };
        // Not in the stored type, since BF16 would round small changes away on the CPU too.
        let merged = lora.add_to(&stored.to_tensor(shape)?, adapter)?;
        Stored::of(&merged.to_dtype(self.kernels.dtype())?)
    }

    fn converted(&self, name: &str, shape: &[usize], wanted: DType) -> Result<Tensor> {
        let Stored { dtype, bytes } = self.stored(name, shape)?;
        let device = self.kernels.device();
        let upload = || Tensor::from_raw_buffer(&bytes, dtype, shape, device)?.to_dtype(wanted);
        Ok(vlrig_kernels::allocating(device, upload)?)
    }

    /// A tensor on the device, in the type of activations.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.converted(name, shape, self.kernels.dtype())
    }

    pub fn tensor_f32(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.converted(name, shape, DType::F32)
    }

    pub fn number(&self, name: &str) -> Result<f32> {
        Ok(self.tensor_f32(name, &[1])?.squeeze(0)?.to_scalar()?)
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

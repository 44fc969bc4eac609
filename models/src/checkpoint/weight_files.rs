//! A model's tensors by their canonical names, in whatever format its files have them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use candle_core::DType;
use safetensors::Dtype;
use vlrig_kernels::{Kernels, QuantFormat, QuantizedMatrix};

use super::adapter::{Adapter, Change, Kind, Lora};
use super::gguf::GgufTensor;
use super::matrix::Matrix;
use super::names::{self, canonical};
use super::part::Part;
use super::quantized::{self, Packed, Scheme};
use super::table::Extent;
use super::tensor_files::{Stored, TensorFile};
use super::weights::Weights;
use crate::types::{Error, Quantize, Result, first_line};

pub struct WeightFiles {
    pub(super) model: String,
    pub(super) tensors: BTreeMap<String, Entry>,
    quantize: Quantize,
}

#[derive(Clone)]
pub(super) enum Source {
    Plain(Part),
    Packed(Box<Packed>),
    Gguf(GgufTensor),
}

#[derive(Clone)]
pub(super) struct Entry {
    /// As its file has it.
    pub name: String,
    pub shape: Vec<usize>,
    source: Source,
    /// What an adapter adds to it.
    lora: Option<(Lora, Arc<TensorFile>)>,
    pub used: Cell<bool>,
}

impl Entry {
    pub fn new(name: String, source: Source) -> Self {
        let shape = match &source {
            Source::Plain(part) => &part.shape,
            Source::Packed(packed) => &packed.shape,
            Source::Gguf(tensor) => &tensor.shape,
        };
        Self {
            name,
            shape: shape.clone(),
            source,
            lora: None,
            used: Cell::new(false),
        }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// `None` unless it is quantised once an adapter has changed it.
    pub fn format(&self) -> Option<QuantFormat> {
        match &self.source {
            _ if self.lora.is_some() => None,
            Source::Plain(_) => None,
            Source::Packed(packed) => Some(packed.format),
            Source::Gguf(tensor) => tensor.format(),
        }
    }

    pub fn is_adapted(&self) -> bool {
        self.lora.is_some()
    }

    pub fn is_bf16(&self) -> bool {
        match &self.source {
            Source::Plain(part) => part.dtype == Dtype::BF16,
            Source::Packed(_) => false,
            Source::Gguf(tensor) => tensor.is_bf16(),
        }
    }

    /// Where its rows lie, if they can be read one by one as they are.
    pub fn extent(&self) -> Result<Option<Extent>> {
        match &self.source {
            _ if self.lora.is_some() => Ok(None),
            Source::Plain(part) if part.is_as_stored() => part.file.extent(&part.key),
            Source::Gguf(tensor) => Ok(tensor.extent()),
            _ => Ok(None),
        }
    }

    /// In rows of `inputs`. What an adapter changes has the type `merged`.
    pub fn read(&self, inputs: usize, merged: DType) -> Result<Matrix> {
        let matrix = match &self.source {
            Source::Plain(part) => Matrix::dense(part.stored()?, inputs),
            Source::Packed(packed) => Matrix::Quantized(packed.read()?),
            Source::Gguf(tensor) => tensor.read()?,
        };
        let Some((lora, file)) = &self.lora else {
            return Ok(match matrix.view().shape().1 == inputs {
                true => matrix,
                false => Matrix::dense(matrix.into_stored(), inputs),
            });
        };
        // Not in the stored type, since BF16 would round small changes away on the CPU too.
        let sum = lora.add_to(&matrix.into_stored().to_tensor(&self.shape)?, file)?;
        Ok(Matrix::dense(Stored::of(&sum.to_dtype(merged)?)?, inputs))
    }
}

/// Qwen3-VL publishes a layer's experts as `[experts, inputs, outputs]`, and transformers saves them
/// the other way round. One of the two stacks may be square, but together they tell which it is.
fn turn_experts(parts: &mut BTreeMap<String, Part>) {
    let is_by_input = |(name, part): (&String, &Part)| {
        let stem = name.strip_suffix("gate_up_proj")?;
        let down = &parts.get(&format!("{stem}down_proj"))?.shape;
        matches!((&part.shape[..], &down[..]), ([_, a, b], [_, c, d]) if a == d && *b == 2 * c)
            .then(|| stem.to_string())
    };
    let stems = Vec::from_iter(parts.iter().filter_map(is_by_input));
    for (name, part) in parts {
        if part.shape.len() == 3 && stems.iter().any(|stem| name.starts_with(stem)) {
            *part = part.clone().transposed();
        }
    }
}

impl WeightFiles {
    pub(super) fn of_shards(
        model: &str,
        shards: Vec<TensorFile>,
        scheme: Option<&Scheme>,
    ) -> Result<Self> {
        let parts = shards.into_iter().flat_map(Part::all_of);
        let mut parts = BTreeMap::from_iter(parts.map(|part| (part.key.clone(), part)));
        turn_experts(&mut parts);
        let packed = scheme.map_or(Ok(Vec::new()), |it| quantized::gather(&mut parts, it))?;
        let packed = (packed.into_iter()).map(|(name, it)| (name, Source::Packed(Box::new(it))));
        let plain = (parts.into_iter()).map(|(name, part)| (name, Source::Plain(part)));
        Ok(Self::new(model, plain.chain(packed)))
    }

    pub(super) fn new(model: &str, sources: impl Iterator<Item = (String, Source)>) -> Self {
        let mut tensors = BTreeMap::new();
        for (name, source) in sources {
            // Of two that differ only in their nesting, the second is reported as unused.
            let key = Some(canonical(&name)).filter(|key| !tensors.contains_key(key));
            tensors.insert(key.unwrap_or(format!("{name} ")), Entry::new(name, source));
        }
        Self {
            model: model.into(),
            tensors,
            quantize: Quantize::None,
        }
    }

    /// From now on a vision-language model's decoder is read so quantised.
    pub fn quantizing(self, quantize: Quantize) -> Self {
        Self { quantize, ..self }
    }

    /// From now on the tensors are read as `adapter` changes them.
    pub fn adapt(&mut self, adapter: Adapter) -> Result<()> {
        let own = BTreeMap::from_iter(Part::all_of(adapter.file).map(|it| (it.key.clone(), it)));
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
            let name = canonical(&target);
            let found = &(self.tensors.get(&name))
                .ok_or_else(|| misfit(format!("is for {target}, which the base lacks")))?
                .shape;
            if *found != shape {
                return Err(misfit(format!("is for the shape {shape:?}, not {found:?}")));
            }
            let is_shared = matches!(kind, Kind::Original) && tied.contains(&name);
            let changed = (self.tensors.iter_mut())
                .filter(|(other, _)| **other == name || is_shared && tied.contains(other));
            for (_, entry) in changed {
                let part = &own[&key];
                match &kind {
                    Kind::Lora(lora) => entry.lora = Some((lora.clone(), part.file.clone())),
                    Kind::Original | Kind::Saved => entry.source = Source::Plain(part.clone()),
                }
            }
        }
        Ok(())
    }

    pub(super) fn table_and_head(&self) -> Option<(&str, &'static str)> {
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
        let read = |entry: &Entry| match &entry.source {
            Source::Plain(part) if entry.lora.is_none() => part.stored().ok(),
            _ => None,
        };
        !(read(table).zip(read(head)))
            .is_some_and(|(a, b)| a.dtype == b.dtype && a.bytes[..] == b.bytes[..])
    }

    pub fn parameters(&self) -> usize {
        self.tensors.values().map(Entry::elements).sum()
    }

    /// Of the tensors that are not quantised.
    pub fn is_mostly_bf16(&self) -> bool {
        let plain = || self.tensors.values().filter(|it| it.format().is_none());
        let narrow = plain().filter(|entry| entry.is_bf16());
        narrow.map(Entry::elements).sum::<usize>() > plain().map(Entry::elements).sum::<usize>() / 2
    }

    pub fn is_quantized(&self) -> bool {
        self.quantize != Quantize::None || self.tensors.values().any(|it| it.format().is_some())
    }

    /// The format that the matrix `name` has once it is loaded, if it is quantised then.
    pub(super) fn loaded_format(&self, name: &str, entry: &Entry) -> Option<QuantFormat> {
        let asked = match name {
            _ if names::is_table_or_head(name) => self.quantize.wide_format(),
            _ if names::is_in_layers(name) && name.ends_with("v_proj.weight") => {
                self.quantize.wide_format()
            }
            _ if names::is_in_layers(name) && !names::is_gate(name) => self.quantize.format(),
            _ => None,
        };
        let formats = [entry.format(), asked].into_iter().flatten();
        formats.min_by(|a, b| a.bits_per_weight().total_cmp(&b.bits_per_weight()))
    }

    /// `matrix`, which is all or part of `entry`, in the format that it is to have.
    pub(super) fn quantized(&self, name: &str, entry: &Entry, matrix: Matrix) -> Result<Matrix> {
        match self.loaded_format(name, entry) {
            Some(format) if Some(format) != entry.format() => {
                let rounded = QuantizedMatrix::quantize(matrix.view(), format);
                rounded.map(Matrix::Quantized).map_err(|error| {
                    Error::Checkpoint(format!(
                        "{}: cannot quantise {}, as {}; check its weights",
                        self.model,
                        entry.name,
                        first_line(&error)
                    ))
                })
            }
            _ => Ok(matrix),
        }
    }

    pub fn root<'a>(&'a self, kernels: &'a Kernels) -> Weights<'a> {
        Weights::new(self, kernels)
    }
}

impl Quantize {
    pub(super) fn format(self) -> Option<QuantFormat> {
        match self {
            Self::None => None,
            Self::Int8 => Some(QuantFormat::INT8),
            Self::Int4 => Some(QuantFormat::INT4),
        }
    }

    /// The output matrix and attention's values keep eight bits. Errors there cost the most for their size.
    pub(super) fn wide_format(self) -> Option<QuantFormat> {
        self.format().and(Some(QuantFormat::INT8))
    }
}

//! What an adapter's tensors do to those of its base.

use std::collections::BTreeMap;

use candle_core::{DType, Tensor};

use super::config::{Config, unsupported};
use super::{ADAPTER_CONFIG, ADAPTER_WEIGHTS};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::tensor_files::TensorFile;
use crate::types::Result;

/// Some training scripts keep here what they trained outside the adapter. PEFT does not read these.
const SIDE_FILES: [&str; 2] = ["non_lora_trainables.bin", "non_lora_state_dict.bin"];
/// The ends of the keys of A and B, and whether they belong to a table of embeddings.
const PAIRS: [(&str, &str, bool); 2] = [
    (".lora_A.weight", ".lora_B.weight", false),
    (".lora_embedding_A", ".lora_embedding_B", true),
];
/// What PEFT's wrappers call the layer inside them.
const WRAPPED: [&str; 2] = ["base_layer", "original_module"];

pub struct Adapter {
    pub file: TensorFile,
    pub changes: Vec<Change>,
}

pub struct Change {
    /// In the adapter's file.
    pub key: String,
    /// The base's tensor, as the trained model named it.
    pub target: String,
    /// What that tensor's shape must be.
    pub shape: Vec<usize>,
    pub kind: Kind,
}

pub enum Kind {
    /// Replaces the tensor, also where another layer is tied to it.
    Original,
    /// Replaces the tensor in this layer alone, as `modules_to_save` does.
    Saved,
    Lora(Lora),
}

/// Adds `scale * B A`.
#[derive(Clone)]
pub struct Lora {
    /// The keys and shapes of A and B.
    factors: [(String, Vec<usize>); 2],
    scale: f64,
    /// A table of embeddings has a row for each input.
    transposed: bool,
}

impl Lora {
    /// In f32. A convolution's kernel counts as more inputs.
    pub fn add_to(&self, weight: &Tensor, file: &TensorFile) -> Result<Tensor> {
        let read = |(key, shape): &(String, Vec<usize>)| -> Result<Tensor> {
            let factor = file.read(key)?.to_tensor(shape)?;
            Ok(factor.to_dtype(DType::F32)?.flatten_from(1)?)
        };
        let (a, b) = (read(&self.factors[0])?, read(&self.factors[1])?);
        let b = (b * self.scale)?;
        let change = match self.transposed {
            true => a.t()?.contiguous()?.matmul(&b.t()?.contiguous()?)?,
            false => b.matmul(&a)?,
        };
        Ok((weight.to_dtype(DType::F32)? + change.reshape(weight.shape())?)?)
    }
}

impl Adapter {
    /// Reads only the config and the tensors' names and shapes. Each tensor is used or refused.
    pub fn open(checkpoint: &Checkpoint) -> Result<Self> {
        let config = Config::read(checkpoint)?;
        let name = checkpoint.adapter_weights().unwrap_or(ADAPTER_WEIGHTS[0]);
        let path = checkpoint.path(name)?;
        for side in SIDE_FILES {
            let side_path = path.with_file_name(side);
            let is_empty =
                || (checkpoint.open_tensors(&side_path)).is_ok_and(|it| it.shapes().is_empty());
            if side_path.is_file() && !is_empty() {
                return Err(unsupported(checkpoint, format!("the weights in {side}")));
            }
        }
        let file = checkpoint.open_tensors(&path)?;
        let shapes = file.shapes().into_iter();
        let shapes = BTreeMap::from_iter(shapes.map(|(key, shape, _)| (key, shape)));
        if shapes.is_empty() {
            return Err(checkpoint.error(format!("{name} holds no tensors; save it again")));
        }
        let mut changes = Vec::new();
        for (key, shape) in &shapes {
            let has_its_a = PAIRS.iter().any(|(a, b, _)| {
                (key.strip_suffix(b)).is_some_and(|stem| shapes.contains_key(&format!("{stem}{a}")))
            });
            let pair = PAIRS.iter().find_map(|&(a, b, transposed)| {
                let stem = key.strip_suffix(a)?;
                let b = shapes.get_key_value(&format!("{stem}{b}"))?;
                Some((stem, b, transposed))
            });
            if let Some((stem, (b_key, b_shape), transposed)) = pair {
                let factors = [
                    (key.clone(), shape.clone()),
                    (b_key.clone(), b_shape.clone()),
                ];
                let change = low_rank(&config, stem, factors, transposed);
                changes.push(change.map_err(|problem| checkpoint.error(problem))?);
            } else if !key.contains(".lora_") {
                let is_original = key.split('.').any(|part| WRAPPED.contains(&part));
                changes.push(Change {
                    key: key.clone(),
                    target: unwrapped(key),
                    shape: shape.clone(),
                    kind: if is_original {
                        Kind::Original
                    } else {
                        Kind::Saved
                    },
                });
            } else if !has_its_a {
                let what = format!("the tensor {key} of {name}, which is not one of a pair");
                return Err(unsupported(checkpoint, what));
            }
        }
        Ok(Self { file, changes })
    }

    /// How many of the base's values it changes.
    pub fn parameters(&self) -> usize {
        let size = |change: &Change| change.shape.iter().fold(1, |n, &by| by.saturating_mul(n));
        let sizes = self.changes.iter().map(|it| (&it.target, size(it)));
        (BTreeMap::from_iter(sizes).into_values()).fold(0, usize::saturating_add)
    }
}

fn low_rank(
    config: &Config,
    stem: &str,
    factors: [(String, Vec<usize>); 2],
    transposed: bool,
) -> Result<Change, String> {
    let (module, [(key, a), (_, b)]) = (unwrapped(stem), &factors);
    let rank = config.rank.of(&module);
    let shape = match (&a[..], &b[..]) {
        ([rows, inputs @ ..], [outputs, columns, kernel @ ..])
            if *rows > 0
                && *rows as f64 == rank
                && rows == columns
                && !inputs.is_empty()
                && kernel.iter().all(|&side| side == 1) =>
        {
            match transposed {
                true => [inputs, &[*outputs]].concat(),
                false => [&[*outputs], inputs].concat(),
            }
        }
        _ => {
            return Err(format!(
                "{ADAPTER_CONFIG} gives {module} the rank {rank}, but its tensors have the shapes {a:?} and {b:?}; check that the adapter's files belong together"
            ));
        }
    };
    let divisor = if config.use_rslora { rank.sqrt() } else { rank };
    Ok(Change {
        key: key.clone(),
        target: format!("{module}.weight"),
        shape,
        kind: Kind::Lora(Lora {
            scale: config.alpha.of(&module) / divisor,
            factors,
            transposed,
        }),
    })
}

/// A name without what PEFT and `torch.compile` put into it.
fn unwrapped(key: &str) -> String {
    let key = key.strip_prefix("base_model.model.").unwrap_or(key);
    let is_own =
        |part: &&str| !WRAPPED.contains(part) && !["modules_to_save", "_orig_mod"].contains(part);
    Vec::from_iter(key.split('.').filter(is_own)).join(".")
}

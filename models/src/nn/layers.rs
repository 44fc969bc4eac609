//! Small layers that every architecture uses.

use candle_core::{DType, Device, Tensor};
use serde::{Deserialize, Deserializer};
use vlrig_kernels::{Activation, Kernels, Linear, NormWeights};

use crate::checkpoint::{StoredTable, Weights};
use crate::types::{Error, Result};

/// `index_select` gives a row of zeros for this index, which is how windows are padded.
pub const ZERO_ROW: u32 = u32::MAX;

pub fn sigmoid(logit: f32) -> f32 {
    (1.0 + (-logit).exp()).recip()
}

/// Reads an activation by its name in transformers.
pub fn activation_by_name<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Activation, D::Error> {
    match String::deserialize(deserializer)?.as_str() {
        "gelu" => Ok(Activation::Gelu),
        "gelu_pytorch_tanh" | "gelu_new" => Ok(Activation::GeluTanh),
        "quick_gelu" => Ok(Activation::QuickGelu),
        "silu" | "swish" => Ok(Activation::Silu),
        "relu" => Ok(Activation::Relu),
        other => Err(serde::de::Error::custom(format!(
            "the activation {other:?} is not supported"
        ))),
    }
}

pub struct Norm {
    kernels: Kernels,
    pub weights: NormWeights,
}

impl Norm {
    pub fn new(kernels: &Kernels, weight: Tensor, bias: Option<Tensor>, eps: f32) -> Result<Self> {
        Ok(Self {
            kernels: kernels.clone(),
            weights: NormWeights {
                weight: weight.to_dtype(kernels.dtype())?,
                bias,
                eps,
            },
        })
    }

    pub fn rms(weights: &Weights, hidden_size: usize, eps: f32) -> Result<Self> {
        Self::new(
            weights.kernels,
            weights.tensor("weight", &[hidden_size])?,
            None,
            eps,
        )
    }

    /// An RMS norm that multiplies by one plus its stored weight.
    pub fn rms_plus_one(weights: &Weights, hidden_size: usize, eps: f32) -> Result<Self> {
        Self::new(
            weights.kernels,
            (weights.tensor_f32("weight", &[hidden_size])? + 1.0)?,
            None,
            eps,
        )
    }

    /// An RMS norm with no stored weight.
    pub fn constant(kernels: &Kernels, hidden_size: usize, scale: f64, eps: f32) -> Result<Self> {
        Self::new(
            kernels,
            Tensor::new(vec![scale as f32; hidden_size], kernels.device())?,
            None,
            eps,
        )
    }

    pub fn layer(weights: &Weights, hidden_size: usize, eps: f32) -> Result<Self> {
        Self::new(
            weights.kernels,
            weights.tensor("weight", &[hidden_size])?,
            Some(weights.tensor("bias", &[hidden_size])?),
            eps,
        )
    }

    /// Rows wider than the norm are taken in groups of its width, such as heads.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden_size = self.weights.weight.dim(0)?;
        let groups = if x.dim(1)? == hidden_size {
            x.clone()
        } else {
            x.reshape(((), hidden_size))?
        };
        Ok(self
            .kernels
            .norm(&groups, &self.weights)?
            .reshape(x.shape())?)
    }
}

/// `down_proj(activation(gate_proj(x)) * up_proj(x))`.
pub struct GatedMlp {
    kernels: Kernels,
    gate_up: Linear,
    activation: Activation,
    down_proj: Linear,
}

impl GatedMlp {
    pub fn load(
        weights: &Weights,
        (hidden_size, inner): (usize, usize),
        bias: bool,
        activation: Activation,
    ) -> Result<Self> {
        let parts = [("gate_proj", inner), ("up_proj", inner)];
        Ok(Self {
            kernels: weights.kernels.clone(),
            gate_up: weights.merged_linear(&parts, &[hidden_size], bias)?,
            activation,
            down_proj: weights.linear("down_proj", inner, hidden_size, bias)?,
        })
    }

    pub fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let halves = self.gate_up.forward(x)?.chunk(2, 1)?;
        let inner = (self.kernels).gated(&halves[0], &halves[1], self.activation)?;
        Ok(match residual {
            Some(residual) => self.down_proj.forward_added(&inner, residual)?,
            None => self.down_proj.forward(&inner)?,
        })
    }
}

/// A layer that runs in f32 on any device, for outputs that bf16's eight bits would round too
/// coarsely, such as coordinates and depths.
pub struct ExactLinear {
    weight: Tensor,
    bias: Tensor,
}

impl ExactLinear {
    /// `shape` is the weight's, outputs first.
    pub fn load(weights: &Weights, shape: &[usize]) -> Result<Self> {
        Ok(Self {
            weight: weights.tensor_f32("weight", shape)?.flatten_from(1)?,
            bias: weights.tensor_f32("bias", &shape[..1])?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = x.to_dtype(DType::F32)?.contiguous()?;
        Ok(x.matmul(&self.weight.t()?)?.broadcast_add(&self.bias)?)
    }
}

/// A vector for each token id.
pub struct EmbeddingTable {
    kernels: Kernels,
    vocab_size: usize,
    hidden_size: usize,
    rows: Rows,
}

enum Rows {
    /// A prompt touches few rows, so the rest need not be in memory. A GPU holds the table unless
    /// the model is quantised, and so short of room.
    Stored(StoredTable),
    Resident(Tensor),
}

impl EmbeddingTable {
    pub fn load(weights: &Weights, vocab_size: usize, hidden_size: usize) -> Result<Self> {
        let rows = match weights.kernels.is_gpu() && !weights.is_quantized() {
            false => Rows::Stored(weights.table("weight", vocab_size, hidden_size)?),
            true => Rows::Resident(weights.tensor("weight", &[vocab_size, hidden_size])?),
        };
        Ok(Self {
            kernels: weights.kernels.clone(),
            vocab_size,
            hidden_size,
            rows,
        })
    }

    /// The table as an output matrix. `weights` are those that it was loaded from.
    pub fn as_linear(&self, weights: &Weights) -> Result<Linear> {
        match &self.rows {
            Rows::Stored(_) => weights.as_linear(self.hidden_size, self.vocab_size),
            Rows::Resident(table) => Ok(self.kernels.linear_over(table)?),
        }
    }

    pub fn forward(&self, ids: &[u32]) -> Result<Tensor> {
        if let Some(id) = ids.iter().find(|&&id| id as usize >= self.vocab_size) {
            return Err(Error::Checkpoint(format!(
                "the tokenizer gave id {id} but the model has {} tokens; check that tokenizer.json belongs to these weights",
                self.vocab_size
            )));
        }
        Ok(match &self.rows {
            Rows::Stored(table) => (table.rows(ids)?)
                .to_tensor(&[ids.len(), self.hidden_size])?
                .to_dtype(self.kernels.dtype())?
                .to_device(self.kernels.device())?,
            Rows::Resident(table) => table.index_select(&Tensor::new(ids, table.device())?, 0)?,
        })
    }
}

/// Adds `positions: [len, hidden_size]` to each of the sequences of `len` rows stacked in `x`.
pub fn add_positions(x: &Tensor, positions: &Tensor) -> Result<Tensor> {
    let (len, hidden_size) = positions.dims2()?;
    Ok(x.reshape(((), len, hidden_size))?
        .broadcast_add(positions)?
        .reshape(x.shape())?)
}

/// Of one row of logits that is already on the host.
pub fn log_softmax(logits: &[f32]) -> Result<Vec<f32>> {
    let logits = Tensor::from_slice(logits, (1, logits.len()), &Device::Cpu)?;
    Ok(Kernels::cpu().log_softmax(&logits)?.squeeze(0)?.to_vec1()?)
}

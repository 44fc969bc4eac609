//! BERT as sentence-transformers uses it: one vector for a text, computed on the host in f32.
//!
//! The layers are candle-transformers'. The embeddings are looked up here, because the table of
//! words is most of a multilingual model and a text needs only a few of its rows.

mod config;
mod tokenizer;
mod unigram;

use std::collections::HashMap;

use candle_core::{DType, Device, IndexOp, Module, Tensor};
use candle_nn::{LayerNorm, VarBuilder};
use candle_transformers::models::bert::{self, BertEncoder};

use self::config::{Pipeline, Pooling};
pub use self::tokenizer::SentenceTokenizer;
use crate::checkpoint::{Checkpoint, StoredTable, Weights};
use crate::types::Result;

/// What an error offers in place of a model that cannot be used.
pub const KNOWN_TO_WORK: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

pub struct Bert {
    config: bert::Config,
    pub pipeline: Pipeline,
}

pub fn open(checkpoint: &Checkpoint) -> Result<Box<Bert>> {
    let config = config::read(checkpoint)?;
    let pipeline = Pipeline::read(checkpoint, config.max_position_embeddings)?;
    Ok(Box::new(Bert { config, pipeline }))
}

/// A layer norm's weight and bias, which old checkpoints call gamma and beta.
fn norm(weights: &Weights, size: usize) -> Result<(Tensor, Tensor)> {
    let (weight, bias) = match weights.has("gamma") {
        true => ("gamma", "beta"),
        false => ("weight", "bias"),
    };
    Ok((
        weights.tensor_f32(weight, &[size])?,
        weights.tensor_f32(bias, &[size])?,
    ))
}

impl Bert {
    /// The table of words stays in its file. `weights` must be for the host.
    pub fn load(&self, weights: &Weights) -> Result<Encoder> {
        // A checkpoint that was saved with a head has the encoder under a prefix.
        let (config, weights) = (&self.config, weights.first_of(&["bert", ""]));
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let mut tensors = HashMap::new();
        let mut add = |name: String, (weight, bias): (Tensor, Tensor)| {
            tensors.insert(format!("{name}.weight"), weight);
            tensors.insert(format!("{name}.bias"), bias);
        };
        for layer in 0..config.num_hidden_layers {
            for (name, inputs, outputs) in [
                ("attention.self.query", hidden, hidden),
                ("attention.self.key", hidden, hidden),
                ("attention.self.value", hidden, hidden),
                ("attention.output.dense", hidden, hidden),
                ("intermediate.dense", hidden, inner),
                ("output.dense", inner, hidden),
            ] {
                let name = format!("encoder.layer.{layer}.{name}");
                let weight = weights.at(&name).tensor_f32("weight", &[outputs, inputs])?;
                let bias = weights.at(&name).tensor_f32("bias", &[outputs])?;
                add(name, (weight, bias));
            }
            for name in ["attention.output", "output"] {
                let name = format!("encoder.layer.{layer}.{name}.LayerNorm");
                let pair = norm(&weights.at(&name), hidden)?;
                add(name, pair);
            }
        }
        let tensors = VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu);
        let embeddings = weights.at("embeddings");
        let table = |name, rows| embeddings.at(name).tensor_f32("weight", &[rows, hidden]);
        let (weight, bias) = norm(&embeddings.at("LayerNorm"), hidden)?;
        let encoder = Encoder {
            words: embeddings.table("word_embeddings.weight", config.vocab_size, hidden)?,
            positions: table("position_embeddings", config.max_position_embeddings)?,
            // Every token of a single text is of the first type.
            token_type: table("token_type_embeddings", config.type_vocab_size)?.i(0)?,
            norm: LayerNorm::new(weight, bias, config.layer_norm_eps),
            layers: BertEncoder::load(tensors.pp("encoder"), config)?,
            pooling: self.pipeline.pooling,
        };
        embeddings.ignore("position_ids");
        // sentence-transformers never uses BERT's own pooler.
        weights.ignore("pooler.");
        weights.expect_all_used()?;
        Ok(encoder)
    }

    pub fn load_tokenizer(&self, checkpoint: &Checkpoint) -> Result<SentenceTokenizer> {
        SentenceTokenizer::open(checkpoint, &self.pipeline, self.config.vocab_size)
    }
}

pub struct Encoder {
    words: StoredTable,
    positions: Tensor,
    token_type: Tensor,
    norm: LayerNorm,
    layers: BertEncoder,
    pooling: Pooling,
}

impl Encoder {
    /// One row a text, not normalised. The ids are from this model's tokenizer.
    pub fn forward(&self, texts: &[&[u32]]) -> Result<Tensor> {
        let length = texts.iter().map(|ids| ids.len()).max().unwrap_or(0);
        let (mut rows, mut mask) = (Vec::new(), Vec::new());
        for ids in texts {
            // No token attends to the padding, so any word can stand there.
            let padded = |at| ids.get(at).map_or((0, f32::MIN), |&id| (id, 0.0));
            let (own_rows, own_mask): (Vec<u32>, Vec<f32>) = (0..length).map(padded).unzip();
            rows.extend(own_rows);
            mask.extend(own_mask);
        }
        let mask = Tensor::from_vec(mask, (texts.len(), 1, 1, length), &Device::Cpu)?;
        let x = (self.words.rows(&rows)?)
            .to_tensor(&[texts.len(), length, self.token_type.dims1()?])?
            .to_dtype(DType::F32)?
            .broadcast_add(&self.token_type)?
            .broadcast_add(&self.positions.narrow(0, 0, length)?)?;
        let x = self.layers.forward(&self.norm.forward(&x)?, &mask)?;
        let pool = |(text, ids): (usize, &&[u32])| match self.pooling {
            Pooling::Mean => x.i((text, ..ids.len()))?.mean(0),
            Pooling::Cls => x.i((text, 0)),
        };
        let pooled = texts.iter().enumerate().map(pool);
        Ok(Tensor::stack(&pooled.collect::<Result<Vec<_>, _>>()?, 0)?)
    }
}

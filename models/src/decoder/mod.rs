//! The causal decoder that the families share.
//!
//! It holds weights and nothing else. A step packs chunks of any number of unrelated sequences
//! into one matrix, without padding; each chunk names its own pages in the [`KvPool`].

mod config;
mod kv;
mod rope;

use std::ops::Range;

use candle_core::Tensor;
pub use config::DecoderConfig;
use kv::LayerKv;
pub use kv::{KvPool, PAGE_TOKENS};
use rope::{Angles, Rope};
use vlrig_kernels::{Activation, Heads, Kernels, Linear, Sequence};

use crate::Result;
use crate::checkpoint::Weights;
use crate::layers::{EmbeddingTable, Norm};

/// The next tokens of one sequence: part of a prompt, or the token just chosen.
pub struct Chunk<'a> {
    pub tokens: &'a [u32],
    /// How many of the sequence's tokens are in the pool already.
    pub start: usize,
    pub pages: &'a [usize],
    /// All of the sequence's visual tokens; those outside the chunk are passed over.
    pub visuals: &'a [VisualRun],
    /// Whether the chunk's last token needs logits.
    pub wants_logits: bool,
}

/// Rows that replace the embeddings of consecutive tokens.
pub struct VisualRun {
    pub start: usize,
    pub rows: Tensor,
}

impl Chunk<'_> {
    fn span(&self) -> Range<usize> {
        self.start..self.start + self.tokens.len()
    }
}

struct Layer {
    input_layernorm: Norm,
    qkv: Linear,
    o_proj: Linear,
    post_attention_layernorm: Norm,
    gate_up: Linear,
    down_proj: Linear,
}

pub struct Decoder {
    kernels: Kernels,
    heads: Heads,
    activation: Activation,
    rope: Rope,
    embed_tokens: EmbeddingTable,
    layers: Vec<Layer>,
    norm: Norm,
    lm_head: Linear,
}

/// What every layer needs to know of a step.
struct Step {
    angles: Angles,
    sequences: Vec<Sequence>,
    new_rows: Vec<Range<usize>>,
}

impl Decoder {
    /// `head` holds the output matrix; a model that ties it passes its `embed_tokens`.
    pub fn load(weights: &Weights, head: &Weights, config: &DecoderConfig) -> Result<Self> {
        let (heads, width, inner) = (config.heads(), config.hidden_size, config.intermediate_size);
        let (q_width, kv_width) = (heads.query * heads.dim, heads.key_value * heads.dim);
        let norm =
            |weights: &Weights, name| Norm::rms(&weights.at(name), width, config.rms_norm_eps);
        let layer = |index| {
            let weights = weights.at("layers").at(index);
            let (attention, mlp) = (weights.at("self_attn"), weights.at("mlp"));
            Ok(Layer {
                input_layernorm: norm(&weights, "input_layernorm")?,
                qkv: attention.merged_linear(
                    &[
                        ("q_proj", q_width),
                        ("k_proj", kv_width),
                        ("v_proj", kv_width),
                    ],
                    &[width],
                    config.attention_bias,
                )?,
                o_proj: attention.linear("o_proj", q_width, width, config.attention_bias)?,
                post_attention_layernorm: norm(&weights, "post_attention_layernorm")?,
                gate_up: mlp.merged_linear(
                    &[("gate_proj", inner), ("up_proj", inner)],
                    &[width],
                    config.mlp_bias,
                )?,
                down_proj: mlp.linear("down_proj", inner, width, config.mlp_bias)?,
            })
        };
        let output = head.stored("weight", &[config.vocab_size, width])?;
        Ok(Self {
            kernels: weights.kernels.clone(),
            heads,
            activation: config.hidden_act,
            rope: Rope::new(&config.rope, heads.dim)?,
            embed_tokens: EmbeddingTable::load(
                &weights.at("embed_tokens"),
                config.vocab_size,
                width,
            )?,
            layers: (0..config.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
            norm: norm(weights, "norm")?,
            lm_head: weights
                .kernels
                .linear(&[output.matrix(config.vocab_size, width)], None)?,
        })
    }

    pub fn kv_pool(&self, pages: usize) -> Result<KvPool> {
        KvPool::new(
            &self.kernels,
            self.layers.len(),
            self.heads.key_value * self.heads.dim,
            pages,
        )
    }

    /// Runs one step and adds its keys and values to `pool`. Gives a row of logits for each chunk
    /// that wants them, or `None` if none does.
    pub fn forward(&self, chunks: &[Chunk], pool: &mut KvPool) -> Result<Option<Tensor>> {
        let causal = |chunk: &Chunk| Sequence {
            key_rows: kv::rows(chunk.pages, 0..chunk.span().end),
            visible: chunk.span().map(|position| 0..position + 1).collect(),
        };
        let step = Step {
            angles: self
                .rope
                .angles(chunks.iter().flat_map(Chunk::span), self.kernels.device())?,
            sequences: chunks.iter().map(causal).collect(),
            new_rows: chunks
                .iter()
                .flat_map(|chunk| kv::rows(chunk.pages, chunk.span()))
                .collect(),
        };
        let mut x = self.embed(chunks)?;
        for (layer, kv) in self.layers.iter().zip(&pool.layers) {
            x = layer
                .o_proj
                .forward_added(&self.attend(layer, &x, &step, kv)?, &x)?;
            let gate_up = layer
                .gate_up
                .forward(&layer.post_attention_layernorm.forward(&x)?)?;
            x = layer
                .down_proj
                .forward_added(&self.kernels.gated(&gate_up, self.activation)?, &x)?;
        }

        let (mut last_rows, mut end) = (Vec::new(), 0);
        for chunk in chunks {
            end += chunk.tokens.len() as u32;
            last_rows.extend(chunk.wants_logits.then(|| end - 1));
        }
        if last_rows.is_empty() {
            return Ok(None);
        }
        let last = x.index_select(&Tensor::new(last_rows, x.device())?, 0)?;
        Ok(Some(self.lm_head.forward(&self.norm.forward(&last)?)?))
    }

    fn embed(&self, chunks: &[Chunk]) -> Result<Tensor> {
        let ids: Vec<u32> = chunks
            .iter()
            .flat_map(|chunk| chunk.tokens)
            .copied()
            .collect();
        let x = self.embed_tokens.forward(&ids)?;
        let mut first_row = 0;
        for chunk in chunks {
            for run in chunk.visuals {
                let shared = run.start.max(chunk.start)
                    ..(run.start + run.rows.dim(0)?).min(chunk.span().end);
                if !shared.is_empty() {
                    x.slice_set(
                        &run.rows.narrow(0, shared.start - run.start, shared.len())?,
                        0,
                        first_row + shared.start - chunk.start,
                    )?;
                }
            }
            first_row += chunk.tokens.len();
        }
        Ok(x)
    }

    fn attend(&self, layer: &Layer, x: &Tensor, step: &Step, kv: &LayerKv) -> Result<Tensor> {
        let Heads {
            query,
            key_value,
            dim,
            ..
        } = self.heads;
        let (q_width, kv_width) = (query * dim, key_value * dim);
        let qkv = layer.qkv.forward(&layer.input_layernorm.forward(x)?)?;
        let qk = self.kernels.rope(
            &qkv.narrow(1, 0, q_width + kv_width)?,
            dim,
            &step.angles.cos,
            &step.angles.sin,
        )?;
        kv.write(
            &qk.narrow(1, q_width, kv_width)?,
            &qkv.narrow(1, q_width + kv_width, kv_width)?,
            &step.new_rows,
        )?;
        Ok(self.kernels.attention(
            &qk.narrow(1, 0, q_width)?,
            &kv.keys,
            &kv.values,
            self.heads,
            &step.sequences,
        )?)
    }
}

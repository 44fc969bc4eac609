//! Whisper: sound to log-mel frames, an encoder over a window of them, and a decoder that writes
//! text between timestamp tokens.

mod decoder;
mod encoder;
mod padding;
mod tokens;

use std::num::{NonZeroU16, NonZeroUsize};

use candle_core::{Device, Tensor};
use decoder::Decoder;
use encoder::AudioEncoder;
use padding::ThinnedPadding;
use serde::Deserialize;
use serde_json::json;
use tokens::Tokens;
use vlrig_kernels::{Activation, Linear};

use crate::arch::memory_profile::{CacheProfile, MemoryProfile};
use crate::arch::speech::{
    Affinity, SpeechFamily, SpeechKvPool, SpeechNetwork, SpeechTokens, StepInput,
};
use crate::checkpoint::{CONFIG, Checkpoint, Weights};
use crate::nn::encoder::EncoderConfig;
use crate::nn::graphs::Graphs;
use crate::nn::layers::activation_by_name;
use crate::nn::mel::log_mel;
use crate::types::Result;

#[derive(Deserialize)]
pub struct Config {
    d_model: usize,
    encoder_layers: usize,
    encoder_attention_heads: NonZeroUsize,
    encoder_ffn_dim: usize,
    decoder_layers: NonZeroU16,
    decoder_attention_heads: NonZeroUsize,
    decoder_ffn_dim: usize,
    #[serde(deserialize_with = "activation_by_name")]
    activation_function: Activation,
    vocab_size: usize,
    num_mel_bins: u8,
    max_source_positions: NonZeroU16,
    max_target_positions: u16,
    tie_word_embeddings: bool,
}

impl Config {
    pub fn mel_bins(&self) -> usize {
        self.num_mel_bins.into()
    }

    /// How much sound the encoder takes at once.
    pub fn window_ticks(&self) -> usize {
        self.max_source_positions.get().into()
    }

    /// The most tokens written for one window: half the context, as in training.
    pub fn max_tokens(&self) -> usize {
        usize::from(self.max_target_positions) / 2
    }

    fn stack(&self, layers: usize, heads: NonZeroUsize, inner: usize) -> EncoderConfig {
        EncoderConfig {
            hidden_size: self.d_model,
            intermediate_size: inner,
            num_hidden_layers: layers,
            num_attention_heads: heads,
            hidden_act: self.activation_function,
            layer_norm_eps: 1e-5,
        }
    }

    fn encoder(&self) -> EncoderConfig {
        self.stack(
            self.encoder_layers,
            self.encoder_attention_heads,
            self.encoder_ffn_dim,
        )
    }

    fn decoder(&self) -> EncoderConfig {
        self.stack(
            self.decoder_layers.get().into(),
            self.decoder_attention_heads,
            self.decoder_ffn_dim,
        )
    }
}

/// All of a checkpoint but its weights and its tokenizer.
struct Whisper {
    config: Config,
    tokens: Tokens,
}

struct Model {
    device: Device,
    window_ticks: usize,
    encoder: AudioEncoder,
    decoder: Decoder,
}

fn read_config(checkpoint: &Checkpoint) -> Result<Config> {
    let defaults = json!({
        "activation_function": "gelu", "num_mel_bins": 80, "max_source_positions": 1500,
        "max_target_positions": 448, "tie_word_embeddings": true,
    });
    checkpoint.settings(CONFIG, checkpoint.json(CONFIG)?, &[defaults])
}

pub fn profile(checkpoint: &Checkpoint) -> Result<MemoryProfile> {
    let config = read_config(checkpoint)?;
    let (encoder, decoder, hidden_size) = (config.encoder(), config.decoder(), config.d_model);
    let layers = decoder.num_hidden_layers;
    let positions = config.window_ticks() + usize::from(config.max_target_positions);
    let tied = checkpoint.ties_head(config.tie_word_embeddings);
    let tables = (2 - usize::from(tied)) * config.vocab_size + positions;
    let (convolutions, cross_attention) =
        (3 * (config.mel_bins() + hidden_size), 4 * hidden_size + 8);
    // Aligning words takes each token's queries, from at most half of the layers, for the best
    // attempt at a window and for the present one.
    let queries = 2 * config.max_tokens() * (1 + layers.div_ceil(2));
    Ok(MemoryProfile {
        parameters: encoder.parameters()
            + decoder.parameters()
            + (tables + convolutions + layers * cross_attention) * hidden_size,
        activations: encoder.activations(3 * hidden_size),
        input_tokens: config.window_ticks(),
        cache: CacheProfile::SpeechSlots((2 * layers * positions + queries) * hidden_size),
    })
}

pub fn open(checkpoint: &Checkpoint) -> Result<Box<dyn SpeechFamily>> {
    let config = read_config(checkpoint)?;
    Ok(Box::new(Whisper {
        tokens: Tokens::open(checkpoint, &config)?,
        config,
    }))
}

impl SpeechFamily for Whisper {
    fn window_ticks(&self) -> usize {
        self.config.window_ticks()
    }

    fn max_tokens(&self) -> usize {
        self.config.max_tokens()
    }

    fn can_thin_padding(&self) -> bool {
        // Its effect on transcripts has been measured for tiny, base and small.
        (384..=768).contains(&self.config.d_model)
    }

    fn preprocess(&self, samples: &[f32], gain: f32) -> Vec<f32> {
        log_mel(
            samples,
            gain,
            2 * self.window_ticks(),
            self.config.mel_bins(),
        )
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn SpeechNetwork>> {
        let encoder = AudioEncoder::load(&weights.at("model.encoder"), &self.config)?;
        let decoder = Decoder::load(weights, &self.config, self.tokens.alignment_heads())?;
        weights.expect_all_used()?;
        Ok(Box::new(Model {
            device: weights.kernels.device().clone(),
            window_ticks: self.window_ticks(),
            encoder,
            decoder,
        }))
    }

    fn tokens(&self) -> &dyn SpeechTokens {
        &self.tokens
    }
}

impl SpeechNetwork for Model {
    fn kv_pool(&self, slots: usize) -> Result<SpeechKvPool> {
        self.decoder.pool(slots)
    }

    fn encode(
        &self,
        mel: &[f32],
        sound_ticks: Option<usize>,
        pool: &SpeechKvPool,
        slot: usize,
    ) -> Result<()> {
        let ticks = sound_ticks.unwrap_or(self.window_ticks);
        let padding = ThinnedPadding::new(ticks, self.window_ticks, &self.device)?;
        let sound = self.encoder.forward(mel, padding.as_ref())?;
        self.decoder.listen(&sound, padding.as_ref(), pool, slot)
    }

    fn step(
        &self,
        inputs: &[StepInput],
        pool: &SpeechKvPool,
        graphs: &mut Graphs,
    ) -> Result<Tensor> {
        self.decoder.step(inputs, pool, graphs)
    }

    fn logits(&self, rows: &[Tensor]) -> Result<Vec<Vec<f32>>> {
        self.decoder.logits(rows)
    }

    fn affinity(
        &self,
        rows: &[Tensor],
        pool: &SpeechKvPool,
        slot: usize,
        ticks: usize,
    ) -> Result<Affinity> {
        self.decoder.affinity(rows, pool, slot, ticks)
    }
}

/// Square projections of one input as one product. Whisper's keys have no bias.
fn projections(attention: &Weights, names: &[&str], hidden_size: usize) -> Result<Linear> {
    let kernels = attention.kernels;
    let (mut stored, mut biases) = (Vec::new(), Vec::new());
    for &name in names {
        stored.push(
            attention
                .at(name)
                .stored("weight", &[hidden_size, hidden_size])?,
        );
        biases.push(match name {
            "k_proj" => Tensor::zeros(hidden_size, kernels.dtype(), kernels.device())?,
            _ => attention.at(name).tensor("bias", &[hidden_size])?,
        });
    }
    let parts: Vec<_> = stored
        .iter()
        .map(|part| part.matrix(hidden_size, hidden_size))
        .collect();
    Ok(kernels.linear(&parts, Some(&Tensor::cat(&biases, 0)?))?)
}

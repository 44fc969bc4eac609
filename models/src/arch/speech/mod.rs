//! What an architecture supplies to recognise speech: an encoder over a window of sound, and a
//! decoder that writes text between timestamp tokens.
//!
//! Times are counted in *ticks* of 20 ms: one position of the encoder, and one timestamp token.

mod align;

pub use align::{Affinity, median};

use std::collections::BTreeMap;
use std::ops::Range;

use candle_core::Tensor;
use serde::{Deserialize, Serialize};
use vlrig_kernels::SamplingParams;

use crate::checkpoint::Weights;
use crate::nn::graphs::Graphs;
use crate::nn::mel;
use crate::types::Result;

pub const TICK_SAMPLES: usize = 2 * mel::HOP;
pub const TICKS_PER_SECOND: usize = vlrig_media::SAMPLE_RATE as usize / TICK_SAMPLES;

pub trait SpeechFamily: Send + Sync {
    /// How much sound the encoder takes at once.
    fn window_ticks(&self) -> usize;

    /// The most tokens written for one window.
    fn max_tokens(&self) -> usize;

    /// Whether it transcribes as well if only a part of a window's padding is computed.
    fn can_thin_padding(&self) -> bool;

    /// The encoder's input for at most a window of `samples`, amplified by `gain`.
    fn preprocess(&self, samples: &[f32], gain: f32) -> Vec<f32>;

    fn load(&self, weights: &Weights) -> Result<Box<dyn SpeechNetwork>>;

    fn tokens(&self) -> &dyn SpeechTokens;
}

/// A window's state is a slot in a pool, so that unrelated windows can share a step.
pub trait SpeechNetwork {
    fn kv_pool(&self, slots: usize) -> Result<SpeechKvPool>;

    /// Fills a slot with what the decoder attends to of a window. The padding after `sound_ticks`
    /// may be thinned.
    fn encode(
        &self,
        features: &[f32],
        sound_ticks: Option<usize>,
        pool: &SpeechKvPool,
        slot: usize,
    ) -> Result<()>;

    /// Reads one token of each window, and gives a row for each, which the next step may overwrite.
    fn step(
        &self,
        inputs: &[StepInput],
        pool: &SpeechKvPool,
        graphs: &mut Graphs,
    ) -> Result<Tensor>;

    /// For some of the rows from [`Self::step`].
    fn logits(&self, rows: &[Tensor]) -> Result<Vec<Vec<f32>>>;

    /// How a window's `rows` from [`Self::step`] attend to its first `ticks`.
    fn affinity(
        &self,
        rows: &[Tensor],
        pool: &SpeechKvPool,
        slot: usize,
        ticks: usize,
    ) -> Result<Affinity>;
}

/// Postprocessing: what a family's tokens mean, and which may come next.
pub trait SpeechTokens {
    fn start(&self) -> u32;

    fn end(&self) -> u32;

    /// The codes of the languages that the model knows.
    fn languages(&self) -> Vec<&str>;

    /// From the logits that follow the start token.
    fn guess_language(&self, logits: &[f32]) -> Result<LanguageGuess>;

    /// What the decoder reads before it writes, from the start token on.
    fn prompt(&self, language: &str) -> Vec<u32>;

    /// The tick that `token` names, if it is a timestamp.
    fn tick(&self, token: u32) -> Option<usize>;

    fn is_text(&self, token: u32) -> bool;

    /// The token to follow `written`, and its log-probability among those that the rules allow.
    fn choose(&self, logits: Vec<f32>, written: &[u32], draw: SamplingParams)
    -> Result<(u32, f32)>;
}

/// Keys and values for some number of windows, layer by layer.
pub struct SpeechKvPool(pub Vec<LayerKv>);

pub struct LayerKv {
    /// `[slots * context, width]` each.
    pub text: [Tensor; 2],
    /// `[slots * heads * ticks, dim]` each. Every step reads all of these, and a head's lie
    /// together so that it reads them in one stream.
    pub sound: [Tensor; 2],
}

/// One window's part in a step.
pub struct StepInput {
    pub slot: usize,
    pub token: u32,
    pub position: usize,
    /// The ticks that it attends to, if not all.
    pub sound: Option<Range<usize>>,
}

/// What the model makes of a window before it writes a word.
#[derive(Clone, Serialize, Deserialize)]
pub struct LanguageGuess {
    pub language: String,
    /// That language's probability among the languages.
    pub certainty: f32,
    pub no_speech: f32,
    /// Each language's probability among the languages.
    pub shares: BTreeMap<String, f32>,
}

impl LanguageGuess {
    /// Whether another language is over `odds` times as likely as `language`.
    pub fn rules_out(&self, language: &str, odds: f32) -> bool {
        let share = self.shares.get(language).unwrap_or(&0.0);
        self.language != language && self.certainty > odds * share
    }
}

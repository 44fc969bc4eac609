//! Whisper's control tokens, and the rules for which token may come next.
//!
//! Ids run: text, the end, other control tokens, then one timestamp for each tick. A segment is a
//! timestamp, text and a later timestamp.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use vlrig_kernels::SamplingParams;

use super::Config;
use crate::arch::speech::{LanguageGuess, SpeechTokens};
use crate::checkpoint::Checkpoint;
use crate::nn::layers::log_softmax;
use crate::types::{Error, Result};

const FILE: &str = "generation_config.json";
const NEVER: f32 = f32::NEG_INFINITY;

#[derive(Deserialize)]
pub struct Tokens {
    decoder_start_token_id: u32,
    eos_token_id: u32,
    no_timestamps_token_id: u32,
    is_multilingual: bool,
    lang_to_id: BTreeMap<String, u32>,
    task_to_id: BTreeMap<String, u32>,
    suppress_tokens: Vec<u32>,
    begin_suppress_tokens: Vec<u32>,
    max_initial_timestamp_index: Option<u16>,
    /// Layer and head.
    alignment_heads: Vec<[usize; 2]>,
}

impl Tokens {
    pub(super) fn open(checkpoint: &Checkpoint, config: &Config) -> Result<Self> {
        let defaults = json!({
            "is_multilingual": true, "lang_to_id": {}, "task_to_id": {}, "suppress_tokens": [],
            "begin_suppress_tokens": [], "alignment_heads": [],
        });
        let mut tokens: Self = checkpoint.settings(FILE, checkpoint.json(FILE)?, &[defaults])?;
        if !tokens.is_multilingual {
            tokens.lang_to_id.clear();
        }
        let listed = [&tokens.suppress_tokens, &tokens.begin_suppress_tokens];
        let fits = (listed.into_iter().flatten())
            .chain(tokens.lang_to_id.values())
            .all(|&id| (id as usize) < config.vocab_size)
            && tokens.eos_token_id < tokens.no_timestamps_token_id
            && tokens.no_timestamps_token_id as usize + 1 < config.vocab_size
            && (tokens.lang_to_id.is_empty() || tokens.task_to_id.contains_key("transcribe"));
        if !fits {
            return Err(checkpoint.error(format!(
                "the tokens in {FILE} do not fit this model; compare it with the published one"
            )));
        }
        // A distilled model may still list its teacher's heads. Without any, the upper layers serve.
        let stack = config.decoder();
        let (layers, heads) = (stack.num_hidden_layers, stack.num_attention_heads.get());
        let exists = |&[layer, head]: &[usize; 2]| layer < layers && head < heads;
        if tokens.alignment_heads.is_empty() || !tokens.alignment_heads.iter().all(exists) {
            tokens.alignment_heads = (layers / 2..layers)
                .flat_map(|layer| (0..heads).map(move |head| [layer, head]))
                .collect();
        }
        Ok(tokens)
    }

    pub(super) fn alignment_heads(&self) -> &[[usize; 2]] {
        &self.alignment_heads
    }

    fn forbid(&self, logits: &mut [f32], written: &[u32]) {
        let at_first = self
            .begin_suppress_tokens
            .iter()
            .filter(|_| written.is_empty());
        for &token in at_first.chain(&self.suppress_tokens) {
            logits[token as usize] = NEVER;
        }
        logits[self.no_timestamps_token_id as usize] = NEVER;
        let (others, times) = logits.split_at_mut(self.no_timestamps_token_id as usize + 1);
        let mut ticks = written.iter().rev().map(|&token| self.tick(token));
        let latest = ticks.clone().flatten().next();
        let allowed = match (ticks.next(), ticks.next()) {
            (None, _) => {
                others.fill(NEVER);
                let last = self.max_initial_timestamp_index;
                0..last.map_or(times.len(), |last| usize::from(last) + 1)
            }
            // A segment has closed: the next opens, or the window ends.
            (Some(Some(closed)), Some(None)) => {
                others[..self.eos_token_id as usize].fill(NEVER);
                closed..times.len()
            }
            // A segment has opened.
            (Some(Some(_)), _) => 0..0,
            (Some(None), _) => latest.map_or(0, |tick| tick + 1)..times.len(),
        };
        for (tick, logit) in times.iter_mut().enumerate() {
            if !allowed.contains(&tick) {
                *logit = NEVER;
            }
        }
    }
}

impl SpeechTokens for Tokens {
    fn start(&self) -> u32 {
        self.decoder_start_token_id
    }

    fn end(&self) -> u32 {
        self.eos_token_id
    }

    fn languages(&self) -> Vec<&str> {
        match self.lang_to_id.is_empty() {
            true => vec!["en"],
            false => self.lang_to_id.keys().map(|token| code(token)).collect(),
        }
    }

    fn guess_language(&self, logits: &[f32]) -> Result<LanguageGuess> {
        let logprobs = log_softmax(logits)?;
        let probability = |token: u32| logprobs[token as usize].exp();
        let languages = self.lang_to_id.iter();
        let languages = languages.map(|(token, &id)| (code(token), probability(id)));
        let total: f32 = languages.clone().map(|(_, share)| share).sum();
        let likeliest = languages.clone().max_by(|a, b| a.1.total_cmp(&b.1));
        Ok(LanguageGuess {
            language: likeliest.map_or("en", |(language, _)| language).into(),
            certainty: likeliest.map_or(1.0, |(_, share)| share / total),
            no_speech: probability(self.no_timestamps_token_id - 1),
            shares: (languages.map(|(language, share)| (language.into(), share / total))).collect(),
        })
    }

    /// A model for English alone is told neither the language nor the task.
    fn prompt(&self, language: &str) -> Vec<u32> {
        match self.lang_to_id.get(&format!("<|{language}|>")) {
            Some(&language) => vec![
                self.decoder_start_token_id,
                language,
                self.task_to_id["transcribe"],
            ],
            None => vec![self.decoder_start_token_id],
        }
    }

    fn tick(&self, token: u32) -> Option<usize> {
        let tick = token.checked_sub(self.no_timestamps_token_id + 1);
        tick.map(|tick| tick as usize)
    }

    fn is_text(&self, token: u32) -> bool {
        token < self.eos_token_id
    }

    fn choose(
        &self,
        mut logits: Vec<f32>,
        written: &[u32],
        draw: SamplingParams,
    ) -> Result<(u32, f32)> {
        self.forbid(&mut logits, written);
        let mut logprobs = log_softmax(&logits)?;
        let (others, times) = logprobs.split_at_mut(self.no_timestamps_token_id as usize + 1);
        // A time is spread over many neighbouring tokens, so they compete with text as one.
        let any_time = times.iter().map(|time| time.exp()).sum::<f32>().ln();
        let mut allowed = 0.0;
        if others.iter().all(|&other| other < any_time) {
            others.fill(NEVER);
            allowed = any_time;
        }
        let token = draw.choose(&logprobs);
        match logprobs[token as usize] - allowed {
            logprob if logprob.is_finite() => Ok((token, logprob)),
            _ => Err(Error::not_numbers("speech model")),
        }
    }
}

/// `en` from `<|en|>`.
fn code(token: &str) -> &str {
    token.trim_matches(['<', '|', '>'])
}

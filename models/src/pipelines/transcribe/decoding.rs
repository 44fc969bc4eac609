//! One window's way through the decoder: the language of each passage and of the whole, then
//! attempts at rising temperatures until one is believable. All of them share the window's encoding.

use std::ops::Range;
use std::sync::Arc;

use candle_core::Tensor;
use miniz_oxide::deflate::core::{
    self as deflate, CompressionStrategy, CompressorOxide, TDEFLFlush,
};

use super::{SpeechModel, language};
use crate::arch::speech::{Affinity, LanguageGuess, StepInput};
use crate::engine::SpeechSequence;
use crate::types::{Result, Sampling};

const TEMPERATURES: [f32; 6] = [0.0, 0.2, 0.4, 0.6, 0.8, 1.0];
/// Text that compresses by more than this repeats itself.
const MAX_COMPRESSION: f32 = 2.4;
const MIN_MEAN_LOGPROB: f32 = -1.0;
const MAX_NO_SPEECH: f32 = 0.6;
/// Over music or gusts of noise Whisper writes stock phrases, surely enough to pass those tests.
/// What gives them away is that it doubts that there is speech, and also cannot name the language.
const DOUBTED_SPEECH: f32 = 0.5;
const MIN_CERTAINTY: f32 = 0.6;

pub enum Verdict {
    NoSpeech,
    /// It was not decoded, since its language changes at these of its ticks.
    Mixed(Vec<usize>),
    Speech(Heard),
}

/// What the model wrote for a window.
pub struct Heard {
    pub language: String,
    /// `None` if the language was given.
    pub impression: Option<LanguageGuess>,
    /// Without the prompt and the end token.
    pub tokens: Vec<u32>,
    pub logprobs: Vec<f32>,
    pub affinity: Affinity,
}

#[derive(Default)]
struct Attempt {
    tokens: Vec<u32>,
    /// The end token's too.
    logprobs: Vec<f32>,
    /// What the decoder gave on reading each token.
    rows: Vec<Tensor>,
    repeats: bool,
}

impl Attempt {
    fn mean_logprob(&self) -> f32 {
        self.logprobs.iter().sum::<f32>() / self.logprobs.len() as f32
    }
}

pub struct WindowDecoding {
    model: Arc<SpeechModel>,
    /// Empty until it is detected, unless it was given.
    language: String,
    impression: Option<LanguageGuess>,
    /// In the window's own ticks. Attending to one alone hints at its language, for one step of the
    /// decoder and no pass of the encoder.
    passages: Vec<Range<usize>>,
    hints: Vec<LanguageGuess>,
    changes: Vec<usize>,
    no_speech: f32,
    prompt: Vec<u32>,
    /// How many tokens the decoder has read.
    position: usize,
    attempt: Attempt,
    attempts_made: usize,
    best: Option<Attempt>,
    finished: bool,
}

impl WindowDecoding {
    pub fn new(
        model: Arc<SpeechModel>,
        language: Option<&str>,
        mut passages: Vec<Range<usize>>,
    ) -> Self {
        if language.is_some() || passages.len() == 1 || model.family.tokens().languages().len() == 1
        {
            passages.clear();
        }
        Self {
            prompt: vec![model.family.tokens().start()],
            model,
            language: language.unwrap_or_default().into(),
            impression: None,
            passages,
            hints: Vec::new(),
            changes: Vec::new(),
            no_speech: 0.0,
            position: 0,
            attempt: Attempt::default(),
            attempts_made: 0,
            best: None,
            finished: false,
        }
    }

    /// The ticks that the next input attends to, if not all.
    fn next_passage(&self) -> Option<Range<usize>> {
        self.passages.get(self.hints.len()).cloned()
    }

    /// Ends an attempt, and begins the next if it will not do.
    fn judge(&mut self) -> Result<()> {
        let (mut attempt, tokens) = (
            std::mem::take(&mut self.attempt),
            self.model.family.tokens(),
        );
        let mut text = attempt.tokens.clone();
        text.retain(|&token| tokens.is_text(token));
        attempt.repeats = compression(&self.model.tokenizer()?.decode(&text)?) > MAX_COMPRESSION;
        let unsure = attempt.mean_logprob() < MIN_MEAN_LOGPROB;
        if unsure && self.no_speech > MAX_NO_SPEECH {
            (self.best, self.finished) = (None, true);
            return Ok(());
        }
        self.attempts_made += 1;
        self.finished = !(unsure || attempt.repeats) || self.attempts_made == TEMPERATURES.len();
        // The prompt's keys are still in the pool; only its last token's logits are needed again.
        self.position = self.prompt.len() - 1;
        let merit = |attempt: &Attempt| (!attempt.repeats, attempt.mean_logprob());
        if (self.best.as_ref()).is_none_or(|best| merit(&attempt) > merit(best)) {
            self.best = Some(attempt);
        }
        Ok(())
    }
}

impl SpeechSequence for WindowDecoding {
    type Output = Verdict;

    fn next_input(&self, slot: usize) -> StepInput {
        let token = match self.position.checked_sub(self.prompt.len()) {
            Some(index) => self.attempt.tokens[index],
            None => self.prompt[self.position],
        };
        StepInput {
            slot,
            token,
            position: self.position,
            sound: self.next_passage(),
        }
    }

    fn will_choose(&self) -> bool {
        self.position + 1 >= self.prompt.len()
    }

    fn advance(&mut self, row: Tensor) {
        self.position += 1;
        if self.position > self.prompt.len() {
            self.attempt.rows.push(row);
        }
    }

    fn choose(&mut self, logits: Vec<f32>) -> Result<()> {
        let family = &self.model.family;
        if self.position == 1 {
            let impression = family.tokens().guess_language(&logits)?;
            if self.next_passage().is_some() {
                self.hints.push(impression);
                self.position = 0;
                return Ok(());
            }
            self.no_speech = impression.no_speech;
            if self.no_speech > DOUBTED_SPEECH && impression.certainty < MIN_CERTAINTY {
                self.finished = true;
                return Ok(());
            }
            self.changes = language::changes(&impression, &self.passages, &self.hints);
            if !self.changes.is_empty() {
                self.finished = true;
                return Ok(());
            }
            if self.language.is_empty() {
                self.language.clone_from(&impression.language);
                self.impression = Some(impression);
            }
            self.prompt = family.tokens().prompt(&self.language);
            if self.prompt.len() > 1 {
                return Ok(());
            }
        }
        let written = &mut self.attempt.tokens;
        if written.len() >= family.max_tokens() {
            return self.judge();
        }
        let sampling = Sampling {
            temperature: TEMPERATURES[self.attempts_made],
            seed: self.attempts_made as u64,
            ..Sampling::default()
        };
        let draw = sampling.draw(written.len());
        let (token, logprob) = family.tokens().choose(logits, written, draw)?;
        self.attempt.logprobs.push(logprob);
        if token == family.tokens().end() {
            return self.judge();
        }
        written.push(token);
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.finished
    }

    fn finish(&self, align: impl FnOnce(&[Tensor]) -> Result<Affinity>) -> Result<Verdict> {
        Ok(match &self.best {
            None if self.changes.is_empty() => Verdict::NoSpeech,
            None => Verdict::Mixed(self.changes.clone()),
            Some(best) => Verdict::Speech(Heard {
                language: self.language.clone(),
                impression: self.impression.clone(),
                affinity: align(&best.rows)?,
                tokens: best.tokens.clone(),
                logprobs: best.logprobs.clone(),
            }),
        })
    }
}

/// By how much zlib would shrink `text`. It takes the better of fixed and fitted codes, whereas
/// miniz always fits them, and their table would hide a short repetition.
fn compression(text: &str) -> f32 {
    let (level, window_bits, mut packed) = (6, 15, vec![0; 2 * text.len() + 256]);
    let [fitted, fixed] = [CompressionStrategy::Default, CompressionStrategy::Fixed].map(|codes| {
        let flags = deflate::create_comp_flags_from_zip_params(level, window_bits, codes.into());
        let compressor = &mut CompressorOxide::new(flags);
        deflate::compress(compressor, text.as_bytes(), &mut packed, TDEFLFlush::Finish).2
    });
    text.len() as f32 / fitted.min(fixed) as f32
}

#[cfg(test)]
mod tests {
    #[test]
    fn compression_is_within_a_byte_of_zlibs() {
        // The sizes are from Python's `zlib.compress`.
        for (phrase, times, size) in [("Thank you. ", 6, 22.0), ("the ", 100, 17.0)] {
            let text = phrase.repeat(times);
            let ours = text.len() as f32 / super::compression(&text);
            assert!((ours - size).abs() < 1.5, "{ours}");
        }
    }
}

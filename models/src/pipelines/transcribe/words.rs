//! From a window's tokens to segments and words on the recording's clock.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::decoding::Heard;
use super::language::main_language;
use super::vad::Voice;
use crate::arch::speech::{SpeechTokens, TICKS_PER_SECOND};
use crate::text::Tokenizer;
use crate::types::{Result, Segment, Transcript, Word};

/// Languages written without spaces between words.
const UNSPACED: [&str; 8] = ["zh", "yue", "ja", "th", "lo", "my", "km", "bo"];
/// A segment with no sound this near to it was invented.
const SOUND_WITHIN: usize = TICKS_PER_SECOND / 5;

/// Text that cannot stand as a word: punctuation, symbols and combining marks.
static WORDLESS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[^\p{L}\p{N}]*$").expect("the pattern is valid"));

/// A window's tokens, each with the tick at which it ends.
pub struct Draft {
    language: String,
    span: Range<usize>,
    tokens: Vec<u32>,
    logprobs: Vec<f32>,
    ends: Vec<usize>,
}

fn seconds(tick: usize) -> f64 {
    tick as f64 / TICKS_PER_SECOND as f64
}

impl Draft {
    pub fn new(heard: Heard, span: Range<usize>) -> Self {
        let ends = heard.affinity.token_ends();
        Self {
            language: heard.language,
            tokens: heard.tokens,
            logprobs: heard.logprobs,
            ends: ends.iter().map(|end| span.start + end).collect(),
            span,
        }
    }

    /// The indices of the tokens that open a segment after another has closed.
    fn breaks(&self, rules: &dyn SpeechTokens) -> impl Iterator<Item = usize> {
        let is_time = |index: usize| rules.tick(self.tokens[index]).is_some();
        (1..self.tokens.len()).filter(move |&index| is_time(index - 1) && is_time(index))
    }

    /// If the last segment is left open: how many tokens come before it, and the tick at which
    /// they end.
    pub fn last_closed(&self, rules: &dyn SpeechTokens) -> Option<(usize, usize)> {
        let opened = self.breaks(rules).last()?;
        let is_closed = self.tokens[opened + 1..]
            .iter()
            .any(|&token| rules.tick(token).is_some());
        let tick = self.span.start + rules.tick(self.tokens[opened - 1])?;
        (!is_closed).then_some((opened, tick.min(self.span.end)))
    }

    /// Keeps some tokens, and keeps them out of the sound from `tick` on.
    pub fn truncate(&mut self, tokens: usize, tick: usize) {
        self.tokens.truncate(tokens);
        self.ends.iter_mut().for_each(|end| *end = tick.min(*end));
    }

    pub fn segments(
        &self,
        rules: &dyn SpeechTokens,
        tokenizer: &Tokenizer,
        voice: &Voice,
    ) -> Result<Vec<Segment>> {
        let (mut segments, mut first) = (Vec::new(), 0);
        for end in self.breaks(rules).chain([self.tokens.len()]) {
            let indices = std::mem::replace(&mut first, end)..end;
            let spoken: Vec<_> = (indices.clone())
                .filter(|&index| rules.is_text(self.tokens[index]))
                .collect();
            let pieces = self.split(&spoken, tokenizer)?;
            let text: String = pieces.iter().map(|(text, _)| text.as_str()).collect();
            if WORDLESS.is_match(&text) {
                continue;
            }
            let whole = self.ticks(&spoken);
            if voice.amount(whole.start.saturating_sub(SOUND_WITHIN)..whole.end + SOUND_WITHIN) == 0
            {
                continue;
            }
            let word = |(text, piece): &(String, Range<usize>)| {
                let indices = &spoken[piece.clone()];
                let ticks = voice.tighten(self.ticks(indices));
                let probabilities = indices.iter().map(|&index| self.logprobs[index].exp());
                Word {
                    start: seconds(ticks.start),
                    end: seconds(ticks.end),
                    text: text.trim().into(),
                    probability: probabilities.sum::<f32>() / indices.len() as f32,
                }
            };
            let words: Vec<_> = pieces.iter().map(word).collect();
            segments.push(Segment {
                start: words[0].start,
                end: words[words.len() - 1].end,
                text: text.trim().into(),
                language: self.language.clone(),
                words,
                token_ids: self.tokens[indices].to_vec(),
            });
        }
        Ok(segments)
    }

    /// When some text tokens are spoken. A timestamp always comes before them.
    fn ticks(&self, indices: &[usize]) -> Range<usize> {
        self.ends[indices[0].saturating_sub(1)]..self.ends[indices[indices.len() - 1]]
    }

    /// The words among the tokens at `spoken`, each with its part of `spoken`.
    fn split(
        &self,
        spoken: &[usize],
        tokenizer: &Tokenizer,
    ) -> Result<Vec<(String, Range<usize>)>> {
        let ids: Vec<_> = spoken.iter().map(|&index| self.tokens[index]).collect();
        let (mut pieces, mut first) = (Vec::new(), 0);
        for end in 1..=ids.len() {
            // A token may end in the middle of a character.
            let text = tokenizer.decode(&ids[first..end])?;
            if !text.ends_with(char::REPLACEMENT_CHARACTER) || end == ids.len() {
                pieces.push((text, std::mem::replace(&mut first, end)..end));
            }
        }
        if !UNSPACED.contains(&self.language.as_str()) {
            pieces = merge(pieces, |_, next| !next.starts_with(' '));
        }
        let is_latin = |character: char| character.is_ascii_alphanumeric();
        Ok(merge(pieces, |word, next| {
            WORDLESS.is_match(word)
                || WORDLESS.is_match(next)
                || word.ends_with(is_latin) && next.starts_with(is_latin)
        }))
    }
}

fn merge(
    pieces: Vec<(String, Range<usize>)>,
    belong_together: impl Fn(&str, &str) -> bool,
) -> Vec<(String, Range<usize>)> {
    let mut merged: Vec<(String, Range<usize>)> = Vec::new();
    for (text, tokens) in pieces {
        match merged.last_mut() {
            Some(last) if belong_together(&last.0, &text) => {
                last.0 += &text;
                last.1.end = tokens.end;
            }
            _ => merged.push((text, tokens)),
        }
    }
    merged
}

pub fn join(segments: Vec<Segment>) -> Transcript {
    let is_spaced = |segment: &Segment| !UNSPACED.contains(&segment.language.as_str());
    let mut text = String::new();
    for (index, segment) in segments.iter().enumerate() {
        if index > 0 && (is_spaced(&segments[index - 1]) || is_spaced(segment)) {
            text.push(' ');
        }
        text += &segment.text;
    }
    Transcript {
        text,
        language: main_language(segments.iter()),
        segments,
        cached: false,
    }
}

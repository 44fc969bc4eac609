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
/// OpenAI's bounds for a word that was really spoken.
const MIN_WORD_PROBABILITY: f32 = 0.15;
const MAX_WORD_SECONDS: f64 = 2.0;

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
            if is_hallucinated(&words) {
                continue;
            }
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

/// Over music Whisper writes a few unlikely words, and alignment stretches them across it. This is
/// OpenAI's anomaly score, less its term for short words, which real speech often has. A segment
/// that the model is sure of is kept, since its first word may have absorbed the music before it.
fn is_hallucinated(words: &[Word]) -> bool {
    let mean = |of: fn(&Word) -> f64| words.iter().map(of).sum::<f64>() / words.len() as f64;
    let anomaly = |word: &Word| {
        let excess_seconds = (word.end - word.start - MAX_WORD_SECONDS).max(0.0);
        f64::from(word.probability < MIN_WORD_PROBABILITY) + excess_seconds
    };
    mean(|word| word.probability.into()) < 0.5 && mean(anomaly) >= 0.5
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

#[cfg(test)]
mod tests {
    use super::*;

    fn is_dropped(seconds_and_probabilities: &[(f64, f32)]) -> bool {
        let word = |&(end, probability): &(f64, f32)| Word {
            start: 0.0,
            end,
            text: "word".into(),
            probability,
        };
        is_hallucinated(&Vec::from_iter(seconds_and_probabilities.iter().map(word)))
    }

    /// The figures are whisper-base's, for pieces of instrumental music.
    #[test]
    fn words_invented_for_music_are_dropped() {
        assert!(is_dropped(&[(6.1, 0.25)]));
        assert!(is_dropped(&[(1.3, 0.05)]));
        assert!(is_dropped(&[(0.0, 0.4), (0.0, 0.02)]));
        assert!(is_dropped(&[(6.6, 0.03), (7.6, 0.77), (0.0, 0.61)]));
    }

    #[test]
    fn speech_that_is_unsure_or_follows_music_is_kept() {
        assert!(!is_dropped(&[(0.4, 0.25)]));
        assert!(!is_dropped(&[(0.0, 0.1), (0.3, 0.4), (0.2, 0.5)]));
        assert!(!is_dropped(&[(9.0, 0.6), (0.3, 0.9)]));
    }
}

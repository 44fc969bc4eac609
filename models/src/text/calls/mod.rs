//! How models write tool calls: the grammar that holds them to it, and the parser that reads it.
//!
//! Parsers read a *transcript*: the reply's text, in which a marker that is a control token has
//! [`TOKEN_MARK`] before it. A model that only spells such a marker out has then made no call.

mod gemma;
mod grammar;
mod json;
mod shapes;
#[cfg(test)]
mod tests;
mod xml;

use std::ops::Range;

use serde_json::Value;

pub use grammar::on_one_line;
pub use json::{plain_call, plain_instructions};

use crate::types::Tool;

/// A Unicode noncharacter.
pub const TOKEN_MARK: char = '\u{FDD1}';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`, as in Qwen3-VL.
    Hermes,
    /// `<tool_call><function=…><parameter=…>…`, as in Qwen3.5.
    Xml,
    /// `<|tool_call>call:name{key:<|"|>text<|"|>}<tool_call|>`, as in Gemma 4.
    Gemma,
    /// `{"tool": …, "arguments": …}`, which we teach a model whose template knows no tools.
    Plain,
}

impl Syntax {
    /// What only a template may write around tools, their calls and their results.
    pub fn markers(self) -> &'static [&'static str] {
        match self {
            Self::Hermes | Self::Xml => &[
                "<tool_call>",
                "</tool_call>",
                "<tool_response>",
                "</tool_response>",
            ],
            Self::Gemma => &[
                "<|tool_call>",
                "<tool_call|>",
                "<|tool_response>",
                "<tool_response|>",
                "<|tool>",
                "<tool|>",
                gemma::QUOTE,
            ],
            Self::Plain => &[],
        }
    }
}

/// What models write around their thoughts.
pub const THOUGHT_MARKERS: [&str; 4] = ["<think>", "</think>", "<|channel>", "<channel|>"];

#[derive(Clone)]
struct Marker {
    text: &'static str,
    /// Set if it is a control token, which no text spells.
    id: Option<u32>,
    in_transcript: String,
}

/// A syntax, with its markers as one tokenizer has them.
#[derive(Clone)]
pub struct CallFormat {
    pub syntax: Syntax,
    open: Marker,
    close: Marker,
    quote: Marker,
    /// What Gemma writes after its last call, unless that is a stop token anyway.
    handover: Option<u32>,
    thought_tokens: Vec<u32>,
    thought_end: Marker,
}

/// A tool's name and its arguments.
pub type Call = (String, Value);

impl CallFormat {
    pub fn new(
        syntax: Syntax,
        control_id: impl Fn(&str) -> Option<u32>,
        stop_tokens: &[u32],
    ) -> Self {
        let marker = |text: &'static str| {
            let id = control_id(text).filter(|_| syntax != Syntax::Plain);
            Marker {
                text,
                id,
                in_transcript: id.map_or(text.into(), |_| format!("{TOKEN_MARK}{text}")),
            }
        };
        let [open, close] = *syntax.markers().first_chunk().unwrap_or(&["", ""]);
        Self {
            syntax,
            open: marker(open),
            close: marker(close),
            quote: marker(gemma::QUOTE),
            handover: marker("<|tool_response>")
                .id
                .filter(|id| syntax == Syntax::Gemma && !stop_tokens.contains(id)),
            thought_tokens: THOUGHT_MARKERS
                .into_iter()
                .filter_map(&control_id)
                .collect(),
            thought_end: marker(match syntax {
                Syntax::Gemma => "<channel|>",
                _ => "</think>",
            }),
        }
    }

    /// How a transcript shows the token, if it is a marker that decoding would drop.
    pub fn transcribe(&self, token: u32) -> Option<&str> {
        let markers = [&self.open, &self.close, &self.quote].into_iter();
        let mut found = markers.filter(|marker| marker.id == Some(token));
        found.next().map(|marker| marker.in_transcript.as_str())
    }

    /// The tokens around a thought, if decoding drops them, so that nobody could tell it from the answer.
    pub fn unseen_thought(&self) -> Option<[u32; 2]> {
        self.thought_tokens.as_slice().try_into().ok()
    }

    /// What opens the first call.
    pub fn opening(&self, transcript: &str) -> Option<Range<usize>> {
        if self.syntax == Syntax::Plain {
            return json::plain_opening(transcript);
        }
        let open = &self.open.in_transcript;
        (transcript.find(open)).map(|start| start..start + open.len())
    }

    /// How much of a transcript without an opening can be no part of one, whatever follows.
    pub fn clear_of_opening(&self, transcript: &str) -> usize {
        match self.syntax {
            Syntax::Plain => json::clear_of_plain_opening(transcript),
            _ => clear_of(transcript, &self.open.in_transcript),
        }
    }

    /// The calls in a transcript, up to the first that cannot be read, and what is wrong with that.
    pub fn parse(&self, mut transcript: &str, tools: &[Tool]) -> (Vec<Call>, Option<String>) {
        let mut calls = Vec::new();
        while let Some(opening) = self.opening(transcript) {
            let body = &transcript[opening.end..];
            let parsed = match self.syntax {
                Syntax::Hermes => json::parse_hermes(body),
                Syntax::Xml => xml::parse(body, tools),
                Syntax::Gemma => gemma::parse(body, &self.quote.in_transcript),
                Syntax::Plain => json::parse_plain(&transcript[opening.start..]),
            };
            match parsed {
                Ok((call, rest)) => {
                    calls.push(call);
                    transcript = rest;
                }
                Err(problem) => return (calls, Some(problem)),
            }
        }
        (calls, None)
    }
}

/// Where `text` ends, or else where it begins to spell `marker` at its end.
pub fn clear_of(text: &str, marker: &str) -> usize {
    let earliest = text.len().saturating_sub(marker.len());
    (earliest..text.len())
        .find(|&start| text.get(start..).is_some_and(|end| marker.starts_with(end)))
        .unwrap_or(text.len())
}

/// What follows `wanted`, which must come next.
fn after<'a>(text: &'a str, wanted: &str) -> Result<&'a str, String> {
    (text.trim_start().strip_prefix(wanted)).ok_or_else(|| format!("{wanted} is missing"))
}

//! How requests are adapted to a server and its model.

use std::collections::BTreeSet;

use super::{Api, Prompt};

/// The fields that a server may refuse, as reasoning models refuse most of them.
pub const OPTIONAL_FIELDS: [&str; 12] = [
    "temperature",
    "top_p",
    "top_k",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "seed",
    "stop",
    "parallel_tool_calls",
    "cache_control",
    "stream_options",
    "stream",
];
/// Anthropic's reasoning models can only be offered tools.
pub const FORCED_CALLS: &str = "a forced tool_choice";
/// Anthropic's older models take an effort, but not this.
pub const ADAPTIVE_THINKING: &str = "adaptive thinking";
/// Anthropic's SDK expects a longer reply to outlast a silent connection, and insists on a stream.
const MAX_UNSTREAMED_TOKENS: usize = 21_333;

/// What holds for every request to a model.
#[derive(Clone, Default)]
pub struct Quirks {
    /// OpenAI's reasoning models reject `max_tokens`. Other servers reject its successor or,
    /// worse, ignore it and write without limit.
    pub max_completion_tokens: bool,
    /// What is left out: any of [`OPTIONAL_FIELDS`], [`FORCED_CALLS`] and [`ADAPTIVE_THINKING`].
    pub refused: BTreeSet<&'static str>,
    pub responses: NeedsResponses,
    /// Whether the model is known to reason. Others get no room, which they could fill with text.
    pub reasons: bool,
    /// The most tokens that the model can write, once the server has named them.
    pub max_output: Option<usize>,
}

/// The requests that a server takes only through the Responses API.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum NeedsResponses {
    #[default]
    Never,
    WithTools,
    Always,
}

impl Quirks {
    /// Takes over the changes after which a request passed, and gives what is newly refused.
    pub fn learn(&mut self, accepted: &Self) -> Vec<&'static str> {
        self.max_completion_tokens |= accepted.max_completion_tokens;
        self.responses = self.responses.max(accepted.responses);
        self.reasons |= accepted.reasons;
        self.max_output = self.max_output.into_iter().chain(accepted.max_output).min();
        let refused = accepted.refused.iter().copied();
        refused.filter(|field| self.refused.insert(field)).collect()
    }
}

/// One request as it is next to be sent.
pub struct Attempt<'a> {
    /// The API that the server is asked in until it wants another.
    pub first_api: Api,
    pub prompt: &'a Prompt,
    /// The prompt without its pictures, if it can do without. A proposer's can, and a harness's cannot.
    pub fallback: Option<&'a Prompt>,
    pub quirks: Quirks,
    /// The tokens that reasoning gets beyond the reply's limit.
    pub room: usize,
    /// The most tokens that a budget, the context or a rate limit leaves for both.
    pub ceiling: usize,
    /// Whether earlier turns go with their reasoning.
    pub sends_reasoning: bool,
}

impl Attempt<'_> {
    pub fn api(&self) -> Api {
        match self.quirks.responses {
            NeedsResponses::Always => Api::Responses,
            NeedsResponses::WithTools if !self.prompt.tools.is_empty() => Api::Responses,
            _ => self.first_api,
        }
    }

    /// The limit that the server is given, which covers reasoning too.
    pub fn limit(&self) -> usize {
        let wanted = self.prompt.max_tokens.saturating_add(self.room);
        (wanted.min(self.ceiling)).min(self.quirks.max_output.unwrap_or(usize::MAX))
    }

    pub fn streams(&self) -> bool {
        self.limit() > MAX_UNSTREAMED_TOKENS && self.allows("stream")
    }

    pub fn allows(&self, field: &str) -> bool {
        // Servers of open models look for stop strings in the reasoning too.
        !self.quirks.refused.contains(field) && (field != "stop" || self.room == 0)
    }
}

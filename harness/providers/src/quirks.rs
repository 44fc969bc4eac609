//! How requests are adapted to a server that rejected one.

use std::collections::BTreeSet;

/// The fields that a server may refuse, as reasoning models refuse most of them.
pub const OPTIONAL_FIELDS: [&str; 9] = [
    "temperature",
    "top_p",
    "top_k",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "seed",
    "stop",
    "parallel_tool_calls",
];

#[derive(Clone, Default)]
pub struct Quirks {
    /// Whether the request has images that it can do without. A proposer's are such, and a
    /// harness's are not.
    pub images: bool,
    /// OpenAI's reasoning models reject `max_tokens`. Other servers reject its successor or,
    /// worse, ignore it and write without limit.
    pub max_completion_tokens: bool,
    /// Those of [`OPTIONAL_FIELDS`] that are left out.
    pub refused: BTreeSet<&'static str>,
}

impl Quirks {
    pub fn limit_field(&self) -> &'static str {
        match self.max_completion_tokens {
            true => "max_completion_tokens",
            false => "max_tokens",
        }
    }

    /// Takes over the changes after which a request passed, and gives the fields newly refused.
    pub fn learn(&mut self, accepted: &Self) -> Vec<&'static str> {
        self.max_completion_tokens |= accepted.max_completion_tokens;
        let is_new =
            |field: &&'static str| accepted.refused.contains(field) && self.refused.insert(*field);
        OPTIONAL_FIELDS.into_iter().filter(is_new).collect()
    }
}

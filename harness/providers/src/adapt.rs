//! Changes a request that a server rejected into one that it may accept.

use serde_json::Value;
use vlrig_models::ToolChoice;

use crate::rejection::{Cause, Rejection};
use crate::wire::Api;
use crate::wire::quirks::{
    ADAPTIVE_THINKING, Attempt, FORCED_CALLS, NeedsResponses, OPTIONAL_FIELDS,
};

const IMAGES: &[&str] = &["image", "multimodal", "multi-modal"];
/// Anthropic's signatures hold only while the turns before them are unchanged.
const REASONING: &[&str] = &[
    "signature",
    "encrypted content",
    "encrypted_content",
    "reasoning_content",
    "reasoning_details",
    "'reasoning'",
];
const LIMIT: &[&str] = &[
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxoutputtokens",
    "output tokens",
    "in the completion",
    "for the completion",
    "in the output",
];
/// A smaller number in an error is no model's longest reply.
const MIN_MAX_OUTPUT: usize = 1024;

impl Attempt<'_> {
    /// Says whether it has changed since it was `sent`. Each change goes one way, so adapting ends.
    pub fn adapt(&mut self, rejection: &Rejection, sent: &Value) -> bool {
        self.change_api(rejection)
            || (rejection.cause() == Cause::Invalid && self.change_fields(rejection, sent))
            || self.lower_limit(rejection)
            || self.drop_pictures(rejection)
    }

    fn change_api(&mut self, rejection: &Rejection) -> bool {
        let is_asked = self.api() == Api::Chat
            && matches!(rejection.status, 400 | 404)
            && rejection.mentions(&["v1/responses"]);
        if is_asked {
            let blames_tools = !self.prompt.tools.is_empty() && rejection.mentions(&["tools"]);
            self.quirks.responses = match blames_tools {
                true => NeedsResponses::WithTools,
                false => NeedsResponses::Always,
            };
        }
        is_asked
    }

    fn change_fields(&mut self, rejection: &Rejection, sent: &Value) -> bool {
        if sent["max_tokens"].is_u64()
            && self.api() == Api::Chat
            && rejection.mentions(&["max_completion_tokens"])
        {
            self.quirks.max_completion_tokens = true;
            return true;
        }
        if self.has_originals() && rejection.mentions(REASONING) {
            self.sends_reasoning = false;
            return true;
        }
        let is_forced = !matches!(self.tool_choice(), ToolChoice::Auto | ToolChoice::None);
        let is_adaptive = sent["thinking"]["type"] == "adaptive";
        let is_sent = |field| sent.get(field).is_some() && (field != "stream" || self.streams());
        let fields = OPTIONAL_FIELDS.map(|field| (field, is_sent(field), field));
        let others = [
            (FORCED_CALLS, is_forced, "tool_choice"),
            (ADAPTIVE_THINKING, is_adaptive, "adaptive"),
        ];
        (fields.into_iter().chain(others))
            .find(|&(_, is_sent, word)| is_sent && rejection.names(word))
            .is_some_and(|(refused, ..)| self.quirks.refused.insert(refused))
    }

    /// Servers count the limit against the context and the rate limit, however little is written.
    fn lower_limit(&mut self, rejection: &Rejection) -> bool {
        let (limit, prompt) = (self.limit(), self.prompt);
        let blames_limit = rejection.mentions(LIMIT);
        let floor = match rejection.cause() {
            Cause::Invalid if blames_limit => {
                let lower = rejection.numbers();
                let lower = lower.filter(|number| (MIN_MAX_OUTPUT..limit).contains(number));
                if let Some(max_output) = lower.max() {
                    self.quirks.max_output = Some(max_output);
                    return true;
                }
                prompt.max_tokens
            }
            Cause::TooLong if blames_limit => prompt.min_tokens,
            Cause::OverRate if rejection.excess() <= limit.saturating_sub(prompt.max_tokens) => {
                prompt.max_tokens
            }
            _ => return false,
        };
        if limit > floor {
            self.ceiling = floor.max(limit / 2);
        }
        limit > floor
    }

    /// Servers word their refusal of images in too many ways to list, so any bad request counts.
    /// OpenRouter refuses them with 404 and llama.cpp with 500.
    fn drop_pictures(&mut self, rejection: &Rejection) -> bool {
        let may_be_to_blame = matches!(rejection.cause(), Cause::Invalid | Cause::TooLong)
            || (matches!(rejection.status, 404 | 500) && rejection.mentions(IMAGES));
        let fallback = self.fallback.take_if(|_| may_be_to_blame);
        fallback.map(|fallback| self.prompt = fallback).is_some()
    }
}

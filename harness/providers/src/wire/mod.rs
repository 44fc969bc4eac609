//! What is sent to a hosted model and what comes back, in each of the three APIs.
//!
//! Replies are read field by field, since servers that imitate an API leave fields out or give them
//! other types, and one odd field must not lose the reply. Reasoning goes back as the JSON that it
//! came as, with whatever fields a service has added since.

mod calls;
mod chat;
mod messages;
mod prompt;
pub mod quirks;
mod responses;
mod schema;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::calls::read_calls;
pub use self::messages::VERSION as ANTHROPIC_VERSION;
pub use self::prompt::{AssistantTurn, Message, Original, Part, Prompt, Turn};
use self::quirks::Attempt;
use crate::effort::Effort;

const CHARACTERS_PER_TOKEN: usize = 4;
/// Ample for the tokens that frame a reply.
const CONTROL_TOKENS: u64 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    /// OpenAI's Chat Completions, which most other servers imitate.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
}

/// A model's reply to a [`Message`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Completion {
    /// The reply without its reasoning; for a refusal, the explanation if there is one.
    pub text: String,
    /// Whether the text is whole.
    pub ending: Ending,
    /// Cached tokens included.
    pub input_tokens: u64,
    /// Reasoning tokens included.
    pub output_tokens: u64,
}

/// Why a model stopped writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The model finished.
    Complete,
    /// Cut short by `max_tokens` or by the model's context window.
    Truncated,
    /// Declined by the model or by a content filter.
    Refused,
}

/// All that is read from a reply's body.
pub struct ChatResponse {
    pub completion: Completion,
    /// In the form of Chat Completions, for [`read_calls`]. These may still hold credentials.
    pub tool_calls: Vec<Value>,
    /// Whether a fault of the server's own cut the reply short.
    pub is_aborted: bool,
    /// The server's count, or else an estimate. It is at least 1 if there is any sign of reasoning.
    pub reasoning_tokens: u64,
    /// For [`Original::items`].
    pub items: Arc<[Value]>,
}

impl ChatResponse {
    /// What a server means by refusing a request because the reply did not fit its limit.
    pub fn cut_to_nothing() -> Self {
        Self {
            completion: Completion {
                text: String::new(),
                ending: Ending::Truncated,
                input_tokens: 0,
                output_tokens: 0,
            },
            tool_calls: Vec::new(),
            is_aborted: false,
            reasoning_tokens: 0,
            items: Arc::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.completion.text.trim().is_empty() && self.tool_calls.is_empty()
    }
}

impl Api {
    pub fn request(self, model: &str, effort: Option<Effort>, attempt: &Attempt) -> Value {
        let mut body = match self {
            Self::Chat => chat::request(model, effort, attempt),
            Self::Responses => responses::request(model, effort, attempt),
            Self::Messages => messages::request(model, effort, attempt),
        };
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|field, _| attempt.allows(field));
        }
        body
    }

    /// `None` if the body is not a model's reply.
    pub fn response(self, body: &Value) -> Option<ChatResponse> {
        let mut response = match self {
            Self::Chat => chat::response(body),
            Self::Responses => responses::response(body),
            Self::Messages => messages::response(body),
        }?;
        // No token is shorter than a byte, so any beyond that many were not shown.
        let shown = response.completion.text.len() + json!(response.tool_calls).to_string().len();
        let unseen = (response.completion.output_tokens).saturating_sub(shown as u64);
        if response.reasoning_tokens == 0 && unseen > CONTROL_TOKENS {
            response.reasoning_tokens = unseen;
        }
        Some(response)
    }

    /// Adds a stream's event to `body`, which becomes what the reply would be without streaming.
    /// Says whether the event makes it whole.
    pub fn accumulate(self, body: &mut Value, event: Value) -> bool {
        if !body["error"].is_null() {
            return true;
        }
        match &event["error"] {
            Value::Null if event["type"] == "error" => *body = json!({ "error": event }),
            Value::Null => {
                return match self {
                    Self::Chat => chat::accumulate(body, &event),
                    Self::Responses => responses::accumulate(body, &event),
                    Self::Messages => messages::accumulate(body, &event),
                };
            }
            error => *body = json!({ "error": error }),
        }
        true
    }
}

/// Joins the text of the blocks of one type.
fn text_of_blocks(blocks: &[Value], kind: &str) -> String {
    (blocks.iter().filter(|block| block["type"] == kind))
        .filter_map(|block| block["text"].as_str())
        .collect()
}

/// The items of a list, or none for any other value.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A list to add to, which takes the place of any other value.
fn list(value: &mut Value) -> &mut Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => {
            *other = json!([]);
            list(other)
        }
    }
}

/// Adds a piece of a streamed text, if it is text.
fn append(text: &mut Value, piece: &Value) {
    match (text, piece) {
        (Value::String(text), Value::String(piece)) => text.push_str(piece),
        (other, Value::String(_)) => other.clone_from(piece),
        _ => {}
    }
}

/// For servers that count nothing.
pub fn estimate_tokens(text: &str) -> u64 {
    text.chars().count().div_ceil(CHARACTERS_PER_TOKEN) as u64
}

/// A count from a reply's `usage`, or 0. The ceiling keeps sums of counts from overflowing.
fn count(usage: &Value, name: &str) -> u64 {
    usage[name].as_u64().unwrap_or(0).min(u32::MAX.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_with_fields_of_the_wrong_type_make_no_reply_up() {
        let kinds = [
            "message_start",
            "content_block_start",
            "content_block_delta",
            "content_block_stop",
            "message_delta",
            "response.output_item.done",
            "response.completed",
        ];
        for odd in [json!(7), json!([7]), json!(true), json!(null)] {
            let delta = json!({
                "type": "text_delta", "text": odd, "content": odd, "stop_reason": odd,
                "tool_calls": [odd, {"index": odd, "function": odd}], "reasoning_details": [odd, odd],
            });
            let event = |kind| {
                json!({
                    "type": kind, "index": 0, "delta": delta, "choices": [{"delta": delta}],
                    "message": odd, "content_block": odd, "usage": odd, "item": odd, "response": odd,
                })
            };
            for api in [Api::Chat, Api::Responses, Api::Messages] {
                let mut body = Value::Null;
                for event in kinds.map(event).into_iter().chain([odd.clone()]) {
                    api.accumulate(&mut body, event);
                }
                let text = api.response(&body).map(|it| it.completion.text);
                assert_eq!(text.unwrap_or_default(), "");
            }
        }
    }
}

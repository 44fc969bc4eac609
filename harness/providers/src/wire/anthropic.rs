//! The bodies of Anthropic's Messages.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Block, ChatResponse, Completion, Ending, Message, count, text_of_blocks};
use crate::quirks::Quirks;

/// The `anthropic-version` that these bodies follow. It rejects sampling parameters.
pub const VERSION: &str = "2026-10-21";

pub fn request(model: &str, message: &Message, quirks: &Quirks) -> Value {
    let mut request = json!({
        "model": model,
        "max_tokens": message.max_tokens,
        "messages": [{"role": "user", "content": message.content(quirks.images, image_block)}],
    });
    if !message.system.is_empty() {
        request["system"] = message.system.as_str().into();
    }
    request
}

fn image_block(jpeg: &[u8]) -> Block {
    let data = BASE64_STANDARD.encode(jpeg);
    let source = json!({"type": "base64", "media_type": "image/jpeg", "data": data});
    Block::Image { source }
}

pub fn response(body: &Value) -> Option<ChatResponse> {
    let text = text_of_blocks(body["content"].as_array()?);
    let ending = match body["stop_reason"].as_str() {
        Some("refusal") => Ending::Refused,
        Some("max_tokens" | "model_context_window_exceeded" | "pause_turn") => Ending::Truncated,
        _ => Ending::Complete,
    };
    let explanation = body["stop_details"]["explanation"].as_str();
    let usage = &body["usage"];
    let completion = Completion {
        text: (explanation.filter(|_| ending == Ending::Refused)).map_or(text, str::to_owned),
        ending,
        // Unlike OpenAI's count, `input_tokens` leaves out what the cache stored or supplied.
        input_tokens: count(usage, "input_tokens")
            + count(usage, "cache_creation_input_tokens")
            + count(usage, "cache_read_input_tokens"),
        output_tokens: count(usage, "output_tokens"),
    };
    Some(ChatResponse {
        completion,
        tool_calls: Vec::new(),
        is_aborted: false,
    })
}

//! The bodies of Anthropic's Messages.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Completion, Ending, Message, Shape, count, text_of_blocks};

/// The `anthropic-version` that these bodies follow. It rejects sampling parameters.
pub(super) const VERSION: &str = "2026-10-21";

pub(super) fn request(model: &str, message: &Message, shape: Shape) -> Value {
    let mut request = json!({
        "model": model,
        "max_tokens": message.max_tokens,
        "messages": [{"role": "user", "content": message.content(shape, image_block)}],
    });
    if !message.system.is_empty() {
        request["system"] = message.system.as_str().into();
    }
    request
}

fn image_block(jpeg: &[u8]) -> Value {
    let data = BASE64_STANDARD.encode(jpeg);
    json!({"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": data}})
}

pub(super) fn completion(body: &Value) -> Option<Completion> {
    let text = text_of_blocks(body["content"].as_array()?);
    let ending = match body["stop_reason"].as_str() {
        Some("refusal") => Ending::Refused,
        Some("max_tokens" | "model_context_window_exceeded" | "pause_turn") => Ending::Truncated,
        _ => Ending::Complete,
    };
    let explanation = body["stop_details"]["explanation"].as_str();
    let usage = &body["usage"];
    Some(Completion {
        text: (explanation.filter(|_| ending == Ending::Refused)).map_or(text, str::to_owned),
        ending,
        // Unlike OpenAI's count, `input_tokens` leaves out what the cache stored or supplied.
        input_tokens: count(usage, "input_tokens")
            + count(usage, "cache_creation_input_tokens")
            + count(usage, "cache_read_input_tokens"),
        output_tokens: count(usage, "output_tokens"),
    })
}

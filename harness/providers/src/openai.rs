//! The bodies of Chat Completions, as OpenAI and the servers that imitate it write them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Completion, Ending, Message, Shape, count, text_of_blocks};

/// Sets no sampling parameter and no stop sequence, which reasoning models reject.
pub(super) fn request(model: &str, message: &Message, shape: Shape) -> Value {
    let mut messages = Vec::new();
    if !message.system.is_empty() {
        messages.push(json!({"role": "system", "content": message.system}));
    }
    messages.push(json!({"role": "user", "content": message.content(shape, image_block)}));
    let limit = shape.limit_field();
    json!({"model": model, "messages": messages, limit: message.max_tokens, "stream": false})
}

pub(super) fn image_block(jpeg: &[u8]) -> Value {
    let url = format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg));
    json!({"type": "image_url", "image_url": {"url": url}})
}

pub(super) fn completion(body: &Value) -> Option<Completion> {
    let choice = body["choices"].get(0).filter(|choice| choice.is_object())?;
    let message = &choice["message"];
    let (text, refusal) = match &message["content"] {
        Value::String(text) => (without_thinking(text).to_owned(), None),
        Value::Array(blocks) => (
            text_of_blocks(blocks),
            blocks.iter().find_map(|block| block["refusal"].as_str()),
        ),
        // Null after a refusal, or when reasoning used every token.
        _ => (String::new(), None),
    };
    let refusal = (message["refusal"].as_str().or(refusal)).filter(|text| !text.is_empty());
    let ending = match choice["finish_reason"].as_str() {
        _ if refusal.is_some() => Ending::Refused,
        Some("content_filter") => Ending::Refused,
        // The others come from Mistral's full context, vLLM's abort and OpenRouter's lost provider.
        Some("length" | "model_length" | "abort" | "error") => Ending::Truncated,
        _ if message.is_object() => Ending::Complete,
        _ => return None,
    };
    let usage = &body["usage"];
    let input_tokens = count(usage, "prompt_tokens");
    // OpenAI counts reasoning in `completion_tokens`; some servers count it only in the total.
    let beyond_prompt = count(usage, "total_tokens").saturating_sub(input_tokens);
    Some(Completion {
        text: refusal.map_or(text, str::to_owned),
        ending,
        input_tokens,
        output_tokens: count(usage, "completion_tokens").max(beyond_prompt),
    })
}

/// A server with no reasoning parser leaves an open model's thoughts, drafts of code among them,
/// at the head of the reply.
fn without_thinking(text: &str) -> &str {
    match text.trim_start().strip_prefix("<think>") {
        Some(rest) => (rest.split_once("</think>")).map_or("", |(_, reply)| reply.trim_start()),
        None => text,
    }
}

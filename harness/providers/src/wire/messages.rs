//! The bodies of Anthropic's Messages.

use serde_json::{Value, json};
use vlrig_models::{Tool, ToolChoice};

use super::calls::listed_call;
use super::quirks::{ADAPTIVE_THINKING, Attempt};
use super::{
    AssistantTurn, ChatResponse, Completion, Ending, Part, Turn, append, count, list, prompt,
    schema, text_of_blocks,
};
use crate::effort::Effort;

/// The `anthropic-version` that these bodies follow. It rejects sampling parameters.
pub const VERSION: &str = "2026-10-21";
/// Where a streamed call's arguments gather until they are whole.
const PARTIAL_JSON: &str = "partial_json";

pub fn request(model: &str, effort: Option<Effort>, attempt: &Attempt) -> Value {
    let prompt = attempt.prompt;
    let system = Vec::from_iter(prompt.turns.iter().map_while(|turn| match turn {
        Turn::System(text) => Some(text.as_str()),
        _ => None,
    }));
    let mut body = json!({
        "model": model,
        "max_tokens": attempt.limit(),
        "messages": messages(&prompt.turns[system.len()..], attempt),
    });
    if system.iter().any(|text| !text.trim().is_empty()) {
        body["system"] = system.join("\n\n").into();
    }
    if attempt.streams() {
        body["stream"] = true.into();
    }
    match effort {
        None => {}
        Some(Effort::None) => body["thinking"] = json!({"type": "disabled"}),
        Some(effort) => {
            // Some models think only when they are asked to.
            if attempt.allows(ADAPTIVE_THINKING) {
                body["thinking"] = json!({"type": "adaptive"});
            }
            body["output_config"]["effort"] = match effort {
                Effort::Minimal => json!(Effort::Low),
                other => json!(other),
            };
        }
    }
    if let Some(schema) = &prompt.schema {
        body["output_config"]["format"] =
            json!({"type": "json_schema", "schema": schema::enforceable(schema)});
    }
    if !prompt.tools.is_empty() {
        body["tools"] = prompt.tools.iter().map(tool).collect();
        body["tool_choice"] = match attempt.tool_choice() {
            ToolChoice::Named(name) => json!({"type": "tool", "name": name}),
            ToolChoice::Required => json!({"type": "any"}),
            other => json!({ "type": other }),
        };
        if !prompt.parallel_calls && prompt.tool_choice != ToolChoice::None {
            body["tool_choice"]["disable_parallel_tool_use"] = true.into();
        }
        // The next turn will begin with this one, and this service caches only when it is told to.
        body["cache_control"] = json!({"type": "ephemeral"});
    }
    body
}

fn tool(tool: &Tool) -> Value {
    let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
    schema.insert("type".into(), "object".into());
    json!({"name": tool.name, "description": tool.description, "input_schema": schema})
}

/// All of a turn's results must be in one message, so neighbours of one role are joined.
fn messages(turns: &[Turn], attempt: &Attempt) -> Vec<Value> {
    let mut messages = Vec::<(&str, Vec<Value>)>::new();
    for turn in turns {
        let (role, content) = match turn {
            Turn::System(text) => ("user", blocks(&[Part::Text(text.clone())])),
            Turn::User(parts) => ("user", blocks(parts)),
            Turn::Assistant(turn) => ("assistant", assistant(turn, attempt)),
            Turn::Tool { call_id, parts, .. } => {
                let content = blocks(parts);
                let result =
                    json!({"type": "tool_result", "tool_use_id": call_id, "content": content});
                ("user", vec![result])
            }
        };
        match messages.last_mut() {
            _ if content.is_empty() => {}
            Some((last, blocks)) if *last == role => blocks.extend(content),
            _ => messages.push((role, content)),
        }
    }
    let message = |(role, content)| json!({"role": role, "content": content});
    messages.into_iter().map(message).collect()
}

fn blocks(parts: &[Part]) -> Vec<Value> {
    let image = |data| {
        let source = json!({"type": "base64", "media_type": "image/jpeg", "data": data});
        json!({"type": "image", "source": source})
    };
    let mut blocks = prompt::blocks(parts, "text", image);
    blocks.retain(|block| !is_blank(block));
    blocks
}

/// The service rejects such a block, even one that it wrote.
fn is_blank(block: &Value) -> bool {
    (block["text"].as_str()).is_some_and(|text| text.trim().is_empty())
}

fn is_thinking(block: &Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}

fn assistant(turn: &AssistantTurn, attempt: &Attempt) -> Vec<Value> {
    let original = attempt.original(turn);
    let written = original.iter().flat_map(|it| it.items.iter());
    if turn.calls.is_empty() && turn.text.trim().is_empty() {
        // A message may not end in thinking.
        return Vec::new();
    }
    if original.is_some_and(|it| it.is_whole) {
        return written.filter(|block| !is_blank(block)).cloned().collect();
    }
    let calls = turn.calls.iter().map(
        |call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}),
    );
    (written.filter(|block| is_thinking(block)).cloned())
        .chain(blocks(&[Part::Text(turn.text.clone())]))
        .chain(calls)
        .collect()
}

pub fn response(body: &Value) -> Option<ChatResponse> {
    let blocks = body["content"].as_array()?;
    let reason = body["stop_reason"].as_str();
    let is_aborted = reason == Some("schema_enforcement_failed");
    let ending = match reason {
        Some("refusal") => Ending::Refused,
        Some("max_tokens" | "model_context_window_exceeded" | "pause_turn") => Ending::Truncated,
        _ if is_aborted => Ending::Truncated,
        _ => Ending::Complete,
    };
    let explanation = body["stop_details"]["explanation"].as_str();
    let text = match explanation.filter(|_| ending == Ending::Refused) {
        Some(explanation) => explanation.into(),
        None => text_of_blocks(blocks, "text"),
    };
    let call = |(index, block): (usize, &Value)| {
        // A call that was cut off still has an object, of the arguments that came first.
        let is_cut = ending == Ending::Truncated && index + 1 == blocks.len();
        let input = if is_cut {
            &Value::Null
        } else {
            &block["input"]
        };
        (block["type"] == "tool_use").then(|| listed_call(&block["id"], &block["name"], input))
    };
    let usage = &body["usage"];
    Some(ChatResponse {
        completion: Completion {
            text,
            ending,
            // Unlike OpenAI's count, `input_tokens` leaves out what the cache stored or supplied.
            input_tokens: count(usage, "input_tokens")
                + count(usage, "cache_creation_input_tokens")
                + count(usage, "cache_read_input_tokens"),
            output_tokens: count(usage, "output_tokens"),
        },
        tool_calls: blocks.iter().enumerate().filter_map(call).collect(),
        is_aborted,
        reasoning_tokens: count(&usage["output_tokens_details"], "thinking_tokens")
            .max(blocks.iter().any(is_thinking).into()),
        items: blocks.as_slice().into(),
    })
}

pub fn accumulate(body: &mut Value, event: &Value) -> bool {
    if body.is_null() {
        *body = json!({"content": [], "usage": {}});
    }
    // Later counts are totals, and one that is left out stands.
    for usage in [&event["message"]["usage"], &event["usage"]] {
        let counts = usage.as_object().into_iter().flatten();
        for (name, count) in counts.filter(|(_, count)| !count.is_null()) {
            body["usage"][name] = count.clone();
        }
    }
    let (kind, delta) = (event["type"].as_str(), &event["delta"]);
    let index = event["index"].as_u64().map_or(usize::MAX, |it| it as usize);
    match (kind, body["content"].get_mut(index)) {
        (Some("content_block_start"), _) if event["content_block"].is_object() => {
            list(&mut body["content"]).push(event["content_block"].clone());
        }
        (Some("content_block_delta"), Some(block)) => {
            for field in ["text", "thinking", "signature", PARTIAL_JSON] {
                if delta[field].is_string() {
                    append(&mut block[field], &delta[field]);
                }
            }
        }
        (Some("content_block_stop"), Some(Value::Object(block))) => {
            if let Some(Value::String(text)) = block.shift_remove(PARTIAL_JSON)
                && !text.is_empty()
            {
                let input = serde_json::from_str(&text).unwrap_or(Value::String(text));
                block.insert("input".into(), input);
            }
        }
        (Some("message_delta"), _) => {
            for field in ["stop_reason", "stop_details"] {
                body[field] = delta[field].clone();
            }
        }
        _ => {}
    }
    kind == Some("message_stop")
}

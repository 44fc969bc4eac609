//! The bodies of Chat Completions, as OpenAI and the servers that imitate it write them.

use serde_json::{Value, json};
use vlrig_models::{Tool, ToolChoice};

use super::calls::listed_call;
use super::quirks::Attempt;
use super::{
    AssistantTurn, ChatResponse, Completion, Ending, Part, Turn, append, count, estimate_tokens,
    items, list, prompt, text_of_blocks,
};
use crate::effort::Effort;

/// Where DeepSeek and vLLM put the text of a model's reasoning.
const REASONING_TEXTS: [&str; 2] = ["reasoning_content", "reasoning"];
/// Where Gemini puts a thought signature, in a call or in a message.
const EXTRA_CONTENT: &str = "extra_content";
/// Where OpenRouter puts any service's signed reasoning.
const REASONING_DETAILS: &str = "reasoning_details";

pub fn request(model: &str, effort: Option<Effort>, attempt: &Attempt) -> Value {
    let prompt = attempt.prompt;
    let mut body = json!({"model": model, "messages": messages(attempt)});
    let limit_field = match attempt.quirks.max_completion_tokens {
        true => "max_completion_tokens",
        false => "max_tokens",
    };
    body[limit_field] = attempt.limit().into();
    body["stream"] = attempt.streams().into();
    if attempt.streams() {
        body["stream_options"] = json!({"include_usage": true});
    }
    for (field, value) in &prompt.sampling {
        body[field] = value.clone();
    }
    if let Some(effort) = effort {
        body["reasoning_effort"] = json!(effort);
    }
    if let Some(schema) = &prompt.schema {
        let format = json!({"name": "reply", "schema": schema});
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    if !prompt.tools.is_empty() {
        body["tools"] = prompt.tools.iter().map(Tool::declaration).collect();
        body["tool_choice"] = match attempt.tool_choice() {
            ToolChoice::Named(name) => json!({"type": "function", "function": {"name": name}}),
            other => json!(other),
        };
        if !prompt.parallel_calls {
            body["parallel_tool_calls"] = false.into();
        }
    }
    body
}

fn messages(attempt: &Attempt) -> Vec<Value> {
    let content = |parts: &[Part]| prompt::content(parts, "text", image);
    // A tool's message holds only text, so its pictures follow the last result as the user's.
    let (mut messages, mut pictures) = (Vec::new(), Vec::new());
    let turns = &attempt.prompt.turns;
    for (index, turn) in turns.iter().enumerate() {
        messages.push(match turn {
            Turn::System(text) => json!({"role": "system", "content": text}),
            Turn::User(parts) => json!({"role": "user", "content": content(parts)}),
            Turn::Assistant(turn) => assistant(turn, attempt),
            Turn::Tool {
                call_id,
                name,
                parts,
            } => {
                let (own, texts): (Vec<_>, _) = parts.iter().cloned().partition(Part::is_picture);
                if !own.is_empty() {
                    pictures.push(Part::Text(format!("Result of {name}:")));
                    pictures.extend(own);
                }
                json!({"role": "tool", "tool_call_id": call_id, "content": content(&texts)})
            }
        });
        if !pictures.is_empty() && !matches!(turns.get(index + 1), Some(Turn::Tool { .. })) {
            let content = content(&std::mem::take(&mut pictures));
            messages.push(json!({"role": "user", "content": content}));
        }
    }
    messages
}

fn image(base64: String) -> Value {
    let url = format!("data:image/jpeg;base64,{base64}");
    json!({"type": "image_url", "image_url": {"url": url}})
}

fn assistant(turn: &AssistantTurn, attempt: &Attempt) -> Value {
    let original = attempt.original(turn).and_then(|it| it.items.first());
    let original = original.unwrap_or(&Value::Null);
    let text = (turn.calls.is_empty() || !turn.text.is_empty()).then_some(&turn.text);
    let mut message = json!({"role": "assistant", "content": text});
    for field in REASONING_TEXTS
        .iter()
        .chain(&[EXTRA_CONTENT, REASONING_DETAILS])
    {
        if !original[field].is_null() {
            message[field] = original[field].clone();
        }
    }
    let written = items(&original["tool_calls"]).iter();
    let signed = written.filter(|call| !call[EXTRA_CONTENT].is_null());
    let calls = turn.calls.iter().enumerate().map(|(index, call)| {
        let arguments = call.arguments.to_string();
        let mut listed = listed_call(&json!(call.id), &json!(call.name), &json!(arguments));
        // Gemini signs a turn's first call, and wants that on whichever call is first now.
        let own = signed.clone().find(|it| it["id"] == call.id);
        if let Some(signed) = own.or(signed.clone().next().filter(|_| index == 0)) {
            listed[EXTRA_CONTENT] = signed[EXTRA_CONTENT].clone();
        }
        listed
    });
    if !turn.calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}

pub fn response(body: &Value) -> Option<ChatResponse> {
    let choice = body["choices"].get(0).filter(|choice| choice.is_object())?;
    let message = &choice["message"];
    let (written, refusal) = match &message["content"] {
        Value::String(text) => (text.clone(), None),
        Value::Array(blocks) => (
            text_of_blocks(blocks, "text"),
            blocks.iter().find_map(|block| block["refusal"].as_str()),
        ),
        // Null after a refusal, or when reasoning used every token.
        _ => (String::new(), None),
    };
    let (thought, text) = split_thought(&written);
    let refusal = (message["refusal"].as_str().or(refusal)).filter(|text| !text.is_empty());
    let finish_reason = choice["finish_reason"].as_str();
    // What vLLM and OpenRouter say of a reply that a fault of their own cut short.
    let is_aborted = matches!(finish_reason, Some("abort" | "error"));
    let ending = match finish_reason {
        _ if refusal.is_some() => Ending::Refused,
        // Gemini adds the reason.
        Some(reason) if reason.starts_with("content_filter") => Ending::Refused,
        // The second is Mistral's word for a full context.
        Some("length" | "model_length") => Ending::Truncated,
        _ if is_aborted => Ending::Truncated,
        _ if message.is_object() => Ending::Complete,
        _ => return None,
    };
    let usage = &body["usage"];
    let (input_tokens, counted) = (
        count(usage, "prompt_tokens"),
        count(usage, "completion_tokens"),
    );
    // OpenAI counts reasoning in `completion_tokens`; Gemini counts it only in the total.
    let output_tokens = counted.max(count(usage, "total_tokens").saturating_sub(input_tokens));
    let thoughts = REASONING_TEXTS.iter().filter_map(|it| message[it].as_str());
    let signs = [
        count(&usage["completion_tokens_details"], "reasoning_tokens"),
        (output_tokens - counted) * u64::from(usage["completion_tokens"].is_u64()),
        thoughts.chain([thought]).map(estimate_tokens).max()?,
    ];
    Some(ChatResponse {
        completion: Completion {
            text: refusal.unwrap_or(text).into(),
            ending,
            input_tokens,
            output_tokens,
        },
        tool_calls: items(&message["tool_calls"]).into(),
        is_aborted,
        reasoning_tokens: signs.into_iter().find(|&tokens| tokens > 0).unwrap_or(0),
        items: [message.clone()].into(),
    })
}

/// A server with no reasoning parser leaves an open model's thoughts, drafts of code among them,
/// at the head of the reply. The opening tag may have been part of the prompt.
fn split_thought(text: &str) -> (&str, &str) {
    let split = match text.trim_start().starts_with("<think>") {
        true => text.split_once("</think>").or(Some((text, ""))),
        // Only at the end of a line, since code in a reply may name the tag.
        false => text.split_once("</think>\n"),
    };
    split.map_or(("", text), |(thought, reply)| (thought, reply.trim_start()))
}

pub fn accumulate(body: &mut Value, chunk: &Value) -> bool {
    if body.is_null() {
        *body = json!({"choices": [{"message": {}}]});
    }
    if chunk["usage"].is_object() {
        body["usage"] = chunk["usage"].clone();
    }
    let (delta, reason) = (
        &chunk["choices"][0]["delta"],
        &chunk["choices"][0]["finish_reason"],
    );
    let message = &mut body["choices"][0]["message"];
    for field in REASONING_TEXTS.iter().chain(&["content", "refusal"]) {
        append(&mut message[field], &delta[field]);
    }
    if let Some(blocks) = delta["content"].as_array() {
        let text = text_of_blocks(blocks, "text");
        append(&mut message["content"], &text.into());
    }
    if !delta[EXTRA_CONTENT].is_null() {
        message[EXTRA_CONTENT] = delta[EXTRA_CONTENT].clone();
    }
    for piece in items(&delta["tool_calls"]) {
        add_to_call(list(&mut message["tool_calls"]), piece);
    }
    for piece in items(&delta[REASONING_DETAILS]) {
        add_to_detail(list(&mut message[REASONING_DETAILS]), piece);
    }
    let is_last = reason.as_str().is_some_and(|reason| !reason.is_empty());
    if is_last {
        body["choices"][0]["finish_reason"] = reason.clone();
    }
    is_last
}

/// Gemini sends whole calls with no index, or all with the same, so a name under another id
/// begins a call too.
fn add_to_call(calls: &mut Vec<Value>, piece: &Value) {
    let is_given = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    let (id, function) = (&piece["id"], &piece["function"]);
    let is_continued = |call: &Value| match is_given(&function["name"]) {
        true => is_given(id) && call["id"] == *id,
        false => piece["index"].is_null() || call["index"] == piece["index"],
    };
    let at = calls.iter().rposition(is_continued).unwrap_or_else(|| {
        calls.push(json!({"index": piece["index"], "id": id, "function": {}}));
        calls.len() - 1
    });
    let call = &mut calls[at];
    if is_given(&function["name"]) {
        call["function"]["name"] = function["name"].clone();
    }
    match &function["arguments"] {
        whole @ Value::Object(_) => call["function"]["arguments"] = whole.clone(),
        text => append(&mut call["function"]["arguments"], text),
    }
    if !piece[EXTRA_CONTENT].is_null() {
        call[EXTRA_CONTENT] = piece[EXTRA_CONTENT].clone();
    }
}

/// A text comes in pieces and its signature last, and the signature holds only for the whole.
fn add_to_detail(details: &mut Vec<Value>, piece: &Value) {
    let Some(fields) = piece.as_object() else {
        return;
    };
    let is_continued = |last: &&mut Value| {
        (&last["type"], &last["index"]) == (&piece["type"], &piece["index"])
            && piece["data"].is_null()
    };
    let Some(last) = details.last_mut().filter(is_continued) else {
        return details.push(piece.clone());
    };
    for (field, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        match field.as_str() {
            "text" | "summary" | "signature" => append(&mut last[field], value),
            _ => last[field] = value.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(deltas: &[Value]) -> Value {
        let mut body = Value::Null;
        for delta in deltas {
            accumulate(&mut body, &json!({"choices": [{"delta": delta}]}));
        }
        body["choices"][0]["message"].take()
    }

    #[test]
    fn streamed_calls_are_joined_by_index_and_parted_by_name() {
        let piece = |index: Value, id: &str, name: &str, arguments: &str| {
            let function = json!({"name": name, "arguments": arguments});
            json!({"tool_calls": [{"index": index, "id": id, "function": function}]})
        };
        let interleaved = [
            piece(json!(0), "a", "look", "{"),
            piece(json!(1), "b", "read", "["),
            piece(json!(0), "", "", "}"),
            piece(json!(1), "b", "read", "]"),
        ];
        let unnumbered = [
            piece(Value::Null, "", "look", "{}"),
            piece(Value::Null, "", "read", "[]"),
        ];
        for deltas in [&interleaved[..], &unnumbered] {
            let message = message(deltas);
            let functions = items(&message["tool_calls"]).iter();
            assert_eq!(
                Value::from_iter(functions.map(|call| call["function"].clone())),
                json!([{"name": "look", "arguments": "{}"}, {"name": "read", "arguments": "[]"}])
            );
        }
    }

    #[test]
    fn a_streamed_detail_is_joined_with_its_signature() {
        let sealed = json!({"type": "reasoning.encrypted", "index": 0, "data": "x"});
        let pieces = [
            json!({"type": "reasoning.text", "index": 0, "text": "Le", "signature": ""}),
            json!({"type": "reasoning.text", "index": 0, "text": "ft."}),
            json!({"type": "reasoning.text", "index": 0, "text": null, "signature": "s"}),
            sealed.clone(),
            sealed.clone(),
        ];
        let whole =
            json!({"type": "reasoning.text", "index": 0, "text": "Left.", "signature": "s"});
        assert_eq!(
            message(&pieces.map(|piece| json!({REASONING_DETAILS: [piece]})))[REASONING_DETAILS],
            json!([whole, sealed, sealed])
        );
    }

    #[test]
    fn a_thought_is_split_off_and_a_mention_of_its_tag_is_not() {
        assert_eq!(split_thought("<think>Hm</think> B").1, "B");
        assert_eq!(split_thought("Hm\n</think>\n\nB").1, "B");
        assert_eq!(split_thought("<think>Hm"), ("<think>Hm", ""));
        let code = r#"text.split("</think>")"#;
        assert_eq!(split_thought(code), ("", code));
    }
}

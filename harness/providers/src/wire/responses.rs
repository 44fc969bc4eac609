//! The bodies of OpenAI's Responses, the only API in which its reasoning models call tools.
//!
//! Nothing is stored at the service, so reasoning comes encrypted and goes back with each turn.

use serde_json::{Value, json};
use vlrig_models::{Tool, ToolChoice};

use super::calls::listed_call;
use super::quirks::Attempt;
use super::{
    AssistantTurn, ChatResponse, Completion, Ending, Part, Turn, count, items, list, prompt,
    text_of_blocks,
};
use crate::effort::Effort;

/// The service refuses a lower limit.
const MIN_OUTPUT_TOKENS: usize = 16;

pub fn request(model: &str, effort: Option<Effort>, attempt: &Attempt) -> Value {
    let prompt = attempt.prompt;
    let input = prompt.turns.iter().flat_map(|turn| input(turn, attempt));
    let mut body = json!({
        "model": model,
        "input": Value::from_iter(input),
        "max_output_tokens": attempt.limit().max(MIN_OUTPUT_TOKENS),
        "stream": attempt.streams(),
        "store": false,
        "include": ["reasoning.encrypted_content"],
    });
    for field in ["temperature", "top_p"] {
        if let Some(value) = prompt.sampling.get(field) {
            body[field] = value.clone();
        }
    }
    if let Some(effort) = effort {
        body["reasoning"] = json!({ "effort": effort });
    }
    // Strict schemas, which are the default here, can have no optional field.
    if let Some(schema) = &prompt.schema {
        body["text"]["format"] =
            json!({"type": "json_schema", "name": "reply", "schema": schema, "strict": false});
    }
    if !prompt.tools.is_empty() {
        let tool = |tool: &Tool| {
            json!({
                "type": "function", "name": tool.name, "description": tool.description,
                "parameters": tool.parameters, "strict": false,
            })
        };
        body["tools"] = prompt.tools.iter().map(tool).collect();
        body["tool_choice"] = match attempt.tool_choice() {
            ToolChoice::Named(name) => json!({"type": "function", "name": name}),
            other => json!(other),
        };
        if !prompt.parallel_calls {
            body["parallel_tool_calls"] = false.into();
        }
    }
    body
}

fn input(turn: &Turn, attempt: &Attempt) -> Vec<Value> {
    let content = |parts: &[Part]| prompt::content(parts, "input_text", image);
    vec![match turn {
        Turn::System(text) => json!({"role": "system", "content": text}),
        Turn::User(parts) => json!({"role": "user", "content": content(parts)}),
        Turn::Assistant(turn) => return assistant(turn, attempt),
        Turn::Tool { call_id, parts, .. } => {
            json!({"type": "function_call_output", "call_id": call_id, "output": content(parts)})
        }
    }]
}

fn image(base64: String) -> Value {
    let url = format!("data:image/jpeg;base64,{base64}");
    json!({"type": "input_image", "image_url": url, "detail": "auto"})
}

fn is_reasoning(item: &Value) -> bool {
    item["type"] == "reasoning"
}

fn assistant(turn: &AssistantTurn, attempt: &Attempt) -> Vec<Value> {
    // Reasoning without its content would be looked up by its id, and not found.
    let can_go_back = |item: &Value| !is_reasoning(item) || item["encrypted_content"].is_string();
    let original = (attempt.original(turn)).filter(|it| it.items.iter().all(can_go_back));
    let written = original.map_or(&[][..], |it| &it.items);
    // Reasoning is refused unless something follows it.
    if original.is_some_and(|it| it.is_whole) && written.last().is_some_and(|it| !is_reasoning(it))
    {
        return written.into();
    }
    let reasoning = written.iter().filter(|item| is_reasoning(item)).cloned();
    let text = (turn.calls.is_empty() || !turn.text.is_empty())
        .then(|| json!({"role": "assistant", "content": turn.text}));
    let calls = turn.calls.iter().map(|call| {
        let arguments = call.arguments.to_string();
        json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
    });
    reasoning.chain(text).chain(calls).collect()
}

pub fn response(body: &Value) -> Option<ChatResponse> {
    let output = body["output"].as_array()?;
    let of_type = |kind: &'static str| output.iter().filter(move |item| item["type"] == kind);
    // Commentary is what the model says as it works, and counts only if no answer follows.
    let has_answer = of_type("message").any(|item| item["phase"] == "final_answer");
    let messages = of_type("message").filter(|item| !has_answer || item["phase"] != "commentary");
    let contents = messages.map(|item| items(&item["content"]));
    let refusal = (contents.clone().flatten()).find_map(|block| block["refusal"].as_str());
    let texts = contents.map(|blocks| text_of_blocks(blocks, "output_text"));

    let reason = body["incomplete_details"]["reason"].as_str();
    let (ending, is_aborted) = match (body["status"].as_str(), reason) {
        _ if refusal.is_some() => (Ending::Refused, false),
        (Some("completed") | None, _) => (Ending::Complete, false),
        (_, Some("content_filter")) => (Ending::Refused, false),
        (_, reason) => (Ending::Truncated, reason != Some("max_output_tokens")),
    };
    let usage = &body["usage"];
    let call = |item: &Value| listed_call(&item["call_id"], &item["name"], &item["arguments"]);
    Some(ChatResponse {
        completion: Completion {
            text: refusal.map_or_else(|| Vec::from_iter(texts).join("\n\n"), Into::into),
            ending,
            input_tokens: count(usage, "input_tokens"),
            output_tokens: count(usage, "output_tokens"),
        },
        tool_calls: of_type("function_call").map(call).collect(),
        is_aborted,
        reasoning_tokens: count(&usage["output_tokens_details"], "reasoning_tokens")
            .max(of_type("reasoning").count() as u64),
        items: output.as_slice().into(),
    })
}

/// The deltas are of no use, since each item comes whole once it is done.
pub fn accumulate(body: &mut Value, event: &Value) -> bool {
    match event["type"].as_str().unwrap_or_default() {
        "response.output_item.done" => list(&mut body["output"]).push(event["item"].clone()),
        "response.completed" | "response.incomplete" | "response.failed"
            if event["response"].is_object() =>
        {
            let done = std::mem::replace(body, event["response"].clone());
            // Some gateways do not repeat the items at the end.
            if items(&body["output"]).is_empty() {
                body["output"] = items(&done["output"]).into();
            }
            return true;
        }
        _ => {}
    }
    false
}

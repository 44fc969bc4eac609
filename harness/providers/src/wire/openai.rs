//! The bodies of Chat Completions, as OpenAI and the servers that imitate it write them.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value, json};
use vlrig_models::ToolCall;

use super::{Block, ChatResponse, Completion, Content, Ending, Message, count, text_of_blocks};
use crate::quirks::Quirks;

pub struct ChatRequest<'a> {
    pub model: &'a str,
    pub messages: Vec<ChatMessage>,
    pub max_tokens: usize,
    /// The fields that a request need not have: sampling, tools and the reply's format.
    pub options: Map<String, Value>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum ChatMessage {
    System {
        content: String,
    },
    User {
        content: Content,
    },
    Assistant {
        content: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Value>,
    },
    Tool {
        tool_call_id: String,
        content: Content,
    },
}

impl ChatRequest<'_> {
    /// The body, as a server with these quirks takes it.
    pub fn body(&self, quirks: &Quirks) -> Value {
        let mut body = Map::from_iter([
            ("model".into(), json!(self.model)),
            ("messages".into(), json!(self.messages)),
            (quirks.limit_field().into(), json!(self.max_tokens)),
            ("stream".into(), json!(false)),
        ]);
        let options = self.options.clone().into_iter();
        body.extend(options.filter(|(field, _)| !quirks.refused.contains(field.as_str())));
        body.into()
    }
}

/// Sets no sampling parameter and no stop sequence, which reasoning models reject.
pub fn request(model: &str, message: &Message, quirks: &Quirks) -> Value {
    let mut messages = Vec::new();
    if !message.system.is_empty() {
        let content = message.system.clone();
        messages.push(ChatMessage::System { content });
    }
    let content = message.content(quirks.images, image_block);
    messages.push(ChatMessage::User { content });
    let request = ChatRequest {
        model,
        messages,
        max_tokens: message.max_tokens,
        options: Map::new(),
    };
    request.body(quirks)
}

pub fn image_block(jpeg: &[u8]) -> Block {
    let url = format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg));
    Block::ImageUrl {
        image_url: json!({ "url": url }),
    }
}

pub fn tool_call(call: &ToolCall) -> Value {
    let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
    json!({"id": call.id, "type": "function", "function": function})
}

pub fn response(body: &Value) -> Option<ChatResponse> {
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
    let finish_reason = choice["finish_reason"].as_str();
    // What vLLM and OpenRouter say of a reply that a fault of their own cut short.
    let is_aborted = matches!(finish_reason, Some("abort" | "error"));
    let ending = match finish_reason {
        _ if refusal.is_some() => Ending::Refused,
        Some("content_filter") => Ending::Refused,
        // The second is Mistral's word for a full context.
        Some("length" | "model_length") => Ending::Truncated,
        _ if is_aborted => Ending::Truncated,
        _ if message.is_object() => Ending::Complete,
        _ => return None,
    };
    let usage = &body["usage"];
    let input_tokens = count(usage, "prompt_tokens");
    // OpenAI counts reasoning in `completion_tokens`; some servers count it only in the total.
    let beyond_prompt = count(usage, "total_tokens").saturating_sub(input_tokens);
    let completion = Completion {
        text: refusal.map_or(text, str::to_owned),
        ending,
        input_tokens,
        output_tokens: count(usage, "completion_tokens").max(beyond_prompt),
    };
    let tool_calls = message["tool_calls"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    Some(ChatResponse {
        completion,
        tool_calls,
        is_aborted,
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

/// The calls of a reply that can be read, and what is wrong with the first that cannot.
/// `salt` sets the ids that we supply apart from those of other turns.
pub fn tool_calls(listed: &[Value], salt: usize) -> (Vec<ToolCall>, Option<String>) {
    let (mut calls, mut problem, mut ids) = (Vec::new(), None, HashSet::new());
    for (index, call) in listed.iter().enumerate() {
        let function = &call["function"];
        let arguments: Result<Map<_, _>, _> = match &function["arguments"] {
            Value::String(text) if !text.trim().is_empty() => serde_json::from_str(text),
            // Some servers send nothing for a tool without parameters, and some send an object.
            Value::String(_) | Value::Null => Ok(Map::new()),
            other => serde_json::from_value(other.clone()),
        };
        let id = call["id"]
            .as_str()
            .filter(|id| !id.is_empty() && ids.insert(*id));
        match (
            function["name"].as_str().filter(|name| !name.is_empty()),
            arguments,
        ) {
            (Some(name), Ok(arguments)) => calls.push(ToolCall {
                id: id.map_or_else(|| format!("call_{salt}_{index}"), Into::into),
                name: name.into(),
                arguments: arguments.into(),
            }),
            (None, _) => _ = problem.get_or_insert("it names no tool".into()),
            (Some(name), Err(error)) => {
                let found = format!("the arguments of {name} are not one JSON object ({error})");
                problem.get_or_insert(found);
            }
        }
    }
    (calls, problem)
}

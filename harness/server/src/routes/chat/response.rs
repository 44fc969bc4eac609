//! An answer as Chat Completions writes it: whole, or in chunks.

use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};
use vlrig_models::ToolCall;

use super::request::{ChatRequest, Streaming};
use crate::response::unix_time;

pub enum Update {
    /// The request has been found sound, and its work has begun.
    Began,
    Text {
        choice: usize,
        text: String,
        logprob: Option<Value>,
    },
    Progress(Value),
    /// If it is streamed, its texts have been sent already.
    Done(Answer),
}

pub struct Answer {
    pub choices: Vec<Choice>,
    pub tokens: Usage,
    /// Sent as `vlrig`, beside OpenAI's keys.
    pub extras: Value,
}

pub struct Choice {
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub logprobs: Option<Vec<Value>>,
    pub truncated: bool,
}

pub struct Usage {
    pub prompt: usize,
    pub visual: usize,
    pub cached: usize,
    pub completion: usize,
}

impl Choice {
    fn finish_reason(&self) -> &'static str {
        match self {
            Self {
                truncated: true, ..
            } => "length",
            Self { calls, .. } if !calls.is_empty() => "tool_calls",
            _ => "stop",
        }
    }
}

impl Usage {
    fn usage(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt,
            "completion_tokens": self.completion,
            "total_tokens": self.prompt + self.completion,
            "prompt_tokens_details": { "cached_tokens": self.cached, "image_tokens": self.visual },
        })
    }
}

/// What every part of one response repeats.
pub struct Envelope {
    id: String,
    created: u64,
    model: String,
    choices: usize,
    pub stream: Option<Streaming>,
}

impl Envelope {
    pub fn new(chat: &ChatRequest) -> Self {
        Self {
            id: format!("chatcmpl-{:016x}", RandomState::new().hash_one(())),
            created: unix_time(),
            model: chat.model.clone(),
            choices: chat.choices,
            stream: chat.stream,
        }
    }

    fn wrap(&self, object: &str, choices: Value) -> Value {
        json!({ "id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices })
    }

    pub fn completion(&self, answer: Answer) -> Value {
        let choice = |(index, choice): (usize, &Choice)| {
            let mut message =
                json!({ "role": "assistant", "content": choice.text, "refusal": null });
            if !choice.calls.is_empty() {
                message["tool_calls"] = choice.calls.iter().map(call).collect();
                if choice.text.is_empty() {
                    message["content"] = Value::Null;
                }
            }
            json!({
                "index": index,
                "message": message,
                "logprobs": choice.logprobs.as_deref().map(logprobs),
                "finish_reason": choice.finish_reason(),
            })
        };
        let choices = answer.choices.iter().enumerate().map(choice).collect();
        let mut completion = self.wrap("chat.completion", choices);
        completion["usage"] = answer.tokens.usage();
        completion["vlrig"] = answer.extras;
        completion
    }

    /// The chunks that open a stream.
    pub fn opening(&self) -> Vec<Value> {
        let open = |choice| self.delta(choice, json!({ "role": "assistant", "content": "" }));
        (0..self.choices).map(open).collect()
    }

    pub fn chunks(&self, update: Update) -> Vec<Value> {
        match update {
            Update::Began => Vec::new(),
            Update::Text {
                choice,
                text,
                logprob,
            } => {
                let mut chunk = self.delta(choice, json!({ "content": text }));
                chunk["choices"][0]["logprobs"] = logprob.map(|one| logprobs(&[one])).into();
                vec![chunk]
            }
            Update::Progress(event) => {
                let mut chunk = self.delta(0, json!({}));
                chunk["vlrig"] = event;
                vec![chunk]
            }
            Update::Done(answer) => self.closing(answer),
        }
    }

    fn closing(&self, answer: Answer) -> Vec<Value> {
        let mut chunks = Vec::new();
        for (index, choice) in answer.choices.iter().enumerate() {
            for (position, mut call) in choice.calls.iter().map(call).enumerate() {
                call["index"] = position.into();
                chunks.push(self.delta(index, json!({ "tool_calls": [call] })));
            }
            let mut last = self.delta(index, json!({}));
            last["choices"][0]["finish_reason"] = choice.finish_reason().into();
            last["vlrig"] = answer.extras.clone();
            chunks.push(last);
        }
        if self.includes_usage() {
            let mut chunk = self.chunk(json!([]));
            chunk["usage"] = answer.tokens.usage();
            chunks.push(chunk);
        }
        chunks
    }

    fn delta(&self, choice: usize, delta: Value) -> Value {
        self.chunk(
            json!([{ "index": choice, "delta": delta, "logprobs": null, "finish_reason": null }]),
        )
    }

    fn chunk(&self, choices: Value) -> Value {
        let mut chunk = self.wrap("chat.completion.chunk", choices);
        if self.includes_usage() {
            chunk["usage"] = Value::Null;
        }
        chunk
    }

    fn includes_usage(&self) -> bool {
        self.stream.is_some_and(|stream| stream.usage)
    }
}

fn call(call: &ToolCall) -> Value {
    let function = json!({ "name": call.name, "arguments": call.arguments.to_string() });
    json!({ "id": call.id, "type": "function", "function": function })
}

fn logprobs(content: &[Value]) -> Value {
    json!({ "content": content, "refusal": null })
}

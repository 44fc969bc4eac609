//! Stand-ins for the services of reasoning models. Their bodies and events follow the types of the
//! services' SDKs, and their refusals follow those that users have reported.

use serde_json::{Value, json};

use crate::mock::{Request, Server, Step, respond};

/// What every prompt counts as.
pub const PROMPT_TOKENS: u64 = 100;
/// What every reply counts as, beside its reasoning.
pub const REPLY_TOKENS: u64 = 5;
const STREAM: &str = "Content-Type: text/event-stream; charset=utf-8";

#[derive(Clone)]
pub enum Say {
    Text(String),
    Call(&'static str, Value),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    OpenAi,
    Gemini,
    /// With a reasoning parser and a context of 8,192 tokens.
    Vllm,
    Anthropic,
}

impl Service {
    pub const ALL: [Self; 4] = [Self::OpenAi, Self::Gemini, Self::Vllm, Self::Anthropic];

    pub fn model(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic:thinker",
            _ => "openai:thinker",
        }
    }

    /// A model that reasons for `thinks` tokens, and then says what `say` makes of the request and
    /// of the number of results in it.
    pub fn start(
        self,
        thinks: u64,
        say: impl Fn(&Request, usize) -> Say + Send + Sync + 'static,
    ) -> Server {
        Server::answering(move |request| {
            let body = &request.body;
            let limits = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
            let limit = limits.iter().find_map(|it| body[it].as_u64()).unwrap();
            let is_result = |it: &&Value| {
                it["role"] == "tool"
                    || it["type"] == "function_call_output"
                    || it["content"][0]["type"] == "tool_result"
            };
            let number = turns(body).iter().filter(is_result).count();
            let reply = Reply {
                body,
                number,
                reasoning: thinks.min(limit),
                said: (thinks + REPLY_TOKENS <= limit).then(|| say(request, number)),
            };
            let step = match (self, request.path()) {
                (Self::OpenAi, "/v1/chat/completions") => reply.openai_chat(),
                (Self::OpenAi, "/v1/responses") => reply.openai_responses(),
                (Self::Gemini, "/v1/chat/completions") => reply.gemini(),
                (Self::Vllm, "/v1/chat/completions") => reply.vllm(limit),
                (Self::Anthropic, "/v1/messages") => reply.anthropic(limit),
                _ => return respond(404, &[], "Not Found"),
            };
            step.unwrap_or_else(|message| self.refusal(400, &message))
        })
    }

    pub fn refusal(self, status: u16, message: &str) -> Step {
        let error = json!({"message": message, "type": "invalid_request_error"});
        let body = match self {
            Self::Gemini => json!([{"error": {"code": status, "message": message}}]),
            Self::Anthropic => json!({"type": "error", "error": error}),
            _ => json!({ "error": error }),
        };
        respond(status, &[], body)
    }
}

/// A request's messages, or its input items.
pub fn turns(body: &Value) -> &[Value] {
    let turns = body["messages"].as_array().or(body["input"].as_array());
    turns.unwrap()
}

/// Server-sent events, each named by its `type` if it has one.
pub fn events(events: &[Value]) -> Step {
    let event = |event: &Value| match (event["type"].as_str(), event.as_str()) {
        (Some(name), _) => format!("event: {name}\r\ndata: {event}\r\n\r\n"),
        (_, Some(word)) => format!("data: {word}\n\n"),
        _ => format!(": still here\n\ndata: {event}\n\n"),
    };
    respond(200, &[STREAM], String::from_iter(events.iter().map(event)))
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2))
        .into()
}

fn refuse_if(is_wrong: bool, message: &str) -> Result<(), String> {
    (!is_wrong).then_some(()).ok_or_else(|| message.into())
}

struct Reply<'a> {
    body: &'a Value,
    number: usize,
    reasoning: u64,
    /// `None` if reasoning used up the limit.
    said: Option<Say>,
}

impl Reply<'_> {
    fn has(&self, field: &str) -> bool {
        self.body.get(field).is_some()
    }

    fn visible(&self) -> u64 {
        self.said.as_ref().map_or(0, |_| REPLY_TOKENS)
    }

    fn usage(&self, completion_tokens: u64) -> Value {
        json!({
            "prompt_tokens": PROMPT_TOKENS, "completion_tokens": completion_tokens,
            "total_tokens": PROMPT_TOKENS + self.reasoning + self.visible(),
        })
    }

    fn refuse_sampling(&self) -> Result<(), String> {
        ["temperature", "top_p", "stop"].iter().try_for_each(|it| {
            let message =
                format!("Unsupported parameter: '{it}' is not supported with this model.");
            refuse_if(self.has(it), &message)
        })
    }

    fn openai_chat(&self) -> Result<Step, String> {
        refuse_if(
            self.has("max_tokens"),
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        )?;
        refuse_if(
            self.has("tools") && self.body["reasoning_effort"] != "none",
            "Function tools with reasoning_effort are not supported for thinker in \
             /v1/chat/completions. To use function tools, use /v1/responses or set \
             reasoning_effort to 'none'.",
        )?;
        self.refuse_sampling()?;
        let mut usage = self.usage(self.reasoning + self.visible());
        usage["completion_tokens_details"] = json!({"reasoning_tokens": self.reasoning});
        Ok(self.chat(json!({}), json!({}), usage))
    }

    /// It hides its reasoning in the total, and wants each call back with its signature.
    fn gemini(&self) -> Result<Step, String> {
        let signed = |number| json!({"google": {"thought_signature": format!("sealed-{number}")}});
        let calls = turns(self.body)
            .iter()
            .filter_map(|it| it.get("tool_calls"));
        for (number, calls) in calls.enumerate() {
            refuse_if(
                calls[0]["extra_content"] != signed(number),
                "Function call is missing a thought_signature in functionCall parts.",
            )?;
        }
        let extra = json!({"id": "", "index": null, "extra_content": signed(self.number)});
        Ok(self.chat(json!({}), extra, self.usage(self.visible())))
    }

    fn vllm(self, limit: u64) -> Result<Step, String> {
        let too_large = format!(
            "'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum \
             context length is 8192 tokens and your request has {PROMPT_TOKENS} input tokens."
        );
        refuse_if(limit + PROMPT_TOKENS > 8192, &too_large)?;
        let reply = match self.has("stop") {
            // The stop string comes first in the reasoning.
            true => Reply {
                reasoning: 2,
                said: Some(Say::Text(String::new())),
                ..self
            },
            false => self,
        };
        let thought = json!({"reasoning_content": format!("sealed-{}", reply.number)});
        let usage = reply.usage(reply.reasoning + reply.visible());
        Ok(reply.chat(thought, json!({}), usage))
    }

    /// `message` and `extra` are the service's own fields, of the message and of a call.
    fn chat(&self, mut message: Value, extra: Value, usage: Value) -> Step {
        message["role"] = "assistant".into();
        let mut deltas = vec![message.clone()];
        let finish = match &self.said {
            None => "length",
            Some(Say::Text(text)) => {
                message["content"] = text.as_str().into();
                deltas.extend(halves(text).map(|half| json!({ "content": half })));
                "stop"
            }
            Some(Say::Call(name, arguments)) => {
                let function = json!({"name": name, "arguments": arguments.to_string()});
                let id = format!("call_{}", self.number);
                let mut call =
                    json!({"index": 0, "id": id, "type": "function", "function": function});
                (call.as_object_mut().unwrap()).extend(extra.as_object().unwrap().clone());
                message["tool_calls"] = json!([call]);
                deltas.push(json!({"tool_calls": [call]}));
                "tool_calls"
            }
        };
        if self.body["stream"] != true {
            let choice = json!({"index": 0, "message": message, "finish_reason": finish});
            return respond(200, &[], json!({"choices": [choice], "usage": usage}));
        }
        let chunk = |delta, finish: Option<&str>| {
            let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
            json!({"object": "chat.completion.chunk", "choices": [choice], "usage": null})
        };
        let mut chunks = Vec::from_iter(deltas.into_iter().map(|delta| chunk(delta, None)));
        chunks.push(chunk(json!({}), Some(finish)));
        if self.body["stream_options"]["include_usage"] == true {
            chunks.push(json!({"choices": [], "usage": usage}));
        }
        chunks.push("[DONE]".into());
        events(&chunks)
    }

    fn openai_responses(&self) -> Result<Step, String> {
        self.refuse_sampling()?;
        let input = turns(self.body);
        for (index, item) in input.iter().enumerate() {
            let next = input.get(index + 1).unwrap_or(&Value::Null);
            refuse_if(
                item["type"] == "reasoning"
                    && (next["type"] != "function_call" && next["role"] != "assistant"),
                "Item of type 'reasoning' was provided without its required following item.",
            )?;
        }
        let number = self.number;
        let mut output = vec![json!({
            "type": "reasoning", "id": format!("rs_{number}"), "summary": [],
            "encrypted_content": format!("sealed-{number}"),
        })];
        output.extend(self.said.iter().map(|said| match said {
            Say::Text(text) => json!({
                "type": "message", "id": format!("msg_{number}"), "role": "assistant",
                "status": "completed", "phase": "final_answer",
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            }),
            Say::Call(name, arguments) => json!({
                "type": "function_call", "id": format!("fc_{number}"), "status": "completed",
                "call_id": format!("call_{number}"), "name": name, "arguments": arguments.to_string(),
            }),
        }));
        let (status, details) = match self.said {
            Some(_) => ("completed", Value::Null),
            None => ("incomplete", json!({"reason": "max_output_tokens"})),
        };
        let response = json!({
            "object": "response", "status": status, "incomplete_details": details, "error": null,
            "output": output,
            "usage": {
                "input_tokens": PROMPT_TOKENS, "output_tokens": self.reasoning + self.visible(),
                "output_tokens_details": {"reasoning_tokens": self.reasoning},
            },
        });
        if self.body["stream"] != true {
            return Ok(respond(200, &[], response));
        }
        let begun = json!({"status": "in_progress", "output": []});
        let mut all = vec![json!({"type": "response.created", "response": begun})];
        for (index, item) in output.iter().enumerate() {
            let begun = json!({"type": item["type"], "id": item["id"]});
            all.extend([
                json!({"type": "response.output_item.added", "output_index": index, "item": begun}),
                json!({"type": "response.output_item.done", "output_index": index, "item": item}),
            ]);
        }
        all.push(json!({"type": format!("response.{status}"), "response": response}));
        Ok(events(&all))
    }

    /// A signature holds only after the very messages that it came after.
    fn anthropic(&self, limit: u64) -> Result<Step, String> {
        let (body, messages) = (self.body, turns(self.body));
        let is_streamed = body["stream"] == true;
        let signature = |before: &[Value]| blake3::hash(json!(before).to_string().as_bytes());
        self.refuse_sampling()?;
        refuse_if(
            limit > 64_000,
            &format!(
                "max_tokens: {limit} > 64000, which is the maximum allowed number of output tokens"
            ),
        )?;
        refuse_if(
            limit > 21_333 && !is_streamed,
            "The reply may take too long.",
        )?;
        refuse_if(
            ["any", "tool"]
                .map(Value::from)
                .contains(&body["tool_choice"]["type"]),
            r#"tool_choice: type "tool" and "any" are not supported for this model."#,
        )?;
        refuse_if(
            body["output_config"]
                .to_string()
                .contains(r#""maxLength":"#),
            "output_config.format.schema: the property maxLength is not supported",
        )?;
        for (index, message) in messages.iter().enumerate() {
            for block in message["content"].as_array().unwrap() {
                refuse_if(
                    block["text"]
                        .as_str()
                        .is_some_and(|it| it.trim().is_empty()),
                    "messages: text content blocks must contain non-whitespace text",
                )?;
                refuse_if(
                    block["type"] == "thinking"
                        && block["signature"] != signature(&messages[..index]).to_string(),
                    "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
                )?;
            }
        }

        let (thought, sealed) = (
            format!("sealed-{}", self.number),
            signature(messages).to_string(),
        );
        let mut blocks = vec![(
            json!({"type": "thinking", "thinking": thought, "signature": sealed}),
            json!({"type": "thinking", "thinking": "", "signature": ""}),
            vec![
                json!({"type": "thinking_delta", "thinking": thought}),
                json!({"type": "signature_delta", "signature": sealed}),
            ],
        )];
        let id = format!("toolu_{}", self.number);
        let reason = match &self.said {
            None => "max_tokens",
            Some(Say::Text(text)) => {
                let delta = |half| json!({"type": "text_delta", "text": half});
                let [whole, empty] = [text, ""].map(|text| json!({"type": "text", "text": text}));
                blocks.push((whole, empty, halves(text).map(delta).into()));
                "end_turn"
            }
            Some(Say::Call(name, input)) => {
                let delta = |half| json!({"type": "input_json_delta", "partial_json": half});
                let call =
                    |input| json!({"type": "tool_use", "id": id, "name": name, "input": input});
                let deltas = halves(&input.to_string()).map(delta).into();
                blocks.push((call(input.clone()), call(json!({})), deltas));
                "tool_use"
            }
        };
        let output_tokens = self.reasoning + self.visible();
        if !is_streamed {
            let content = Value::from_iter(blocks.into_iter().map(|(whole, ..)| whole));
            let usage = json!({"input_tokens": PROMPT_TOKENS, "output_tokens": output_tokens});
            let message = json!({"content": content, "stop_reason": reason, "usage": usage});
            return Ok(respond(200, &[], message));
        }
        let usage = json!({"input_tokens": PROMPT_TOKENS, "output_tokens": 1});
        let mut all = vec![
            json!({"type": "message_start", "message": {"content": [], "usage": usage}}),
            json!({"type": "ping"}),
        ];
        for (index, (_, start, deltas)) in blocks.into_iter().enumerate() {
            all.push(
                json!({"type": "content_block_start", "index": index, "content_block": start}),
            );
            let delta = |it| json!({"type": "content_block_delta", "index": index, "delta": it});
            all.extend(deltas.into_iter().map(delta));
            all.push(json!({"type": "content_block_stop", "index": index}));
        }
        let usage = json!({"input_tokens": null, "output_tokens": output_tokens});
        all.extend([
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ]);
        Ok(events(&all))
    }
}

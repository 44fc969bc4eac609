//! A conversation with tools and pictures as a body of Chat Completions, and the calls in a reply.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use vlrig_media::encode_jpeg;
use vlrig_models::{Error, Image, Part, Request, Result, Sampling, ToolCall, ToolChoice, Turn};

use super::{Shape, estimate_tokens, openai};

/// OpenAI shrinks larger pictures to this itself.
const LONGEST_SIDE: u32 = 2048;
const JPEG_QUALITY: u8 = 92;
/// A guess at an image's tokens, since each service counts them in its own way.
const IMAGE_TOKENS: u64 = 1000;
const MOST_STOP_STRINGS: usize = 4;

/// The fields that a server may refuse, as reasoning models refuse most of them.
pub(super) const SAMPLING_FIELDS: [&str; 9] = [
    "temperature",
    "top_p",
    "top_k",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "seed",
    "stop",
    "parallel_tool_calls",
];

/// All of the body that does not depend on its [`Shape`].
pub(super) fn body(model: &str, request: &Request, is_official: bool) -> Result<Value> {
    let mut body = sampling(&request.sampling, is_official);
    body["model"] = model.into();
    body["messages"] = messages(&request.turns())?.into();
    body["stream"] = false.into();
    if let Some(schema) = &request.sampling.schema {
        let format = json!({"name": "reply", "schema": schema});
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    if !request.tools.is_empty() {
        body["tools"] = request
            .tools
            .iter()
            .map(|tool| tool.declaration())
            .collect();
        body["tool_choice"] = match &request.tool_choice {
            ToolChoice::Named(name) => json!({"type": "function", "function": {"name": name}}),
            other => json!(other),
        };
        if !request.parallel_calls {
            body["parallel_tool_calls"] = false.into();
        }
    }
    Ok(body)
}

pub(super) fn shaped(body: &Value, max_tokens: usize, shape: Shape) -> Value {
    let mut body = body.as_object().cloned().unwrap_or_default();
    body.retain(|field, _| !shape.refused_fields().any(|refused| refused == field));
    body.insert(shape.limit_field().into(), max_tokens.into());
    body.into()
}

fn sampling(sampling: &Sampling, is_official: bool) -> Value {
    // By way of its text, or 0.7 would be sent as 0.699999988079071.
    let number = |number: f32| json!(number.to_string().parse::<f64>().ok());
    let (drawn, stops) = (sampling.temperature > 0.0, sampling.stop.len());
    let (presence, repetition) = (sampling.presence_penalty, sampling.repetition_penalty);
    let frequency = sampling.frequency_penalty;
    let fields = [
        ("temperature", number(sampling.temperature), true),
        (
            "top_p",
            number(sampling.top_p),
            drawn && sampling.top_p < 1.0,
        ),
        ("seed", json!(sampling.seed), drawn),
        ("presence_penalty", number(presence), presence != 0.0),
        ("frequency_penalty", number(frequency), frequency != 0.0),
        (
            "stop",
            json!(sampling.stop),
            (1..=MOST_STOP_STRINGS).contains(&stops),
        ),
        // These two are not OpenAI's, but servers of open models take them.
        (
            "top_k",
            json!(sampling.top_k),
            !is_official && drawn && sampling.top_k > 0,
        ),
        (
            "repetition_penalty",
            number(repetition),
            !is_official && repetition != 1.0,
        ),
    ];
    (fields.into_iter().filter(|(.., is_set)| *is_set))
        .map(|(name, value, _)| (name, value))
        .collect()
}

fn messages(turns: &[Turn]) -> Result<Vec<Value>> {
    // A tool's message holds only text, so its pictures follow the last result as the user's.
    let (mut messages, mut pictures) = (Vec::new(), Vec::new());
    for (index, turn) in turns.iter().enumerate() {
        messages.push(match turn {
            Turn::System(text) => json!({"role": "system", "content": text}),
            Turn::User(parts) => json!({"role": "user", "content": content(parts)?}),
            Turn::Assistant { text, calls } if calls.is_empty() => {
                json!({"role": "assistant", "content": text})
            }
            Turn::Assistant { text, calls } => {
                let call = |call: &ToolCall| {
                    let function =
                        json!({"name": call.name, "arguments": call.arguments.to_string()});
                    json!({"id": call.id, "type": "function", "function": function})
                };
                let (text, calls) = ((!text.is_empty()).then_some(text), calls.iter().map(call));
                json!({"role": "assistant", "content": text, "tool_calls": Value::from_iter(calls)})
            }
            Turn::Tool {
                call_id,
                name,
                parts,
            } => {
                let (texts, others): (Vec<_>, Vec<_>) =
                    (parts.iter().cloned()).partition(|part| matches!(part, Part::Text(_)));
                if !others.is_empty() {
                    pictures.push(Part::Text(format!("Result of {name}:")));
                    pictures.extend(others);
                }
                json!({"role": "tool", "tool_call_id": call_id, "content": content(&texts)?})
            }
            _ => return Err(Error::Request("a hosted model takes no such turn".into())),
        });
        if !pictures.is_empty() && !matches!(turns.get(index + 1), Some(Turn::Tool { .. })) {
            let content = content(&std::mem::take(&mut pictures))?;
            messages.push(json!({"role": "user", "content": content}));
        }
    }
    Ok(messages)
}

/// Plain text, which every server takes, or blocks if there are images.
fn content(parts: &[Part]) -> Result<Value> {
    let (mut blocks, mut text) = (Vec::new(), String::new());
    let text_block =
        |text: String| (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
    for part in parts {
        if let Part::Text(more) = part {
            text += more;
        }
        for image in images_of(part) {
            blocks.extend(text_block(std::mem::take(&mut text)));
            blocks.push(openai::image_block(&jpeg(image)?));
        }
    }
    if blocks.is_empty() {
        return Ok(text.into());
    }
    blocks.extend(text_block(text));
    Ok(blocks.into())
}

fn images_of(part: &Part) -> &[Image] {
    match part {
        Part::Image(image) => std::slice::from_ref(image),
        Part::Video(frames) => frames,
        _ => &[],
    }
}

fn jpeg(image: &Image) -> Result<Vec<u8>> {
    encode_jpeg(&image.shrunk_to(LONGEST_SIDE).pixels()?, JPEG_QUALITY)
        .map_err(|error| Error::Request(format!("cannot send an image: {error}")))
}

pub(super) fn estimate_prompt(request: &Request) -> u64 {
    let of_part = |part: &Part| match part {
        Part::Text(text) => estimate_tokens(text),
        other => IMAGE_TOKENS * images_of(other).len() as u64,
    };
    let of_turn = |turn: &Turn| match turn {
        Turn::System(text) => estimate_tokens(text),
        Turn::User(parts) | Turn::Tool { parts, .. } => parts.iter().map(of_part).sum(),
        Turn::Assistant { text, calls } => estimate_reply(text, calls),
        _ => 0,
    };
    let tools = request.tools.iter();
    let tools = tools.map(|tool| estimate_tokens(&tool.declaration().to_string()));
    request.turns().iter().map(of_turn).chain(tools).sum()
}

pub(super) fn estimate_reply(text: &str, calls: &[ToolCall]) -> u64 {
    let calls = calls
        .iter()
        .map(|call| estimate_tokens(&json!(call).to_string()));
    estimate_tokens(text) + calls.sum::<u64>()
}

/// The calls of a reply's message that can be read, and what is wrong with the first that cannot.
/// `salt` sets the ids that we supply apart from those of other turns.
pub(super) fn calls(message: &Value, salt: usize) -> (Vec<ToolCall>, Option<String>) {
    let (mut calls, mut problem, mut ids) = (Vec::new(), None, HashSet::new());
    let listed = message["tool_calls"].as_array().into_iter().flatten();
    for (index, call) in listed.enumerate() {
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

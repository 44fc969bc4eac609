//! The engine's conversation with tools and pictures as a request of Chat Completions, and its size.

use serde_json::{Map, Value, json};
use vlrig_media::encode_jpeg;
use vlrig_models::{Error, Image, Part, Request, Result, Sampling, ToolCall, ToolChoice, Turn};

use crate::wire::openai::{self, ChatMessage, ChatRequest};
use crate::wire::{Block, Content, estimate_tokens};

/// OpenAI shrinks larger pictures to this itself.
const MAX_SIDE: u32 = 2048;
const JPEG_QUALITY: u8 = 92;
/// A guess at an image's tokens, since each service counts them in its own way.
const IMAGE_TOKENS: u64 = 1000;
const MAX_STOP_STRINGS: usize = 4;

pub fn chat_request<'a>(
    model: &'a str,
    request: &Request,
    is_official: bool,
) -> Result<ChatRequest<'a>> {
    let mut options = sampling(&request.sampling, is_official);
    let mut set = |field: &str, value| options.insert(field.into(), value);
    if let Some(schema) = &request.sampling.schema {
        let format = json!({"name": "reply", "schema": schema});
        set(
            "response_format",
            json!({"type": "json_schema", "json_schema": format}),
        );
    }
    if !request.tools.is_empty() {
        let tools = request.tools.iter().map(|tool| tool.declaration());
        set("tools", tools.collect());
        let choice = match &request.tool_choice {
            ToolChoice::Named(name) => json!({"type": "function", "function": {"name": name}}),
            other => json!(other),
        };
        set("tool_choice", choice);
        if !request.parallel_calls {
            set("parallel_tool_calls", false.into());
        }
    }
    Ok(ChatRequest {
        model,
        messages: messages(&request.turns())?,
        max_tokens: request.max_tokens,
        options,
    })
}

fn sampling(sampling: &Sampling, is_official: bool) -> Map<String, Value> {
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
            (1..=MAX_STOP_STRINGS).contains(&stops),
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
        .map(|(name, value, _)| (name.into(), value))
        .collect()
}

fn messages(turns: &[Turn]) -> Result<Vec<ChatMessage>> {
    // A tool's message holds only text, so its pictures follow the last result as the user's.
    let (mut messages, mut pictures) = (Vec::new(), Vec::new());
    for (index, turn) in turns.iter().enumerate() {
        messages.push(match turn {
            Turn::System(text) => ChatMessage::System {
                content: text.clone(),
            },
            Turn::User(parts) => ChatMessage::User {
                content: content(parts)?,
            },
            Turn::Assistant { text, calls } => ChatMessage::Assistant {
                content: (calls.is_empty() || !text.is_empty()).then(|| text.clone()),
                tool_calls: calls.iter().map(openai::tool_call).collect(),
            },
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
                ChatMessage::Tool {
                    tool_call_id: call_id.clone(),
                    content: content(&texts)?,
                }
            }
            _ => return Err(Error::Request("a hosted model takes no such turn".into())),
        });
        if !pictures.is_empty() && !matches!(turns.get(index + 1), Some(Turn::Tool { .. })) {
            let content = content(&std::mem::take(&mut pictures))?;
            messages.push(ChatMessage::User { content });
        }
    }
    Ok(messages)
}

fn content(parts: &[Part]) -> Result<Content> {
    let (mut blocks, mut text) = (Vec::new(), String::new());
    let text_block = |text: String| (!text.is_empty()).then_some(Block::Text { text });
    for part in parts {
        if let Part::Text(more) = part {
            text += more;
        }
        for image in part.images() {
            blocks.extend(text_block(std::mem::take(&mut text)));
            blocks.push(openai::image_block(&jpeg(image)?));
        }
    }
    if blocks.is_empty() {
        return Ok(Content::Text(text));
    }
    blocks.extend(text_block(text));
    Ok(Content::Blocks(blocks))
}

fn jpeg(image: &Image) -> Result<Vec<u8>> {
    encode_jpeg(&image.shrunk_to(MAX_SIDE).pixels()?, JPEG_QUALITY)
        .map_err(|error| Error::Request(format!("cannot send an image: {error}")))
}

pub fn estimate_prompt(request: &Request) -> u64 {
    let of_part = |part: &Part| match part {
        Part::Text(text) => estimate_tokens(text),
        other => IMAGE_TOKENS * other.images().len() as u64,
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

pub fn estimate_reply(text: &str, calls: &[ToolCall]) -> u64 {
    let calls = calls
        .iter()
        .map(|call| estimate_tokens(&json!(call).to_string()));
    estimate_tokens(text) + calls.sum::<u64>()
}

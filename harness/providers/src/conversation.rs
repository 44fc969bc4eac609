//! The engine's conversation with tools and pictures as a hosted model's prompt, and its size.

use serde_json::{Map, Value, json};
use vlrig_media::encode_jpeg;
use vlrig_models::{Error, Part, Request, Result, Sampling, ToolCall, Turn};

use crate::endpoint::{Endpoint, Protocol};
use crate::signatures::Signatures;
use crate::wire::{self, Prompt, estimate_tokens};

const JPEG_QUALITY: u8 = 92;
/// A guess at an image's tokens, since each service counts them in its own way.
const IMAGE_TOKENS: u64 = 1000;
const MAX_STOP_STRINGS: usize = 4;
/// A context that has no room for a reply this long counts as full.
const MIN_REPLY_TOKENS: usize = 1024;

pub fn prompt(request: &Request, endpoint: &Endpoint, signatures: &Signatures) -> Result<Prompt> {
    let max_side = match endpoint.protocol {
        // OpenAI shrinks larger pictures to this itself.
        Protocol::OpenAi => 2048,
        // Anthropic refuses larger ones in a request that has many.
        Protocol::Anthropic => 2000,
    };
    let turn = |(position, turn): (usize, Turn)| {
        Ok(match turn {
            Turn::System(text) => wire::Turn::System(text),
            Turn::User(parts) => wire::Turn::User(encode(&parts, max_side)?),
            Turn::Assistant { text, calls } => {
                wire::Turn::Assistant(signatures.restore(position, &text, &calls))
            }
            Turn::Tool {
                call_id,
                name,
                parts,
            } => wire::Turn::Tool {
                call_id,
                name,
                parts: encode(&parts, max_side)?,
            },
            _ => return Err(Error::Request("a hosted model takes no such turn".into())),
        })
    };
    let turns = request.turns().into_iter().enumerate().map(turn);
    Ok(Prompt {
        turns: turns.collect::<Result<_>>()?,
        tools: request.tools.clone(),
        tool_choice: request.tool_choice.clone(),
        parallel_calls: request.parallel_calls,
        schema: request.sampling.schema.clone(),
        sampling: sampling(&request.sampling, endpoint.is_official),
        max_tokens: request.max_tokens,
        min_tokens: request.max_tokens.min(MIN_REPLY_TOKENS),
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

/// Neighbouring texts are joined.
fn encode(parts: &[Part], max_side: u32) -> Result<Vec<wire::Part>> {
    let mut encoded = Vec::new();
    for part in parts {
        match (part, encoded.last_mut()) {
            (Part::Text(more), Some(wire::Part::Text(text))) => text.push_str(more),
            (Part::Text(text), _) if !text.is_empty() => {
                encoded.push(wire::Part::Text(text.clone()));
            }
            _ => {}
        }
        for image in part.images() {
            let jpeg = encode_jpeg(&image.shrunk_to(max_side).pixels()?, JPEG_QUALITY)
                .map_err(|error| Error::Request(format!("cannot send an image: {error}")))?;
            encoded.push(wire::Part::Jpeg(jpeg));
        }
    }
    Ok(encoded)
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

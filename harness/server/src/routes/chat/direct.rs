//! The bare model: the whole conversation and its tools go to the engine, with no script.

use axum::http::StatusCode;
use serde_json::{Value, json};
use vlrig_media::Media;
use vlrig_models::{Delta, Engine, Error, Finish, Generation, Image, Part, Request, Turn};

use super::messages::Message;
use super::progress::ProgressReporter;
use super::request::ChatRequest;
use super::response::{Answer, Choice, Update, Usage};
use crate::content::ContentPart;
use crate::media::RequestMedia;
use crate::queue::ResponseSender;
use crate::response::{ApiError, Result};
use crate::state::AppState;

pub fn answer(
    state: &AppState,
    chat: &ChatRequest,
    files: &mut RequestMedia,
    sender: &ResponseSender<Update>,
) -> Result<Answer> {
    let engine = &state.engine.with_cancellation(sender.cancellation.clone());
    let mut request = chat.settings.clone();
    let shown;
    (request.history, shown) = turns(state, &chat.messages, files)?;
    request.check()?;
    let reporter = ProgressReporter::new(chat, sender);
    reporter.showing(&shown, &[]);

    // All begin before any is waited for, so that they share their steps and their prompt.
    let mut tickets = Vec::new();
    for _ in 0..chat.choices {
        let ticket = engine.start_generating(&request);
        tickets.push(ticket.map_err(|error| refusal(engine, &request, error))?);
        request.sampling.seed = request.sampling.seed.wrapping_add(1);
    }
    // Until then, a picture that cannot be decoded can still be refused with a status.
    tickets[0].wait_for_images()?;
    sender.send(Update::Began);

    let mut replies = Vec::new();
    for (choice, ticket) in tickets.into_iter().enumerate() {
        let mut send = |delta: Delta| {
            let logprob = (chat.logprobs)
                .then(|| logprob(engine, (delta.token_id, delta.logprob), &delta.top_logprobs));
            if logprob.is_some() || !delta.text.is_empty() {
                sender.send(Update::Text {
                    choice,
                    text: delta.text,
                    logprob,
                });
            }
        };
        let reply = match chat.stream {
            Some(_) => ticket.follow(&mut send),
            None => ticket.wait(),
        };
        replies.push(reply?);
    }

    let usage = &replies[0].usage;
    let tokens = Usage {
        prompt: usage.prompt_token_ids.len(),
        visual: usage.visual_tokens,
        cached: match usage.cached {
            true => usage.prompt_token_ids.len(),
            false => usage.reused_tokens,
        },
        completion: replies.iter().map(|reply| reply.token_ids.len()).sum(),
    };
    let mut warnings = files.warnings();
    warnings.extend(replies.iter().filter_map(|reply| reply.malformed.clone()));
    let wants_logprobs = chat.logprobs && chat.stream.is_none();
    let choice = |reply: Generation| Choice {
        logprobs: wants_logprobs.then(|| logprobs(engine, &reply)),
        truncated: reply.finish == Finish::Length,
        text: reply.text,
        calls: reply.calls,
    };
    Ok(Answer {
        choices: replies.into_iter().map(choice).collect(),
        tokens,
        extras: json!({ "warnings": warnings }),
    })
}

/// Clients shorten their conversation when they see OpenAI's code for one that is too long.
fn refusal(engine: &Engine, request: &Request, error: Error) -> ApiError {
    let overflows =
        || Ok::<_, Error>(engine.count_tokens(request)?.tokens >= engine.context_tokens()?);
    if error.is_request_fault() && overflows().unwrap_or(false) {
        ApiError::new(StatusCode::BAD_REQUEST, "context_length_exceeded", error).about("messages")
    } else {
        error.into()
    }
}

/// The conversation as the engine takes it, and every image in it.
fn turns(
    state: &AppState,
    messages: &[Message],
    files: &mut RequestMedia,
) -> Result<(Vec<Turn>, Vec<Image>)> {
    let media = messages.iter().flat_map(|message| match message {
        Message::User(content) | Message::Tool(_, content) => content.as_slice(),
        _ => &[],
    });
    let mut sources = Vec::new();
    for part in media {
        let ContentPart::Media(reference) = part else {
            continue;
        };
        let source = files.open(reference)?;
        if let Media::Sound(_) = source.media() {
            let problem = "the model takes no sound; use a harness that listens, such as emotion";
            return Err(ApiError::invalid(&reference.param, problem));
        }
        sources.push(source);
    }

    // As in a harness, the videos share what the pictures leave of K; but each shows something.
    let is_video = |source: &&vlrig_models::Source| matches!(source.media(), Media::Video(_));
    let mut videos = sources.iter().filter(is_video).count();
    let mut spare = state.max_frames.saturating_sub(sources.len() - videos);
    let (mut parts, mut shown) = (Vec::new(), Vec::new());
    for source in &sources {
        if is_video(&source) {
            let max = spare.div_ceil(videos).max(1);
            let frames = state.engine.sample_frames(source, max)?;
            (spare, videos) = (spare.saturating_sub(frames.len()), videos - 1);
            shown.extend_from_slice(&frames);
            parts.push(Part::Video(frames));
        } else {
            shown.extend(source.image(0));
            parts.extend(source.image(0).map(Part::Image));
        }
    }

    let mut media = parts.into_iter();
    let mut parts = |content: &[ContentPart]| {
        let part = |part: &ContentPart| match part {
            ContentPart::Text(text) => Some(Part::Text(text.clone())),
            ContentPart::Media(_) => media.next(),
        };
        content.iter().filter_map(part).collect()
    };
    let turn = |message: &Message| match message {
        Message::System(text) => Turn::System(text.clone()),
        Message::User(content) => Turn::User(parts(content)),
        Message::Assistant(text, calls) => Turn::Assistant {
            text: text.clone(),
            calls: calls.clone(),
        },
        Message::Tool(call, content) => Turn::Tool {
            call_id: call.id.clone(),
            name: call.name.clone(),
            parts: parts(content),
        },
    };
    Ok((messages.iter().map(turn).collect(), shown))
}

fn logprobs(engine: &Engine, reply: &Generation) -> Vec<Value> {
    let entry = |(step, (&id, &value))| {
        let likeliest = reply.top_logprobs.get::<usize>(step);
        logprob(engine, (id, value), likeliest.map_or(&[], Vec::as_slice))
    };
    let chosen = reply.token_ids.iter().zip(&reply.logprobs);
    chosen.enumerate().map(entry).collect()
}

fn logprob(engine: &Engine, chosen: (u32, f32), likeliest: &[(u32, f32)]) -> Value {
    let describe = |(id, logprob): (u32, f32)| {
        let bytes = engine.token_bytes(id).unwrap_or_default();
        // JSON has no infinity, and this is OpenAI's stand-in for it.
        let logprob = logprob.max(-9999.0);
        json!({ "token": String::from_utf8_lossy(&bytes), "logprob": logprob, "bytes": bytes })
    };
    let mut entry = describe(chosen);
    entry["top_logprobs"] = likeliest.iter().copied().map(describe).collect();
    entry
}

//! `POST /v1/chat/completions`.

mod direct;
mod harnessed;
mod messages;
mod options;
mod progress;
#[cfg(test)]
mod properties;
mod request;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::Server;
use super::body::json_response;
use super::failure::Result;
use super::media::Shelf;
use super::models::Target;
use super::queue::{Outlet, Results};
pub use progress::relay;
use request::Chat;
use wire::{Envelope, Update};

pub async fn post(State(server): State<Arc<Server>>, request: Request) -> Result<Response> {
    let shared = server.clone();
    let read = move |fields| {
        let models = &shared.models;
        Chat::read(fields, |name| models.chat(name), models.max_tokens())
    };
    let (place, chat) = server.queue.admit(request, read).await?;
    let (envelope, shared) = (Envelope::new(&chat), server.clone());
    let mut updates = (server.queue).run(place, move |outlet| answer(&shared, &chat, outlet));

    // Until the first update a failure can still have a status of its own.
    let mut update = updates.next().await?;
    if envelope.stream.is_some() {
        return Ok(stream(envelope, update, updates));
    }
    loop {
        if let Update::Done(answer) = update {
            return Ok(json_response(&envelope.completion(answer)));
        }
        update = updates.next().await?;
    }
}

fn answer(server: &Arc<Server>, chat: &Chat, outlet: &Outlet<Update>) -> Result<Update> {
    let mut shelf = Shelf::new(server);
    let answer = match &chat.target {
        Target::Direct => direct::answer(server, chat, &mut shelf, outlet),
        Target::Harness(name) => harnessed::answer(server, name, chat, &mut shelf, outlet),
    };
    let answer = answer.map_err(|failure| shelf.blame(failure));
    if !outlet.is_abandoned() {
        server.note(chat.target.name(), answer.as_ref().err());
    }
    answer.map(Update::Done)
}

/// Ends with `[DONE]`, or with an error in its place.
fn stream(envelope: Envelope, first: Update, updates: Results<Update>) -> Response {
    let rest = stream::unfold(Some(updates), async |updates| {
        let mut updates = updates?;
        let update = updates.next().await;
        let goes_on = !matches!(update, Err(_) | Ok(Update::Done(_)));
        Some((update, goes_on.then_some(updates)))
    });
    let event = |value: &Value| Event::default().data(value.to_string());
    let opening: Vec<_> = envelope.opening().iter().map(event).collect();
    let events = stream::iter([Ok(first)])
        .chain(rest)
        .flat_map(move |update| {
            let done =
                matches!(update, Ok(Update::Done(_))).then(|| Event::default().data("[DONE]"));
            let chunks = update.map_or_else(
                |failure| vec![failure.body()],
                |update| envelope.chunks(update),
            );
            stream::iter(Vec::from_iter(chunks.iter().map(event).chain(done)))
        });
    let events = stream::iter(opening).chain(events).map(Ok::<_, Infallible>);
    Sse::new(events)
        .keep_alive(KeepAlive::default())
        .into_response()
}

//! Tells a client that asked for it what the model is being shown, and each call and step.

use std::cell::RefCell;
use std::collections::HashSet;

use serde_json::{Value, json};
use vlrig_models::{Digest, Event, Image};
use vlrig_runtime::Progress;

use super::request::Chat;
use super::wire::Update;
use crate::serve::queue::Outlet;
use crate::serve::thumbnail;

/// Bounds the decoding done for one answer, and what a client that stops reading leaves in memory.
const MOST_THUMBNAILS: usize = 500;

thread_local! {
    /// The engine has one observer for all requests, and calls it on the thread of the one concerned.
    static FOLLOWER: RefCell<Option<Outlet<Update>>> = const { RefCell::new(None) };
}

/// Passes on how far a long task of the engine's has come, such as embedding a video.
pub fn relay(event: &Event) {
    FOLLOWER.with_borrow(|follower| {
        if let (
            Some(outlet),
            Event::Progress {
                task, done, total, ..
            },
        ) = (follower, event)
        {
            let event = json!({ "event": "working", "task": task, "done": done, "total": total });
            outlet.send(Update::Progress(event));
        }
    });
}

pub struct Reporter<'a> {
    /// `None` if the client did not ask.
    outlet: Option<&'a Outlet<Update>>,
    /// An agent shows the model all of its pictures again in each turn.
    sent: RefCell<HashSet<Digest>>,
}

impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        FOLLOWER.set(None);
    }
}

impl<'a> Reporter<'a> {
    pub fn new(chat: &Chat, outlet: &'a Outlet<Update>) -> Self {
        let is_wanted = chat.stream.is_some_and(|stream| stream.progress);
        FOLLOWER.set(is_wanted.then(|| outlet.clone()));
        Self {
            outlet: is_wanted.then_some(outlet),
            sent: RefCell::default(),
        }
    }

    pub fn report(&self, progress: Progress) {
        match progress {
            Progress::Showing(images) => self.showing(images),
            Progress::Called(call) => self.send(&[], || {
                json!({
                    "event": "called",
                    "phase": call.phase,
                    "prompt": call.prompt,
                    "reply": call.reply,
                    "scores": call.scores,
                    "prompt_tokens": call.prompt_tokens,
                    "cached": call.cached,
                    "seconds": call.seconds,
                })
            }),
            Progress::Stepped(step) => self.send(&step.images, || {
                json!({
                    "event": "step",
                    "title": step.title,
                    "input": step.input,
                    "text": step.text,
                    "failed": step.failed,
                })
            }),
            _ => {}
        }
    }

    pub fn showing(&self, images: &[Image]) {
        if !images.is_empty() {
            self.send(images, || json!({ "event": "showing" }));
        }
    }

    fn send(&self, images: &[Image], describe: impl FnOnce() -> Value) {
        let Some(outlet) = self.outlet else {
            return;
        };
        let wanted = images.iter().take_while(|_| !outlet.is_abandoned());
        let images = wanted.map(|image| {
            let mut sent = self.sent.borrow_mut();
            match sent.len() < MOST_THUMBNAILS && sent.insert(image.digest()) {
                true => thumbnail::describe(image),
                false => thumbnail::outline(image),
            }
        });
        let mut event = describe();
        event["images"] = images.collect();
        outlet.send(Update::Progress(event));
    }
}

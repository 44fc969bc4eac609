//! Tells a client that asked for it what the model is being shown, and each call and step.

use std::cell::RefCell;
use std::collections::HashSet;

use serde_json::{Value, json};
use vlrig_models::{Digest, Event, Image};
use vlrig_runtime::Progress;

use super::request::ChatRequest;
use super::response::Update;
use crate::media::thumbnail;
use crate::queue::ResponseSender;

/// Bounds the decoding done for one answer, and what a client that stops reading leaves in memory.
const MAX_THUMBNAILS: usize = 500;

thread_local! {
    /// The engine has one observer for all requests, and calls it on the thread of the one concerned.
    static LISTENER: RefCell<Option<ResponseSender<Update>>> = const { RefCell::new(None) };
}

/// Passes on how far a long task of the engine's has come, such as embedding a video.
pub fn relay_progress(event: &Event) {
    LISTENER.with_borrow(|listener| {
        if let (
            Some(sender),
            Event::Progress {
                task, done, total, ..
            },
        ) = (listener, event)
        {
            let event = json!({ "event": "working", "task": task, "done": done, "total": total });
            sender.send(Update::Progress(event));
        }
    });
}

pub struct ProgressReporter<'a> {
    /// `None` if the client did not ask.
    sender: Option<&'a ResponseSender<Update>>,
    /// An agent shows the model all of its pictures again in each turn.
    sent: RefCell<HashSet<Digest>>,
}

impl Drop for ProgressReporter<'_> {
    fn drop(&mut self) {
        LISTENER.set(None);
    }
}

impl<'a> ProgressReporter<'a> {
    pub fn new(chat: &ChatRequest, sender: &'a ResponseSender<Update>) -> Self {
        let is_wanted = chat.stream.is_some_and(|stream| stream.progress);
        LISTENER.set(is_wanted.then(|| sender.clone()));
        Self {
            sender: is_wanted.then_some(sender),
            sent: RefCell::default(),
        }
    }

    pub fn report(&self, progress: Progress) {
        match progress {
            Progress::Showing(images, media) => self.showing(images, media),
            Progress::Called(call) => self.send(&[], &[], || {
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
            Progress::Stepped(step) => self.send(&step.images, &step.image_media, || {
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

    /// `media` has the position of each image's file, as far as it is known.
    pub fn showing(&self, images: &[Image], media: &[Option<usize>]) {
        if !images.is_empty() {
            self.send(images, media, || json!({ "event": "showing" }));
        }
    }

    fn send(&self, images: &[Image], media: &[Option<usize>], describe: impl FnOnce() -> Value) {
        let Some(sender) = self.sender else {
            return;
        };
        let wanted = images
            .iter()
            .take_while(|_| !sender.cancellation.is_cancelled());
        let images = wanted.enumerate().map(|(place, image)| {
            let mut sent = self.sent.borrow_mut();
            let mut description = match sent.len() < MAX_THUMBNAILS && sent.insert(image.digest()) {
                true => thumbnail::describe(image),
                false => thumbnail::outline(image),
            };
            description["medium"] = json!(media.get(place));
            description
        });
        let mut event = describe();
        event["images"] = images.collect();
        sender.send(Update::Progress(event));
    }
}

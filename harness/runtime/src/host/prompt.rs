//! What every request to the vision-language model shares: its parts are checked against the frame
//! budget K, and it is recorded as a [`Call`].

use std::time::Instant;

use serde::Deserialize;
use vlrig_models::{Finish, Image, Part, Usage};

use super::Host;
use super::error::HostError;
use super::handles::{HandleId, Handles, Origin};
use crate::model::{Completion, Model};
use crate::trace::{Call, Event};
use crate::watch::Progress;

/// A part of a message, as a script gives it.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptPart {
    Text(String),
    Image(HandleId),
    Video(HandleId),
}

/// What a request's images leave of K, for its whole videos to share.
pub struct FrameBudget {
    spare: usize,
    videos: usize,
    /// One for each image that it has resolved.
    pub origins: Vec<Origin>,
}

impl FrameBudget {
    pub fn new<'a>(
        parts: impl IntoIterator<Item = &'a PromptPart>,
        k: usize,
    ) -> Result<Self, HostError> {
        let (mut images, mut videos) = (0, 0);
        for part in parts {
            images += usize::from(matches!(part, PromptPart::Image(_)));
            videos += usize::from(matches!(part, PromptPart::Video(_)));
        }
        if images + videos > k {
            return Err(HostError::OverLimit(format!(
                "a request with {} images exceeds the frame budget of K = {k}; show fewer, or raise --frames",
                images + videos
            )));
        }
        let spare = k - images;
        Ok(Self {
            spare,
            videos,
            origins: Vec::new(),
        })
    }

    /// Looks up the handles of some of the parts that it was made for, and samples their videos.
    pub fn resolve(
        &mut self,
        parts: Vec<PromptPart>,
        handles: &Handles,
        model: &Model,
    ) -> Result<Vec<Part>, HostError> {
        let part = |part| {
            Ok(match part {
                PromptPart::Text(text) => Part::Text(text),
                PromptPart::Image(id) => {
                    self.origins.push(handles.origin(id));
                    Part::Image(handles.image(id)?.clone())
                }
                PromptPart::Video(id) => {
                    let (source, _) = handles.video(id)?;
                    let frames = model.sample_frames(source, self.spare.div_ceil(self.videos))?;
                    self.spare -= frames.len();
                    self.videos -= 1;
                    self.origins.extend(vec![handles.origin(id); frames.len()]);
                    Part::Video(frames)
                }
            })
        };
        parts.into_iter().map(part).collect()
    }
}

pub fn token_limit(host: &Host, asked: Option<usize>) -> usize {
    asked.unwrap_or(usize::MAX).min(host.protocol.max_tokens)
}

/// The record of a request that the model is working on.
pub struct OpenCall {
    call: Call,
    started: Instant,
}

impl OpenCall {
    /// Tells the watcher which images `parts` show, and then submits the request. `origins` has
    /// one for each of those images.
    pub fn start<'a, T>(
        host: &Host,
        parts: impl IntoIterator<Item = &'a Part>,
        origins: &[Origin],
        submit: impl FnOnce() -> vlrig_models::Result<T>,
    ) -> Result<(Self, T), HostError> {
        let parts = Vec::from_iter(parts);
        let shown = Vec::from_iter(parts.iter().flat_map(|part| part.images()).cloned());
        let media = Vec::from_iter(origins.iter().map(Origin::medium));
        host.watch.tell(Progress::Showing(&shown, &media));
        let text = || Vec::from_iter(parts.iter().map(|part| text_of(part))).concat();
        let mut call = Call {
            phase: host.phase,
            prompt: String::new(),
            reply: String::new(),
            prompt_tokens: 0,
            reply_tokens: 0,
            visual_tokens: 0,
            reused_tokens: 0,
            frame_times: Vec::new(),
            frame_media: Vec::new(),
            sheet_times: Vec::new(),
            sheet_media: Vec::new(),
            picture_media: Vec::new(),
            quotes: host.handles.passages.quoted_in(text, &host.asked),
            token_ids: Vec::new(),
            logprobs: Vec::new(),
            scores: Vec::new(),
            cached: false,
            finish_reason: Finish::Stop,
            seconds: 0.0,
        };
        for (image, origin) in shown.iter().zip(origins) {
            add_shown(&mut call, image, origin);
        }
        let started = Instant::now();
        let call = Self { call, started };
        let submitted = submit().map_err(|error| call.blame(host, error.into()))?;
        Ok((call, submitted))
    }

    /// How many frames a built-in harness shows, and how large, is up to the settings.
    pub fn blame(&self, host: &Host, error: HostError) -> HostError {
        match error {
            HostError::Refused(reason) if host.is_built_in && !self.call.frame_times.is_empty() => {
                HostError::Misconfigured(reason)
            }
            other => other,
        }
    }

    pub fn record_reply(
        mut self,
        host: &mut Host,
        prompt: String,
        reply: String,
        completion: &Completion,
    ) {
        self.call.reply = reply;
        self.call.prompt_tokens = completion.prompt_tokens;
        self.call.reply_tokens = completion.reply_tokens;
        self.call.finish_reason = completion.finish;
        let local = completion.local.as_ref();
        if let Some(generation) = local {
            self.call.token_ids.clone_from(&generation.token_ids);
            self.call.logprobs.clone_from(&generation.logprobs);
        }
        self.record(host, prompt, local.map(|generation| &generation.usage));
    }

    pub fn record_scores(
        mut self,
        host: &mut Host,
        prompt: String,
        scores: Vec<(String, f32)>,
        usage: &Usage,
    ) {
        self.call.scores = scores;
        self.record(host, prompt, Some(usage));
    }

    fn record(self, host: &mut Host, prompt: String, usage: Option<&Usage>) {
        let mut call = Call {
            prompt,
            seconds: self.started.elapsed().as_secs_f64(),
            ..self.call
        };
        if let Some(usage) = usage {
            call.prompt_tokens = usage.prompt_token_ids.len();
            call.visual_tokens = usage.visual_tokens;
            call.reused_tokens = usage.reused_tokens;
            call.cached = usage.cached;
        }
        host.watch.tell(Progress::Called(&call));
        host.recorder.push(Event::Call(call));
    }
}

/// Lists an image, or a sheet's thumbnails, under the media that they come from.
fn add_shown(call: &mut Call, image: &Image, origin: &Origin) {
    let (times, media, images) = match (image.thumbnails(), origin) {
        (Some(thumbnails), Origin::Sheet(of_each)) => {
            let images = Vec::from_iter(thumbnails.iter().zip(of_each.iter().copied()));
            (&mut call.sheet_times, &mut call.sheet_media, images)
        }
        _ => (
            &mut call.frame_times,
            &mut call.frame_media,
            vec![(image, origin.medium())],
        ),
    };
    for (image, medium) in images {
        match (image.time(), medium) {
            (Some(time), Some(medium)) => {
                times.push(time);
                media.push(medium);
            }
            (None, Some(medium)) => call.picture_media.push(medium),
            (_, None) => {}
        }
    }
}

/// An image parts the words on either side of it.
fn text_of(part: &Part) -> &str {
    match part {
        Part::Text(text) => text,
        _ => " ",
    }
}

/// The text, with a marker for each image.
pub fn describe(parts: &[Part]) -> String {
    let part = |part: &Part| match part {
        Part::Text(text) => text.clone(),
        other => other.images().iter().map(marker).collect(),
    };
    parts.iter().map(part).collect()
}

fn marker(image: &Image) -> String {
    match (image.thumbnails(), image.time()) {
        (Some(thumbnails), _) => {
            let times = || thumbnails.iter().filter_map(Image::time);
            let span = times().reduce(f64::min).zip(times().reduce(f64::max));
            let span = span.map(|(first, last)| format!(" {first:.2}s-{last:.2}s"));
            let count = thumbnails.len();
            let noun = match times().count() {
                0 => "picture",
                frames if frames == count => "frame",
                _ => "image",
            };
            let plural = if count == 1 { "" } else { "s" };
            format!(
                "<sheet of {count} {noun}{plural}{}>",
                span.unwrap_or_default()
            )
        }
        (None, Some(time)) => format!("<frame {time:.2}s>"),
        (None, None) => "<picture>".into(),
    }
}

//! The record of how a question was answered: one ordered list of typed events.
//!
//! Its JSON groups the events by kind, under the key that each variant of [`Event`] names. Whoever
//! prints or stores a trace embeds it whole, so a new variant needs no change outside this file.

use std::collections::BTreeMap;
use std::fmt;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use strum::{IntoStaticStr, VariantNames};
use vlrig_models::{Channel, Digest, Finish, Image};

const MAX_LOG_LINES: usize = 1000;
const MAX_LOG_BYTES: usize = 256 << 10;
/// The order of the lists in a stored line. Any other comes after these.
const STORED_ORDER: [&str; 5] = ["logs", "heard", "web", "perceived", "steps"];

/// Something that happened while a harness ran.
#[derive(Clone, Debug, Serialize, IntoStaticStr, VariantNames)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(untagged)]
#[non_exhaustive]
pub enum Event {
    /// A `generate`, `chat` or `score` that the model served.
    #[strum(serialize = "calls")]
    Call(Call),
    /// An `embed` of images. The JSON has their sum in place of a list.
    #[strum(serialize = "embedded")]
    Embed(EmbedCount),
    #[strum(serialize = "heard")]
    Audio(AudioCall),
    #[strum(serialize = "perceived")]
    Perception(PerceptionCall),
    #[strum(serialize = "web")]
    Web(WebCall),
    #[strum(serialize = "steps")]
    Step(Step),
    /// A line of the script's `console`, or a request that the model refused.
    #[strum(serialize = "logs")]
    Log(String),
}

/// It serialises as `ask --json` prints it: with a key for every kind of [`Event`].
#[derive(Clone, Debug, Default)]
pub struct Trace {
    events: Vec<Event>,
}

/// The events of one variant, in order.
macro_rules! events_of {
    ($trace:expr, $variant:ident) => {
        $trace.events.iter().filter_map(|event| match event {
            Event::$variant(inner) => Some(inner),
            _ => None,
        })
    };
}

impl Trace {
    /// Calls that a script awaited together are in the order in which it made them.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        events_of!(self, Call)
    }

    pub fn perceived(&self) -> impl Iterator<Item = &PerceptionCall> {
        events_of!(self, Perception)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        events_of!(self, Step)
    }

    pub fn logs(&self) -> impl Iterator<Item = &str> {
        events_of!(self, Log).map(String::as_str)
    }

    pub fn embedded(&self) -> EmbedCount {
        events_of!(self, Embed).fold(EmbedCount::default(), |sum, count| EmbedCount {
            images_computed: sum.images_computed + count.images_computed,
            images_cached: sum.images_cached + count.images_cached,
        })
    }

    /// Replaces each step's images with the names under which `store` has kept them.
    pub fn store_images(&mut self, mut store: impl FnMut(Image) -> Option<String>) {
        for event in &mut self.events {
            if let Event::Step(step) = event {
                step.pictures = Some(step.images.drain(..).filter_map(&mut store).collect());
            }
        }
    }

    /// For `serialize_with`: the lists that a run stores, which are those that are not empty. It
    /// stores `calls` itself, and `embedded` as part of the cost.
    pub fn serialize_stored<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_listed = |key: &&str| !matches!(*key, "calls" | "embedded");
        let mut keys = Vec::from_iter(Event::VARIANTS.iter().copied().filter(is_listed));
        keys.sort_by_key(|key| STORED_ORDER.iter().take_while(|it| *it != key).count());
        let lists = keys.into_iter().map(|key| (key, self.under(key)));
        serializer.collect_map(lists.filter(|(_, events)| !events.is_empty()))
    }

    fn under(&self, key: &str) -> Vec<&Event> {
        let has_key = |event: &&Event| <&str>::from(*event) == key;
        self.events.iter().filter(has_key).collect()
    }
}

impl Serialize for Trace {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for &key in Event::VARIANTS {
            match key {
                "embedded" => map.serialize_entry(key, &self.embedded())?,
                _ => map.serialize_entry(key, &self.under(key))?,
            }
        }
        map.end()
    }
}

/// Builds the trace of a question while it runs. It is kept however the question ends.
#[derive(Default)]
pub(crate) struct Recorder {
    trace: Trace,
    log_lines: usize,
    log_bytes: usize,
    dropped_logs: usize,
    pub step_bytes: usize,
    pub script_seconds: f64,
    pub model_unusable: bool,
    pub indexed: BTreeMap<usize, Indexed>,
}

/// What indexing a medium came upon.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Indexed {
    /// Of the subtitle files beside it. A reply depends on them as on the medium's own bytes.
    pub subtitles: Option<Digest>,
    /// What is wrong with the medium or its subtitles. It may repeat the medium's own warnings.
    pub warnings: Vec<String>,
}

impl Recorder {
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    pub fn push(&mut self, event: Event) {
        self.trace.events.push(event);
    }

    pub fn log(&mut self, line: String) {
        self.log_lines += 1;
        self.log_bytes = self.log_bytes.saturating_add(line.len());
        if self.log_lines <= MAX_LOG_LINES && self.log_bytes <= MAX_LOG_BYTES {
            self.push(Event::Log(line));
        } else {
            self.dropped_logs += 1;
        }
    }

    pub fn finish(mut self) -> Trace {
        if self.dropped_logs > 0 {
            let line = format!("({} more lines were dropped)", self.dropped_logs);
            self.push(Event::Log(line));
        }
        self.trace
    }
}

/// Which of the harness's exports made a call. Ingesting is a cost of the video, not the question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Ingest,
    Answer,
}

/// One request to the model, and its reply.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Call {
    pub phase: Phase,
    /// The text, with `<frame 12.30s>` or `<picture>` in place of each image.
    pub prompt: String,
    pub reply: String,
    /// Includes the visual tokens.
    pub prompt_tokens: usize,
    /// As many as `token_ids`, which a hosted model does not give.
    pub reply_tokens: usize,
    pub visual_tokens: usize,
    /// How many of the prompt's tokens came from the prefix cache.
    pub reused_tokens: usize,
    /// The time of each video frame shown, in seconds.
    pub frame_times: Vec<f64>,
    /// For each of `frame_times`, the position of its video in the question's media.
    pub frame_media: Vec<usize>,
    /// The time of each frame shown as a thumbnail on a contact sheet.
    pub sheet_times: Vec<f64>,
    /// Likewise, for each of `sheet_times`.
    pub sheet_media: Vec<usize>,
    /// The position of each of the question's pictures that is shown, whole, in part or on a sheet.
    pub picture_media: Vec<usize>,
    /// The speech and subtitles that the host gave the script, and that stand in the prompt.
    pub quotes: Vec<Quote>,
    pub token_ids: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// For `score`, each choice with its log-probability; such a call has no reply. JSON has null
    /// for minus infinity.
    #[cfg_attr(test, ts(type = "[string, number | null][]"))]
    pub scores: Vec<(String, f32)>,
    /// Whether the reply came from the cache.
    pub cached: bool,
    #[cfg_attr(test, ts(type = r#""stop" | "length""#))]
    pub finish_reason: Finish,
    pub seconds: f64,
}

/// A passage or a segment of a transcript that a prompt holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Quote {
    /// The position in the question's media.
    pub medium: usize,
    #[cfg_attr(test, ts(type = r#""speech" | "subtitle""#))]
    pub source: Channel,
    pub start: f64,
    pub end: f64,
    #[serde(skip)]
    pub text: String,
}

/// How many images were embedded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct EmbedCount {
    pub images_computed: usize,
    pub images_cached: usize,
}

/// One `transcribe` or `prosody` that was served.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct AudioCall {
    pub phase: Phase,
    #[serde(flatten)]
    pub heard: AudioResult,
    pub seconds: f64,
}

/// Which function was called, and what it found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(tag = "call", rename_all = "snake_case")]
#[non_exhaustive]
pub enum AudioResult {
    Transcribe { words: usize, cached: bool },
    Prosody { phrases: Vec<String> },
}

/// One request that a perception model served.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct PerceptionCall {
    pub phase: Phase,
    /// `ground`, `segment`, `ocr`, `depth` or `camera`.
    pub call: String,
    /// A few words on what it found.
    pub found: String,
    pub cached: bool,
    pub seconds: f64,
}

/// One `textSearch`, `imageSearch` or `visit`, whatever came of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct WebCall {
    pub phase: Phase,
    /// `text_search`, `image_search` or `visit`.
    pub call: String,
    /// `serper`, `corpus`, `fetch` or `off`.
    pub backend: String,
    /// The query, the picture's size or the URL.
    pub input: String,
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub search_type: Option<String>,
    /// Of each hit, or of the page.
    pub urls: Vec<String>,
    /// The length of the page's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub characters: Option<usize>,
    /// For each result's picture that could not be had, its URL and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_pictures: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub error: Option<String>,
    pub seconds: f64,
}

/// One step of a trajectory that a harness reports, such as a tool call and what it showed.
#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Step {
    pub title: String,
    /// Such as a tool's arguments, or null.
    #[cfg_attr(test, ts(type = "unknown"))]
    pub input: Value,
    pub text: String,
    pub failed: bool,
    /// How many calls to the model came before it.
    pub after_calls: usize,
    #[serde(skip)]
    pub images: Vec<Image>,
    #[serde(skip)]
    pub image_media: Vec<Option<usize>>,
    /// In a stored run, the digests of its images.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub pictures: Option<Vec<String>>,
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}: {}", self.title, self.input, self.text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::typescript::{Declarations, assert_current};

    #[test]
    fn the_typescript_of_the_events_is_current() {
        let mut types = Declarations::default();
        types.add_parts_of::<Event>();
        assert_current("trace.d.ts", |_| types.module("src/trace.rs"));
    }

    #[test]
    fn events_are_grouped_by_kind_and_stored_without_the_empty_kinds() {
        let mut recorder = Recorder::default();
        for (line, images_computed) in [("first", 2), ("second", 3)] {
            recorder.log(line.into());
            recorder.push(Event::Embed(EmbedCount {
                images_computed,
                images_cached: 1,
            }));
        }
        let trace = recorder.finish();
        assert_eq!(
            serde_json::to_string(&trace).unwrap(),
            r#"{"calls":[],"embedded":{"images_computed":5,"images_cached":2},"heard":[],"perceived":[],"web":[],"steps":[],"logs":["first","second"]}"#
        );
        let stored = trace.serialize_stored(serde_json::value::Serializer);
        assert_eq!(stored.unwrap(), json!({"logs": ["first", "second"]}));
    }
}

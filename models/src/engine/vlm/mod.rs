//! The vision-language model as callers see it, and the request that they queue for it.
//!
//! On the engine's thread, `runner` admits a request and has its images encoded, with pixels from
//! `loader` and room from `visual_cache`. `model_runner` then takes it through the decoder.

mod loader;
mod model_runner;
mod runner;
mod sampler;
mod visual_cache;

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::ThreadId;
use std::time::Instant;

pub use model_runner::{Finished, Task};
use runner::VlmRunner;

use super::plan::Grant;
use super::scheduler::Outline;
use super::schema::Schemas;
use super::worker::JobQueue;
use super::{Engine, once};
use crate::arch::vlm::VlmFamily;
use crate::checkpoint::Checkpoint;
use crate::nn::patches::Staged;
use crate::registry;
use crate::text::{PromptFormat, Run, View};
use crate::types::{Digest, Error, Image, Result, Role, Source};

/// What callers use: no weights.
pub struct Vlm {
    pub checkpoint: Checkpoint,
    pub family: Box<dyn VlmFamily>,
    pub format: PromptFormat,
    pub identity: Digest,
    pub schemas: Mutex<Option<Arc<Schemas>>>,
    pub grant: Grant,
    queue: JobQueue<VlmJob>,
}

enum VlmJob {
    Generate(Box<Submission>),
    /// From a loader: a view's pixels, or `None` if its request was given up.
    Pixels(Digest, Option<Result<Staged>>),
    LoaderDone,
}

/// A prompt, and a task for each sequence that starts from it.
pub struct Submission {
    pub arrival: Instant,
    /// Requests that one thread has under way together are a batch to it.
    pub caller: ThreadId,
    /// Dead once nobody waits for the results.
    pub interest: Weak<()>,
    pub ids: Vec<u32>,
    pub outline: Outline,
    /// The prompt's views with their keys, in its order.
    pub views: Vec<(Digest, Arc<View>)>,
    pub runs: Vec<Run>,
    pub tasks: Vec<Task>,
    /// Is told how many images have been encoded, of how many, or why the request has failed. It is
    /// dropped when the decoder takes over.
    pub progress: Sender<Result<(usize, usize)>>,
}

impl Vlm {
    pub fn submit(&self, submission: Submission) {
        match submission.ids.len() > self.grant.kv_cache_tokens {
            true => _ = submission.progress.send(Err(too_long(&self.grant))),
            false => self.queue.push(VlmJob::Generate(Box::new(submission))),
        }
    }
}

fn too_long(grant: &Grant) -> Error {
    Error::Device(format!(
        "the request needs more than the {} tokens that fit in the KV cache; lower --frames or --max-tokens, or raise kv_cache_mib",
        grant.kv_cache_tokens
    ))
}

impl Engine {
    pub(super) fn vlm(&self) -> Result<Arc<Vlm>> {
        let shared = &self.shared;
        let open = |checkpoint: Checkpoint, grant| {
            let (family, tokenizer) = registry::open_vlm(&checkpoint)?;
            let format = PromptFormat::open(
                &checkpoint,
                tokenizer,
                family.markers(),
                shared.settings.thinking,
            )?;
            let (queue, jobs) = shared.worker.queue();
            let vlm = Arc::new(Vlm {
                identity: shared.identity(&checkpoint)?,
                checkpoint,
                family,
                format,
                schemas: Mutex::default(),
                grant,
                queue,
            });
            let (its_vlm, settings) = (vlm.clone(), shared.settings.clone());
            let (cpu, stopwatch) = (shared.worker.cpu.clone(), shared.stopwatch.clone());
            shared.worker.add_model(&vlm.grant, move || {
                VlmRunner::new(its_vlm, jobs, &settings, cpu, stopwatch)
            });
            Ok(vlm)
        };
        let Some(name) = &self.other_model else {
            return shared.open_once(&shared.vlm, Role::Model, open);
        };
        let mut others = shared
            .other_vlms
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let slot = others.entry(name.clone()).or_default().clone();
        drop(others);
        let role = Some(Role::OcrModel).filter(|&role| self.model_for(role) == Some(name));
        once(&slot, || shared.open(|| shared.find(name), role, open))
    }

    /// The frames that the model's own processor takes from a video, for a [`Part::Video`], or
    /// `most` of them chosen in the same way if that is fewer.
    pub fn sample_frames(&self, source: &Source, most: usize) -> Result<Vec<Image>> {
        let vlrig_media::Media::Video(video) = source.media() else {
            return Err(Error::Request("only a video has frames to sample".into()));
        };
        Ok(self
            .vlm()?
            .family
            .sample(video, most)
            .into_iter()
            .filter_map(|index| source.image(index))
            .collect())
    }

    /// How many tokens the KV cache holds.
    pub fn kv_cache_tokens(&self) -> Result<usize> {
        Ok(self.vlm()?.grant.kv_cache_tokens)
    }
}

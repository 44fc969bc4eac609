//! The vision-language model as callers see it, and the request that they queue for it.
//!
//! On the engine's thread, `runner` admits a request and has its images encoded, with pixels from
//! `loader` and room from `visual_cache`. `model_runner` then takes it through the decoder.

mod loader;
mod model_runner;
mod runner;
mod sampler;
mod sequence;
mod visual_cache;

use std::sync::Arc;
use std::thread::ThreadId;
use std::time::Instant;

use runner::VlmRunner;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::worker::JobQueue;
use super::{Grant, Outline, Settings, Worker};
use crate::arch::vlm::VlmFamily;
use crate::checkpoint::Checkpoint;
use crate::nn::patches::Staged;
use crate::registry;
use crate::text::{PromptFormat, Run, View};
use crate::types::{Digest, Error, Result};

pub use model_runner::{Finished, SequenceRequest};
pub use sequence::{Generating, Reply, SequenceTask};

/// What callers use: no weights.
pub struct Vlm {
    pub checkpoint: Arc<Checkpoint>,
    pub family: Box<dyn VlmFamily>,
    pub format: Arc<PromptFormat>,
    pub grant: Grant,
    queue: JobQueue<VlmJob>,
}

enum VlmJob {
    Generate(Box<Submission>),
    /// From a loader: a view's pixels, or `None` if its request was cancelled.
    Pixels(Digest, Option<Result<Staged>>),
    LoaderDone,
}

/// A prompt, and the sequences that start from it.
pub struct Submission {
    pub arrival: Instant,
    /// Requests that one thread has under way together are a batch to it.
    pub caller: ThreadId,
    /// Cancelled once nobody waits for the results.
    pub cancellation: CancellationToken,
    pub ids: Vec<u32>,
    pub outline: Outline,
    /// The prompt's views with their keys, in its order.
    pub views: Vec<(Digest, Arc<View>)>,
    pub runs: Vec<Run>,
    pub sequences: Vec<SequenceRequest>,
    /// Is told how many images have been encoded, of how many, or why the request has failed. It is
    /// dropped when the decoder takes over.
    pub progress: UnboundedSender<Result<(usize, usize)>>,
}

impl Vlm {
    /// Reads all but the weights, and adds the model's runner to the worker.
    pub fn start(
        worker: &Worker,
        settings: &Settings,
        checkpoint: &Arc<Checkpoint>,
        grant: &Grant,
    ) -> Result<Arc<Self>> {
        let (family, tokenizer) = registry::open_vlm(checkpoint)?;
        let format = PromptFormat::open(
            checkpoint,
            tokenizer,
            family.markers(),
            settings.protocol.thinking,
        )?;
        let (queue, jobs) = worker.queue();
        let vlm = Arc::new(Self {
            checkpoint: checkpoint.clone(),
            family,
            format: Arc::new(format),
            grant: grant.clone(),
            queue,
        });
        let (its_vlm, settings) = (vlm.clone(), settings.clone());
        let (cpu, stopwatch) = (worker.cpu.clone(), worker.stopwatch.clone());
        worker.add_model(grant, move || {
            VlmRunner::new(its_vlm, jobs, &settings, cpu, stopwatch)
        });
        Ok(vlm)
    }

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

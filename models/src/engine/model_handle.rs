//! A caller's end of a [`Network`]: it prepares inputs and reads results on its own thread, and
//! queues only the tensor work.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use rayon::prelude::*;
use vlrig_kernels::Kernels;

use super::Shared;
use super::network_runner::{ForwardJob, NetworkRunner};
use super::plan::Grant;
use super::worker::{JobQueue, Pending, pending};
use crate::arch::network::{Network, Promptable, Prompted, Prompts};
use crate::checkpoint::Checkpoint;
use crate::types::{Image, Result, Stage, Stopwatch};

/// Lets an architecture add one network to the engine.
pub struct Registration<'a> {
    pub(super) shared: &'a Shared,
    pub(super) checkpoint: Arc<Checkpoint>,
    pub(super) grant: Grant,
    pub(super) stage: Stage,
}

impl Registration<'_> {
    pub fn network<N: Network>(self, network: N) -> ModelHandle<N> {
        let Self {
            shared,
            checkpoint,
            grant,
            stage,
        } = self;
        let (queue, jobs) = shared.worker.queue();
        let handle = ModelHandle {
            network: Arc::new(network),
            queue,
            cpu: shared.worker.cpu.clone(),
            stopwatch: shared.stopwatch.clone(),
        };
        let network = handle.network.clone();
        shared
            .worker
            .add_model(&grant.clone(), move || NetworkRunner {
                network,
                checkpoint,
                grant,
                stage,
                jobs,
                waiting: Default::default(),
                parts: Default::default(),
            });
        handle
    }

    pub fn promptable<P: Promptable>(self, promptable: P) -> ModelHandle<Prompted<P>> {
        let (tokens, bytes) = (self.grant.input_tokens, self.grant.encoding_bytes);
        let count = self.shared.pictures_encoded.clone();
        self.network(Prompted::new(promptable, tokens, bytes, count))
    }
}

pub struct ModelHandle<N: Network> {
    network: Arc<N>,
    queue: JobQueue<ForwardJob<N>>,
    cpu: Option<Kernels>,
    stopwatch: Stopwatch,
}

impl<N: Network> Deref for ModelHandle<N> {
    type Target = N;

    fn deref(&self) -> &N {
        &self.network
    }
}

impl<N: Network> ModelHandle<N> {
    pub fn submit(&self, input: N::Input) -> Pending<N::Output> {
        let (result, pending) = pending();
        self.queue.push(ForwardJob {
            arrival: Instant::now(),
            input,
            result,
        });
        pending
    }

    /// Runs `work` on this thread, timed as preparing images. It is given the kernels of a CPU
    /// that the model runs on.
    pub fn prepare<T>(&self, work: impl FnOnce(Option<&Kernels>) -> T) -> T {
        (self.stopwatch).time(
            |stage| &mut stage.prepare_images,
            || work(self.cpu.as_ref()),
        )
    }
}

impl<P: Promptable> ModelHandle<Prompted<P>> {
    pub fn promptable(&self) -> &P {
        &self.network.promptable
    }

    /// What `postprocess` makes of the answer to each prompt. The picture is decoded and encoded
    /// only if its encoding is not on the device.
    pub fn ask<T: Send>(
        &self,
        image: &Image,
        prompts: &[P::Prompt],
        postprocess: impl Fn(P::Answer) -> T + Sync,
    ) -> Result<Vec<T>> {
        let (key, mut picture, mut results) = (image.digest(), None, Vec::new());
        for prompts in prompts.chunks(P::PROMPTS_PER_PASS) {
            let mut is_missing = !self.has_encoded(key);
            let answers = loop {
                if is_missing && picture.is_none() {
                    let prepared =
                        self.prepare(|cpu| self.promptable().preprocess(&*image.read()?, cpu));
                    picture = Some(Arc::new(prepared?));
                }
                let input = Prompts {
                    key,
                    picture: picture.clone(),
                    prompts: prompts.to_vec(),
                };
                match self.submit(input).wait()? {
                    Some(answers) => break answers,
                    None => is_missing = true,
                }
            };
            results.par_extend(answers.into_par_iter().map(&postprocess));
        }
        Ok(results)
    }
}

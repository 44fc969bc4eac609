//! Runs the scheduler's plans on the decoder, one step at a time.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};

use candle_core::Device;
use rayon::prelude::*;
use vlrig_kernels::Kernels;

use super::reply::{Goal, Reply};
use super::scheduler::{Capacity, Outline, Plan, Scheduler};
use super::timings::Stopwatch;
use crate::decoder::{Chunk, Decoder, KvPool, PAGE_TOKENS, RecurrentState, Scene};
use crate::{Error, Result};

pub struct Finished {
    pub reply: Reply,
    pub reused_tokens: usize,
}

pub struct Task {
    pub scene: Arc<Scene>,
    pub goal: Goal,
    pub result: Sender<Result<Finished>>,
    /// Dead once nobody waits for the result.
    pub interest: Weak<()>,
}

struct Running {
    task: Task,
    reply: Reply,
    failure: Option<Error>,
}

pub struct Batcher {
    decoder: Decoder,
    pool: KvPool,
    scheduler: Scheduler<RecurrentState, Running>,
    /// Tokens are chosen on the host, whatever the device.
    host: Kernels,
}

impl Batcher {
    pub fn new(decoder: Decoder, capacity: Capacity) -> Result<Self> {
        Ok(Self {
            pool: decoder.kv_pool(capacity.pages)?,
            decoder,
            scheduler: Scheduler::new(capacity),
            host: Kernels::new(Device::Cpu),
        })
    }

    pub fn capacity_tokens(&self) -> usize {
        self.scheduler.capacity().pages * PAGE_TOKENS
    }

    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }

    pub fn add(&mut self, tokens: Vec<u32>, outline: Outline, task: Task) {
        self.scheduler.add(
            tokens,
            outline,
            Running {
                task,
                reply: Reply::default(),
                failure: None,
            },
        );
    }

    pub fn step(&mut self, stopwatch: &Stopwatch) {
        self.scheduler
            .remove(|sequence| sequence.task.task.interest.strong_count() == 0);
        let Plan { ends, too_long } = self.scheduler.plan();
        for Running { task, .. } in too_long {
            let message = format!(
                "the request needs more than the {} tokens that fit in the KV cache; lower --frames or --max-tokens, or raise kv_cache_mib",
                self.capacity_tokens()
            );
            let _ = task.result.send(Err(Error::Device(message)));
        }
        if ends.is_empty() {
            return;
        }
        let prefills = self
            .scheduler
            .running
            .iter()
            .zip(&ends)
            .any(|(sequence, end)| *end > sequence.computed + 1);
        if let Err(error) = stopwatch.time(
            if prefills {
                |stage| &mut stage.prefill
            } else {
                |stage| &mut stage.decode
            },
            || self.run(&ends),
        ) {
            self.scheduler.running.iter_mut().for_each(|sequence| {
                sequence.task.failure = Some(Error::Device(error.to_string()))
            });
        }
        for sequence in self.scheduler.remove(|sequence| {
            sequence.task.failure.is_some() || sequence.task.reply.finish.is_some()
        }) {
            let Running {
                task,
                reply,
                failure,
            } = sequence.task;
            let _ = task.result.send(failure.map_or(
                Ok(Finished {
                    reply,
                    reused_tokens: sequence.reused.unwrap_or(0),
                }),
                Err,
            ));
        }
    }

    fn run(&mut self, ends: &[usize]) -> Result<()> {
        let stepping = self
            .scheduler
            .running
            .iter_mut()
            .zip(ends)
            .filter(|(sequence, end)| **end > sequence.computed);
        let mut chunks: Vec<_> = stepping
            .map(|(sequence, &end)| Chunk {
                tokens: &sequence.tokens[sequence.computed..end],
                start: sequence.computed,
                pages: &sequence.pages,
                scene: &sequence.task.task.scene,
                state: &mut sequence.state,
                wants_logits: end == sequence.tokens.len(),
            })
            .collect();
        let logits = self.decoder.forward(&mut chunks, &mut self.pool)?;
        self.scheduler.advance(ends);
        let Some(logits) = logits else { return Ok(()) };

        let logits = logits.to_device(&Device::Cpu)?;
        let logprobs = self.host.log_softmax(&logits)?;
        let ready: Vec<_> = self
            .scheduler
            .running
            .iter_mut()
            .filter(|sequence| sequence.computed == sequence.tokens.len())
            .collect();
        ready
            .into_par_iter()
            .enumerate()
            .try_for_each(|(row, sequence)| {
                let Running {
                    task,
                    reply,
                    failure,
                } = &mut sequence.task;
                *failure = task
                    .goal
                    .step(
                        reply,
                        &sequence.tokens,
                        logits.get(row)?.to_vec1()?,
                        &logprobs.get(row)?.to_vec1()?,
                    )
                    .err();
                sequence.tokens.extend(reply.token_ids.last());
                Ok(())
            })
    }
}

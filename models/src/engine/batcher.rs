//! Runs the scheduler's plans on the decoder, one step at a time.

use std::convert::Infallible;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};

use candle_core::{Device, Tensor};
use rayon::prelude::*;
use vlrig_kernels::{Draw, Kernels};

use super::Delta;
use super::reply::{Goal, Reply};
use super::scheduler::{Capacity, Outline, Plan, Scheduler};
use super::timings::Stopwatch;
use crate::decoder::{Chunk, Decoder, Graphs, KvPool, PAGE_TOKENS, RecurrentState, Scene};
use crate::prompt::PageChain;
use crate::{Error, Event, Observer, Result};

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
    /// The other ends of the ticket's channels.
    pub tokens: Sender<Delta>,
    pub _working: Sender<Infallible>,
    /// Set if the reply's pages are worth keeping, for a next turn.
    pub chain: Option<PageChain>,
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
    graphs: Graphs,
    kernels: Kernels,
    observer: Observer,
}

impl Batcher {
    pub fn new(
        decoder: Decoder,
        capacity: Capacity,
        kernels: &Kernels,
        observer: &Observer,
    ) -> Result<Self> {
        Ok(Self {
            graphs: decoder.graphs(),
            pool: decoder.kv_pool(capacity.pages)?,
            decoder,
            scheduler: Scheduler::new(capacity),
            kernels: kernels.clone(),
            observer: observer.clone(),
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
        let logits = self
            .decoder
            .forward(&mut chunks, &mut self.pool, &mut self.graphs)?;
        if let Some(fault) = self.graphs.fault.take() {
            (self.observer)(Event::Warning(&format!(
                "CUDA GRAPHS ARE OFF, so decoding is slower: {fault}"
            )));
        }
        self.scheduler.advance(ends);
        logits.map_or(Ok(()), |logits| self.choose(&logits))
    }

    /// Gives each sequence that has caught up its row of logits.
    fn choose(&mut self, logits: &Tensor) -> Result<()> {
        let mut ready: Vec<_> = self
            .scheduler
            .running
            .iter_mut()
            .filter(|sequence| sequence.computed == sequence.tokens.len())
            .collect();
        let draws: Vec<_> = ready
            .iter()
            .map(|sequence| sequence.task.task.goal.plain_draw(&sequence.task.reply))
            .collect();
        let mut picks = sample(&self.kernels, logits, &draws)?;
        for (sequence, pick) in ready.iter_mut().zip(&mut picks) {
            pick.take_if(|(token, _)| !sequence.task.task.goal.allows(*token));
        }
        // Copied out first, because candle downloads all the memory behind a view.
        let download = |(row, pick): (usize, &Option<_>)| match pick {
            Some(_) => Ok(Vec::new()),
            None => logits.get(row)?.force_contiguous()?.to_vec1::<f32>(),
        };
        let rows = picks
            .iter()
            .enumerate()
            .map(download)
            .collect::<candle_core::Result<Vec<_>>>()?;
        ready
            .into_par_iter()
            .zip(picks)
            .zip(rows)
            .try_for_each(|((sequence, pick), row)| {
                let Running {
                    task,
                    reply,
                    failure,
                } = &mut sequence.task;
                let extended = match pick {
                    Some(pick) => task.goal.take(reply, pick),
                    None => {
                        let logprobs = Kernels::cpu().log_softmax(&Tensor::from_slice(
                            &row,
                            (1, row.len()),
                            &Device::Cpu,
                        )?)?;
                        task.goal.step(
                            reply,
                            &sequence.tokens,
                            row,
                            &logprobs.squeeze(0)?.to_vec1()?,
                        )
                    }
                };
                *failure = extended.err();
                sequence.tokens.extend(reply.token_ids.last());
                let Some(delta) = reply.news().filter(|_| failure.is_none()) else {
                    return Ok(());
                };
                let _ = task.tokens.send(delta);
                if let Some(chain) = &mut task.chain
                    && let ([.., page], []) = sequence.tokens.as_chunks::<PAGE_TOKENS>()
                {
                    let key = chain.next_key(page);
                    sequence.name_page(key);
                }
                Ok(())
            })
    }
}

/// Samples the rows that have a draw. The others get their log-softmax on the host, once.
fn sample(
    kernels: &Kernels,
    logits: &Tensor,
    draws: &[Option<Draw>],
) -> Result<Vec<Option<(u32, f32)>>> {
    let (rows, wanted): (Vec<u32>, Vec<Draw>) = (0..)
        .zip(draws)
        .filter_map(|(row, draw)| Some((row, (*draw)?)))
        .unzip();
    let picks = match rows.len() {
        0 => Vec::new(),
        all if all == draws.len() => kernels.sample(logits, &wanted)?,
        _ => {
            let rows = Tensor::new(rows, logits.device())?;
            kernels.sample(&logits.contiguous()?.index_select(&rows, 0)?, &wanted)?
        }
    };
    let mut picks = picks.into_iter();
    Ok((draws.iter().map(|draw| draw.and_then(|_| picks.next()))).collect())
}

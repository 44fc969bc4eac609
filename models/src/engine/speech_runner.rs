//! Decodes the windows of speech of all callers together. They join in the order that they came,
//! and leave as they finish.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use candle_core::Tensor;
use rayon::prelude::*;
use tracing::debug_span;

use super::model_pool::{Demand, Runner, SHRINK_AFTER, Step};
use super::{Grant, JobQueue, ResultSender, Worker};
use crate::arch::speech::{Affinity, SpeechFamily, SpeechKvPool, SpeechNetwork, StepInput};
use crate::checkpoint::Checkpoint;
use crate::nn::graphs::Graphs;
use crate::types::{Observer, Quantize, Result};

/// Chooses the tokens of one window.
pub trait SpeechSequence: Send + 'static {
    type Output: Send;

    /// What the decoder reads next, for the window in `slot`.
    fn next_input(&self, slot: usize) -> StepInput;

    /// Whether [`Self::choose`] must follow the next [`Self::advance`].
    fn will_choose(&self) -> bool;

    /// Takes the decoder's row for that input.
    fn advance(&mut self, row: Tensor);

    fn choose(&mut self, logits: Vec<f32>) -> Result<()>;

    fn is_finished(&self) -> bool;

    /// `align` tells how some of the rows attend to the sound.
    fn finish(&self, align: impl FnOnce(&[Tensor]) -> Result<Affinity>) -> Result<Self::Output>;
}

/// A window's result, and where it goes.
type Ended<T> = (ResultSender<T>, Result<T>);

pub struct Window<S: SpeechSequence> {
    pub arrival: Instant,
    pub features: Vec<f32>,
    pub sequence: S,
    /// How much of it is sound, and not padding.
    pub ticks: usize,
    pub thins_padding: bool,
    pub result: ResultSender<S::Output>,
}

pub struct SpeechRunner<S: SpeechSequence> {
    family: Arc<dyn SpeechFamily>,
    checkpoint: Arc<Checkpoint>,
    grant: Grant,
    observer: Observer,
    jobs: Receiver<Window<S>>,
    network: Option<Box<dyn SpeechNetwork>>,
    /// With the graphs that address it.
    pool: Option<(SpeechKvPool, Graphs)>,
    waiting: VecDeque<Window<S>>,
    /// By slot in the pool.
    running: Vec<Option<Window<S>>>,
}

impl<S: SpeechSequence> Runner for SpeechRunner<S> {
    fn poll(&mut self) -> Option<Demand> {
        self.waiting.extend(self.jobs.try_iter());
        self.waiting.retain(|window| !window.result.is_closed());
        for slot in &mut self.running {
            slot.take_if(|window| window.result.is_closed());
        }
        let running = || self.running.iter().flatten();
        Some(Demand {
            since: running()
                .chain(&self.waiting)
                .map(|window| window.arrival)
                .min()?,
            started: running().next().is_some(),
            oversized: None,
        })
    }

    /// Encodes at most one window and decodes one token of each, so that other work waits little.
    fn step(&mut self, step: &Step) -> Result<bool> {
        let admits = (self.waiting.front()).is_some_and(|window| step.admits(window.arrival));
        let is_running = self.running.iter().any(Option::is_some);
        if !admits && !is_running {
            return Ok(false);
        }
        let mut ended = Vec::new();
        // Those under way come first when memory is short, since they will free some.
        let admitted = match admits && (step.failures == 0 || !is_running) {
            true => self.admit(step),
            false => Ok(()),
        };
        if let Err(error) = admitted {
            let error = step.blame(error, 1)?;
            ended.extend(
                self.waiting
                    .pop_front()
                    .map(|window| (window.result, Err(error))),
            );
        }
        let decoded = (step.stopwatch).time(
            |stage| &mut stage.transcribe,
            || self.decode(step, &mut ended),
        );
        // Only now, so that a caller who has its result finds this step in the timings.
        ended
            .into_iter()
            .for_each(|(caller, heard)| caller.send(heard));
        decoded.map(|()| true)
    }

    fn park(&mut self) {
        self.pool = None;
    }

    fn unload(&mut self) {
        self.network = None;
    }
}

impl<S: SpeechSequence> SpeechRunner<S> {
    /// Adds a runner for `family` to the worker, and gives its queue.
    pub fn start(
        worker: &Worker,
        family: Arc<dyn SpeechFamily>,
        checkpoint: Arc<Checkpoint>,
        grant: &Grant,
        observer: Observer,
    ) -> JobQueue<Window<S>> {
        let ((queue, jobs), own_grant) = (worker.queue(), grant.clone());
        worker.add_model(grant, move || Self {
            family,
            checkpoint,
            grant: own_grant,
            observer,
            jobs,
            network: None,
            pool: None,
            waiting: VecDeque::new(),
            running: Vec::new(),
        });
        queue
    }

    /// Encodes the oldest waiting window into a free slot, if there is one.
    fn admit(&mut self, step: &Step) -> Result<()> {
        let network = match &mut self.network {
            Some(loaded) => loaded,
            absent => absent.insert(step.load(&self.checkpoint, Quantize::None, |weights| {
                self.family.load(weights)
            })?),
        };
        // Nothing is running if this follows a failure.
        let halvings = (step.failures + 1).saturating_sub(SHRINK_AFTER);
        self.pool.take_if(|_| halvings > 0);
        let (pool, _) = match &mut self.pool {
            Some(pool) => pool,
            absent => {
                self.running = (0..(self.grant.speech_slots >> halvings).max(1))
                    .map(|_| None)
                    .collect();
                let graphs =
                    Graphs::new(step.kernels, self.grant.graph_bytes, self.observer.clone());
                absent.insert((network.kv_pool(self.running.len())?, graphs))
            }
        };
        if let Some(slot) = self.running.iter().position(Option::is_none) {
            let model = &self.checkpoint.name;
            let _span = debug_span!("step", model, stage = "audio", batch = 1).entered();
            let window = &self.waiting[0];
            let sound_ticks = window.thins_padding.then_some(window.ticks);
            let encode = || network.encode(&window.features, sound_ticks, pool, slot);
            step.stopwatch.time(|stage| &mut stage.transcribe, encode)?;
            self.running[slot] = self.waiting.pop_front();
        }
        Ok(())
    }

    fn decode(&mut self, step: &Step, ended: &mut Vec<Ended<S::Output>>) -> Result<()> {
        let Some((network, (pool, graphs))) = self.network.as_deref().zip(self.pool.as_mut())
        else {
            return Ok(());
        };
        let unfinished = (self.running.iter_mut().enumerate())
            .filter_map(|(slot, window)| Some((slot, &mut window.as_mut()?.sequence)))
            .filter(|(_, sequence)| !sequence.is_finished());
        let batch = Vec::from_iter(unfinished.take(step.batch));
        let slots = Vec::from_iter(batch.iter().map(|(slot, _)| *slot));
        let (model, decode_tokens) = (&self.checkpoint.name, batch.len());
        let _span = debug_span!(
            "step",
            model,
            stage = "decoder",
            batch = batch.len(),
            decode_tokens
        )
        .entered();
        let chosen = match advance(network, pool, graphs, batch) {
            Ok(chosen) => chosen,
            Err(error) => vec![Err(step.blame(error, slots.len())?)],
        };
        for (slot, error) in slots
            .into_iter()
            .zip(chosen)
            .filter_map(|(slot, it)| Some((slot, it.err()?)))
        {
            ended.extend(
                self.running[slot]
                    .take()
                    .map(|window| (window.result, Err(error))),
            );
        }
        for (slot, place) in self.running.iter_mut().enumerate() {
            if let Some(window) = place
                .as_ref()
                .filter(|window| window.sequence.is_finished())
            {
                let align = |rows: &_| network.affinity(rows, pool, slot, window.ticks);
                let heard = match window.sequence.finish(align) {
                    Err(error) => Err(step.blame(error, 1)?),
                    heard => heard,
                };
                ended.extend(place.take().map(|window| (window.result, heard)));
            }
        }
        Ok(())
    }
}

/// One token of each sequence, with whether each could choose its next. No sequence changes until the
/// device's work is done, so a failed step can be repeated.
fn advance<S: SpeechSequence>(
    network: &dyn SpeechNetwork,
    pool: &SpeechKvPool,
    graphs: &mut Graphs,
    batch: Vec<(usize, &mut S)>,
) -> Result<Vec<Result<()>>> {
    if batch.is_empty() {
        return Ok(Vec::new());
    }
    let input = |(slot, sequence): &(usize, &mut S)| sequence.next_input(*slot);
    let outputs = network.step(&Vec::from_iter(batch.iter().map(input)), pool, graphs)?;
    // Copies, because a view would keep the whole batch's rows for as long as any window lasts.
    let row = |index| Ok(outputs.narrow(0, index, 1)?.force_contiguous()?);
    let rows = (0..batch.len()).map(row).collect::<Result<Vec<_>>>()?;
    let choosing = (batch.iter().zip(&rows)).filter(|((_, sequence), _)| sequence.will_choose());
    let choosing = Vec::from_iter(choosing.map(|(_, row)| row.clone()));
    let mut logits = match choosing.is_empty() {
        true => Vec::new().into_iter(),
        false => network.logits(&choosing)?.into_iter(),
    };
    let work = batch.into_iter().zip(rows).map(|((_, sequence), row)| {
        let logits = sequence.will_choose().then(|| logits.next()).flatten();
        sequence.advance(row);
        (sequence, logits)
    });
    let choose =
        |(sequence, logits): (&mut S, Option<_>)| logits.map_or(Ok(()), |it| sequence.choose(it));
    Ok(Vec::from_iter(work).into_par_iter().map(choose).collect())
}

//! Decodes the windows of all callers together. They join in the order that they came, and leave
//! as they finish.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use rayon::prelude::*;

use super::SpeechModel;
use super::reading::{Reading, Verdict};
use crate::arch::whisper::{AudioEncoder, Decoder, Pool, Turn};
use crate::engine::model_pool::{Demand, Runner, SHRINK_AFTER, Step};
use crate::engine::worker::ResultSender;
use crate::types::Result;

type Outcome = Result<Verdict>;

pub struct Window {
    pub arrival: Instant,
    pub mel: Vec<f32>,
    pub reading: Reading,
    /// How much of it is sound, and not padding.
    pub ticks: usize,
    pub result: ResultSender<Verdict>,
}

pub struct SpeechRunner {
    model: Arc<SpeechModel>,
    jobs: Receiver<Window>,
    weights: Option<(AudioEncoder, Decoder)>,
    pool: Option<Pool>,
    waiting: VecDeque<Window>,
    /// By slot in the pool.
    running: Vec<Option<Window>>,
}

impl Runner for SpeechRunner {
    fn poll(&mut self) -> Option<Demand> {
        self.waiting.extend(self.jobs.try_iter());
        self.waiting.retain(|window| window.result.is_wanted());
        for slot in &mut self.running {
            slot.take_if(|window| !window.result.is_wanted());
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
        self.weights = None;
    }
}

impl SpeechRunner {
    pub fn new(model: Arc<SpeechModel>, jobs: Receiver<Window>) -> Self {
        Self {
            model,
            jobs,
            weights: None,
            pool: None,
            waiting: VecDeque::new(),
            running: Vec::new(),
        }
    }

    /// Encodes the oldest waiting window into a free slot, if there is one.
    fn admit(&mut self, step: &Step) -> Result<()> {
        let SpeechModel {
            checkpoint,
            whisper,
            slots,
            ..
        } = &*self.model;
        let (encoder, decoder) = match &mut self.weights {
            Some(loaded) => loaded,
            absent => absent.insert(step.load(checkpoint, |weights| whisper.load(weights))?),
        };
        // Nothing is running if this follows a failure.
        let halvings = (step.failures + 1).saturating_sub(SHRINK_AFTER);
        self.pool.take_if(|_| halvings > 0);
        let pool = match &mut self.pool {
            Some(pool) => pool,
            absent => {
                self.running = (0..(slots >> halvings).max(1)).map(|_| None).collect();
                absent.insert(decoder.pool(self.running.len())?)
            }
        };
        if let Some(slot) = self.running.iter().position(Option::is_none) {
            let listen = || decoder.listen(&encoder.forward(&self.waiting[0].mel)?, pool, slot);
            step.stopwatch.time(|stage| &mut stage.transcribe, listen)?;
            self.running[slot] = self.waiting.pop_front();
        }
        Ok(())
    }

    fn decode(
        &mut self,
        step: &Step,
        ended: &mut Vec<(ResultSender<Verdict>, Outcome)>,
    ) -> Result<()> {
        let Some(((_, decoder), pool)) = self.weights.as_ref().zip(self.pool.as_ref()) else {
            return Ok(());
        };
        let unfinished = (self.running.iter_mut().enumerate())
            .filter_map(|(slot, window)| Some((slot, &mut window.as_mut()?.reading)))
            .filter(|(_, reading)| !reading.is_finished());
        let batch = Vec::from_iter(unfinished.take(step.batch));
        let slots = Vec::from_iter(batch.iter().map(|(slot, _)| *slot));
        let chosen = match advance(decoder, pool, batch) {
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
            if let Some(window) = place.as_ref().filter(|window| window.reading.is_finished()) {
                let align = |rows: &_| decoder.affinity(rows, pool, slot, window.ticks);
                let heard = match window.reading.finish(align) {
                    Err(error) => Err(step.blame(error, 1)?),
                    heard => heard,
                };
                ended.extend(place.take().map(|window| (window.result, heard)));
            }
        }
        Ok(())
    }
}

/// One token of each reading, with whether each could choose its next. No reading changes until the
/// device's work is done, so a failed step can be repeated.
fn advance(
    decoder: &Decoder,
    pool: &Pool,
    batch: Vec<(usize, &mut Reading)>,
) -> Result<Vec<Result<()>>> {
    if batch.is_empty() {
        return Ok(Vec::new());
    }
    let turn = |(slot, reading): &(usize, &mut Reading)| {
        let (token, position) = reading.next_input();
        Turn {
            slot: *slot,
            token,
            position,
            sound: reading.next_passage(),
        }
    };
    let outputs = decoder.step(&Vec::from_iter(batch.iter().map(turn)), pool)?;
    // Copies, because a view would keep the whole batch's rows for as long as any window lasts.
    let row = |index| Ok(outputs.narrow(0, index, 1)?.force_contiguous()?);
    let rows = (0..batch.len()).map(row).collect::<Result<Vec<_>>>()?;
    let choosing = (batch.iter().zip(&rows)).filter(|((_, reading), _)| reading.will_choose());
    let choosing = Vec::from_iter(choosing.map(|(_, row)| row.clone()));
    let mut logits = match choosing.is_empty() {
        true => Vec::new().into_iter(),
        false => decoder.logits(&choosing)?.into_iter(),
    };
    let work = batch.into_iter().zip(rows).map(|((_, reading), row)| {
        let logits = reading.will_choose().then(|| logits.next()).flatten();
        reading.advance(row);
        (reading, logits)
    });
    let choose = |(reading, logits): (&mut Reading, Option<_>)| {
        logits.map_or(Ok(()), |it| reading.choose(it))
    };
    Ok(Vec::from_iter(work).into_par_iter().map(choose).collect())
}

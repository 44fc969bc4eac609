//! Runs a [`Network`]: the queued inputs of all callers go through it together, as far as they
//! can share a pass and the step's budget allows.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use tracing::debug_span;

use super::Grant;
use super::model_pool::{Demand, Runner, Step};
use super::network::Network;
use super::worker::ResultSender;
use crate::checkpoint::Checkpoint;
use crate::types::{Quantize, Result, Stage};

pub struct ForwardJob<N: Network> {
    pub arrival: Instant,
    pub input: N::Input,
    pub result: ResultSender<N::Output>,
}

pub struct NetworkRunner<N: Network> {
    pub network: Arc<N>,
    pub checkpoint: Arc<Checkpoint>,
    pub grant: Grant,
    pub stage: Stage,
    pub jobs: Receiver<ForwardJob<N>>,
    pub waiting: VecDeque<ForwardJob<N>>,
    pub parts: BTreeMap<usize, N::Model>,
}

impl<N: Network> NetworkRunner<N> {
    fn oversized(&self, job: &ForwardJob<N>) -> Option<u64> {
        let bytes = self.grant.pass_bytes(self.network.tokens(&job.input));
        (bytes > self.grant.activation_bytes).then_some(bytes)
    }

    /// The places in the queue of the oldest job and of those that can join it.
    fn batch(&self, step: &Step) -> Vec<usize> {
        let (network, first) = (&self.network, &self.waiting[0].input);
        let (mut batch, mut tokens) = (vec![0], network.tokens(first));
        let later = self.waiting.iter().enumerate().skip(1);
        for (index, job) in later.filter(|(_, job)| network.can_batch(first, &job.input)) {
            tokens += network.tokens(&job.input);
            if tokens > step.tokens || batch.len() >= step.batch || !step.admits(job.arrival) {
                break;
            }
            batch.push(index);
        }
        batch
    }

    fn forward(&mut self, batch: &[usize], step: &Step) -> Result<Vec<N::Output>> {
        let network = &self.network;
        let inputs = Vec::from_iter(batch.iter().map(|&index| &self.waiting[index].input));
        let part = network.part(inputs[0]);
        let model = match self.parts.entry(part) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(place) => {
                place.insert(step.load(&self.checkpoint, Quantize::None, |weights| {
                    network.load(weights, part)
                })?)
            }
        };
        let _span = debug_span!(
            "step",
            model = self.grant.name,
            stage = "forward",
            batch = inputs.len(),
            tokens = inputs
                .iter()
                .map(|input| network.tokens(input))
                .sum::<usize>(),
        )
        .entered();
        (step.stopwatch).time(self.stage, || network.forward(model, &inputs, step.kernels))
    }
}

impl<N: Network> Runner for NetworkRunner<N> {
    fn poll(&mut self) -> Option<Demand> {
        self.waiting.extend(self.jobs.try_iter());
        self.waiting.retain(|job| !job.result.is_closed());
        self.waiting.front().map(|job| Demand {
            since: job.arrival,
            started: false,
            oversized: self.oversized(job),
        })
    }

    fn step(&mut self, step: &Step) -> Result<bool> {
        let can_start = |job: &ForwardJob<N>| {
            step.admits(job.arrival) && (step.has_room || self.oversized(job).is_none())
        };
        if !self.waiting.front().is_some_and(can_start) {
            return Ok(false);
        }
        let batch = self.batch(step);
        let results = match self.forward(&batch, step) {
            Ok(outputs) => outputs.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(step.blame(error, batch.len())?)],
        };
        for (index, result) in batch.into_iter().zip(results).rev() {
            if let Some(job) = self.waiting.remove(index) {
                job.result.send(result);
            }
        }
        Ok(true)
    }

    fn park(&mut self) {
        self.network.free_cache();
    }

    fn unload(&mut self) {
        self.parts.clear();
    }
}

impl<N: Network> Drop for NetworkRunner<N> {
    /// The network may outlive this thread, but its tensors must not.
    fn drop(&mut self) {
        self.network.free_cache();
    }
}

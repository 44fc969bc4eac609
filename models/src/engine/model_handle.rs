//! A caller's end of a [`Network`]: it prepares inputs and reads results on its own thread, and
//! queues only the tensor work.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use vlrig_kernels::Kernels;

use super::network::Network;
use super::network_runner::{ForwardJob, NetworkRunner};
use super::worker::{JobQueue, Pending, pending};
use super::{Grant, Worker};
use crate::checkpoint::Checkpoint;
use crate::types::{Stage, Stopwatch};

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
    /// Adds a runner for `network` to the worker. Its passes are timed as `stage`.
    pub fn start(
        worker: &Worker,
        network: N,
        checkpoint: &Arc<Checkpoint>,
        grant: &Grant,
        stage: Stage,
    ) -> Self {
        let ((queue, jobs), network) = (worker.queue(), Arc::new(network));
        let (its_network, checkpoint, its_grant) =
            (network.clone(), checkpoint.clone(), grant.clone());
        worker.add_model(grant, move || NetworkRunner {
            network: its_network,
            checkpoint,
            grant: its_grant,
            stage,
            jobs,
            waiting: Default::default(),
            parts: Default::default(),
        });
        Self {
            network,
            queue,
            cpu: worker.cpu.clone(),
            stopwatch: worker.stopwatch.clone(),
        }
    }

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

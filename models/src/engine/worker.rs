//! The one thread that owns the device and the weights. Callers send it jobs and wait.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use candle_core::Tensor;
use vlrig_kernels::Kernels;

use super::Settings;
use super::interruption;
use super::pulse::{Heart, Pulse};
use super::residents::Residents;
use super::timings::Stopwatch;
use crate::cache::{DiskCache, MemoryCache};
use crate::{Error, Result};

/// Holds the features of dozens of pictures for SAM or OWLv2, and of a few for SAM 3.
const ENCODING_BYTES: u64 = 512 << 20;

/// Everything that lives on the device.
pub struct Resident {
    pub kernels: Kernels,
    pub stopwatch: Stopwatch,
    pub settings: Settings,
    pub models: Residents,
    /// What perception models have made of pictures, before any prompt.
    pub encodings: MemoryCache<Vec<Tensor>>,
    pub pictures_encoded: usize,
}

impl Resident {
    /// Alternates between the jobs that have arrived and one step of the sequences under way, so
    /// that neither starves the other. Sleeps only when there is neither.
    fn serve(&mut self, queue: &Receiver<Job>, heart: &Heart) {
        loop {
            let jobs: Vec<_> = match heart.beat(|| self.models.step()) {
                true => queue.try_iter().collect(),
                false => match queue.recv() {
                    Ok(job) => std::iter::once(job).chain(queue.try_iter()).collect(),
                    Err(_) => return,
                },
            };
            jobs.into_iter().for_each(|job| heart.beat(|| job(self)));
        }
    }
}

type Job = Box<dyn FnOnce(&mut Resident) + Send>;

pub struct Worker {
    /// For callers to tell what kind of device it is, and to prepare patches for a CPU.
    pub kernels: Kernels,
    /// Taken on drop, which ends the thread.
    running: Option<(Sender<Job>, JoinHandle<()>)>,
    heart: Heart,
}

/// A job's result, still to come.
pub struct Pending<T>(pub Receiver<Result<T>>);

impl<T> Pending<T> {
    pub fn wait(self) -> Result<T> {
        interruption::receive(&self.0)?.ok_or_else(|| {
            Error::Device(
                "the engine stopped after an internal error; run the command again".into(),
            )
        })?
    }
}

impl Worker {
    /// Returns once the device is open.
    pub fn start(
        settings: &Settings,
        stopwatch: &Stopwatch,
        cache: Arc<DiskCache>,
    ) -> Result<Self> {
        let ((jobs, queue), (ready, started)) = (mpsc::channel::<Job>(), mpsc::channel());
        let (settings, stopwatch) = (settings.clone(), stopwatch.clone());
        let cannot_start = |error: &dyn std::error::Error| {
            Error::Device(format!(
                "cannot start the engine's threads: {error}; lower --threads"
            ))
        };
        let heart = Heart::default();
        let its_heart = heart.clone();
        let serve = move || {
            // As a member of the pool this thread works on its own kernels. From outside it would
            // sleep and wake for each of the hundreds in a decoding step.
            let pool = rayon::ThreadPoolBuilder::new()
                .num_threads(settings.threads)
                .use_current_thread()
                .build();
            let (_pool, kernels) = match pool
                .map_err(|error| cannot_start(&error))
                .and_then(|pool| Ok((pool, super::device::open(&settings, &cache)?)))
            {
                Ok(opened) => opened,
                Err(error) => return drop(ready.send(Err(error))),
            };
            let _ = ready.send(Ok(kernels.clone()));
            let mut resident = Resident {
                models: Residents::new(&kernels, &stopwatch, &settings),
                encodings: MemoryCache::new(ENCODING_BYTES),
                pictures_encoded: 0,
                settings,
                kernels,
                stopwatch,
            };
            resident.serve(&queue, &its_heart);
        };
        let thread = thread::Builder::new()
            .name("engine".into())
            .spawn(serve)
            .map_err(|error| cannot_start(&error))?;
        Ok(Self {
            kernels: Pending(started).wait()?,
            running: Some((jobs, thread)),
            heart,
        })
    }

    pub fn pulse(&self) -> Pulse {
        match &self.running {
            Some((_, thread)) if !thread.is_finished() => self.heart.pulse(),
            _ => Pulse::Dead,
        }
    }

    /// Jobs run in the order that they are sent.
    pub fn send<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Resident) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (reply, pending) = mpsc::channel();
        if let Some((jobs, _)) = &self.running {
            // If the thread is gone, `reply` is dropped with the job and `wait` says so.
            let _ = jobs.send(Box::new(move |resident| drop(reply.send(job(resident)))));
        }
        Pending(pending)
    }

    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Resident) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send(job).wait()
    }
}

impl Drop for Worker {
    /// Device memory must be freed before the process tears the driver down.
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.running.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

/// Prepares each input while the engine works on the one before, so that decoding overlaps model
/// work and at most two inputs are in memory.
pub fn pipelined<I: Copy, T>(
    inputs: impl IntoIterator<Item = I>,
    mut start: impl FnMut(I) -> Result<Pending<T>>,
    mut finish: impl FnMut(I, T),
) -> Result<()> {
    let mut running: Option<(I, Pending<T>)> = None;
    for input in inputs {
        if let Some((earlier, pending)) = running.replace((input, start(input)?)) {
            finish(earlier, pending.wait()?);
        }
    }
    if let Some((last, pending)) = running {
        finish(last, pending.wait()?);
    }
    Ok(())
}

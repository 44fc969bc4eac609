//! Whether the device's thread is alive and getting on, told without asking it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pulse {
    Idle,
    /// It has been on its present job or step for this long.
    Busy(Duration),
    /// It panicked, and every call fails.
    Dead,
}

/// When the present job or step began.
#[derive(Clone, Default)]
pub struct Heartbeat(Arc<Mutex<Option<Instant>>>);

impl Heartbeat {
    pub fn beat<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.0.lock() = Some(Instant::now());
        let result = work();
        *self.0.lock() = None;
        result
    }

    pub fn pulse(&self) -> Pulse {
        self.0
            .lock()
            .map_or(Pulse::Idle, |began| Pulse::Busy(began.elapsed()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread::yield_now;

    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::cache::DiskCache;
    use crate::engine::model_pool::{Demand, Runner, Step};
    use crate::engine::{Grant, Message, Settings, Worker};
    use crate::types::{Error, Result};

    /// Its step runs the next function that it is sent.
    struct Scripted(
        mpsc::Receiver<Box<dyn FnOnce() + Send>>,
        Option<Box<dyn FnOnce() + Send>>,
    );

    impl Runner for Scripted {
        fn poll(&mut self) -> Option<Demand> {
            self.1 = Some(self.0.try_recv().ok()?);
            Some(Demand {
                since: Instant::now(),
                started: false,
                oversized: None,
            })
        }

        fn step(&mut self, _: &Step) -> Result<bool> {
            Ok(self.1.take().map(|work| work()).is_some())
        }

        fn park(&mut self) {}

        fn unload(&mut self) {}
    }

    #[test]
    fn the_pulse_follows_a_step_that_hangs_and_one_that_panics() {
        let settings = Settings::new("", "");
        let cache = DiskCache::new(None, 0, settings.observer.clone());
        let worker = Worker::start(&settings, None, cache.into()).unwrap();
        let (queue, jobs) = worker.queue();
        worker.add_model(&Grant::default(), || Scripted(jobs, None));
        let ((begin, begun), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        queue.push(Box::new(move || _ = (begin.send(()), released.recv())));
        begun.recv().unwrap();
        assert!(matches!(worker.pulse(), Pulse::Busy(_)));
        // A caller behind it can still be got out.
        let cancelled = CancellationToken::new();
        cancelled.cancel();
        let behind = worker.ask(Message::DeviceInfo, &cancelled);
        assert!(matches!(behind, Err(Error::Cancelled)));

        drop(release);
        while worker.pulse() != Pulse::Idle {
            yield_now();
        }
        queue.push(Box::new(|| panic!("on purpose")));
        while worker.pulse() != Pulse::Dead {
            yield_now();
        }
        let unanswered = worker.ask(Message::DeviceInfo, &CancellationToken::new());
        assert!(matches!(unanswered, Err(Error::Device(_))));
    }
}

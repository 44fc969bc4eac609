//! Whether the device's thread is alive and getting on, told without asking it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Engine;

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
        *self.began() = Some(Instant::now());
        let result = work();
        *self.began() = None;
        result
    }

    pub fn pulse(&self) -> Pulse {
        self.began()
            .map_or(Pulse::Idle, |began| Pulse::Busy(began.elapsed()))
    }

    fn began(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Engine {
    /// Returns at once, whatever the device is doing.
    pub fn pulse(&self) -> Pulse {
        self.shared.worker.pulse()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread::yield_now;

    use super::*;
    use crate::engine::model_pool::{Demand, Runner, Step};
    use crate::engine::{Grant, Settings};
    use crate::types::Result;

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
        let engine = Engine::new(Settings::new("", "")).unwrap();
        let (queue, jobs) = engine.shared.worker.queue();
        (engine.shared.worker).add_model(&Grant::default(), || Scripted(jobs, None));
        let ((begin, begun), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        queue.push(Box::new(move || _ = (begin.send(()), released.recv())));
        begun.recv().unwrap();
        assert!(matches!(engine.pulse(), Pulse::Busy(_)));
        // A caller behind it can still be got out.
        let behind = Engine::interruptible(|| true, || engine.device_info().map(drop));
        assert_eq!(behind.unwrap_err().to_string(), "the work was interrupted");

        drop(release);
        while engine.pulse() != Pulse::Idle {
            yield_now();
        }
        queue.push(Box::new(|| panic!("on purpose")));
        while engine.pulse() != Pulse::Dead {
            yield_now();
        }
        assert!(engine.device_info().is_err());
    }
}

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
pub struct Heart(Arc<Mutex<Option<Instant>>>);

impl Heart {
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
    use crate::Settings;

    #[test]
    fn the_pulse_follows_a_job_that_hangs_and_one_that_panics() {
        let engine = Engine::new(Settings::new("", "")).unwrap();
        let worker = &engine.shared.worker;
        let ((begin, begun), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let hanging = worker.send(move |_| Ok((begin.send(()), released.recv())));
        begun.recv().unwrap();
        assert!(matches!(engine.pulse(), Pulse::Busy(_)));
        // A caller behind it can still be got out.
        let behind = Engine::interruptible(|| true, || engine.device_info().map(drop));
        assert_eq!(behind.unwrap_err().to_string(), "the work was interrupted");

        drop(release);
        assert!(hanging.wait().is_ok());
        while engine.pulse() != Pulse::Idle {
            yield_now();
        }
        assert!(worker.run::<()>(|_| panic!("on purpose")).is_err());
        while matches!(engine.pulse(), Pulse::Busy(_)) {
            yield_now();
        }
        assert_eq!(engine.pulse(), Pulse::Dead);
    }
}

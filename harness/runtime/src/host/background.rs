//! Runs the calls of a `Promise.all` that block, such as embedding or transcribing, side by side, so
//! that the engine can batch them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, Scope};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use vlrig_models::Engine;

use super::Host;
use super::error::HostError;

/// Each may hold a decoded picture or a recording.
const MAX_THREADS: usize = 16;
const POLL: Duration = Duration::from_millis(200);

/// The part of a call that needs only the engine, and so can run on any thread.
pub type Work = Box<dyn FnOnce(&Engine) -> Result<Record, HostError> + Send>;

/// The rest of it, which adds its handles and its trace. These run in the script's order.
pub type Record = Box<dyn FnOnce(&mut Host) -> Result<Value, HostError> + Send>;

pub type Done = Receiver<Result<Record, HostError>>;

/// `work` gives a result, which `record` then gets with the seconds that it took.
pub fn work<T: Send + 'static>(
    work: impl FnOnce(&Engine) -> vlrig_models::Result<T> + Send + 'static,
    record: impl FnOnce(&mut Host, T, f64) -> Result<Value, HostError> + Send + 'static,
) -> Work {
    Box::new(|engine| {
        let started = std::time::Instant::now();
        let (result, seconds) = (work(engine)?, started.elapsed().as_secs_f64());
        Ok(Box::new(move |host| record(host, result, seconds)))
    })
}

type Queued = (Work, Sender<Result<Record, HostError>>);

/// Dropping it interrupts the work under way, and abandons the rest.
pub struct Background<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    engine: &'env Engine,
    queue: Sender<Queued>,
    queued: Arc<Mutex<Receiver<Queued>>>,
    threads: usize,
    is_over: Arc<AtomicBool>,
}

impl<'scope, 'env> Background<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, engine: &'env Engine) -> Self {
        let (queue, queued) = mpsc::channel();
        Self {
            scope,
            engine,
            queue,
            queued: Arc::new(Mutex::new(queued)),
            threads: 0,
            is_over: Arc::default(),
        }
    }

    pub fn start(&mut self, work: Work) -> Result<Done, HostError> {
        if self.threads < MAX_THREADS {
            let (engine, queued, is_over) =
                (self.engine, self.queued.clone(), self.is_over.clone());
            let serve = move || {
                let next = || queued.lock().recv();
                let is_over = move || is_over.load(Ordering::Relaxed);
                Engine::interruptible(is_over.clone(), || {
                    while let Some((work, done)) = next().ok().filter(|_| !is_over()) {
                        _ = done.send(work(engine));
                    }
                });
            };
            let thread = thread::Builder::new().name("call".into());
            (thread.spawn_scoped(self.scope, serve))
                .map_err(|error| HostError::Failed(format!("cannot start a thread: {error}")))?;
            self.threads += 1;
        }
        let (sender, done) = mpsc::channel();
        _ = self.queue.send((work, sender));
        Ok(done)
    }
}

impl Drop for Background<'_, '_> {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

pub fn wait(done: &Done, cancelled: &dyn Fn() -> bool) -> Result<Record, HostError> {
    loop {
        match done.recv_timeout(POLL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) if !cancelled() => {}
            Err(_) => return Err(HostError::cancelled()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use vlrig_models::Settings;

    use super::*;

    #[test]
    fn calls_run_side_by_side_and_all_get_their_turn() {
        let engine = Engine::new(Settings::new("", "")).unwrap();
        // No call ends until as many as there are threads have begun.
        let barrier = Arc::new(Barrier::new(MAX_THREADS));
        thread::scope(|scope| {
            let mut background = Background::new(scope, &engine);
            let start = |_| {
                let barrier = barrier.clone();
                let meet = work(move |_| Ok(barrier.wait()), |_, _, _| Ok(Value::Null));
                background.start(meet).unwrap()
            };
            let calls = Vec::from_iter((0..2 * MAX_THREADS).map(start));
            assert!(calls.iter().all(|done| wait(done, &|| false).is_ok()));
        });
    }
}

//! Runs the calls of a `Promise.all` that block, such as embedding or transcribing, side by side, so
//! that the engine can batch them.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use vlrig_models::{Engine, wait_for};

use super::Host;
use super::error::HostError;

/// Each may hold a decoded picture or a recording.
const MAX_THREADS: usize = 16;

/// The part of a call that needs only the engine, and so can run on any thread.
pub type Work = Box<dyn FnOnce(&Engine) -> Result<Record, HostError> + Send>;

/// The rest of it, which adds its handles and its trace. These run in the script's order.
pub type Record = Box<dyn FnOnce(&mut Host) -> Result<Value, HostError> + Send>;

pub type Done = oneshot::Receiver<Result<Record, HostError>>;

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

type Queued = (Work, oneshot::Sender<Result<Record, HostError>>);

/// Dropping it cancels the work under way, and drops the rest.
pub struct Background<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    engine: Engine,
    queue: Sender<Queued>,
    queued: Arc<Mutex<Receiver<Queued>>>,
    threads: usize,
    _cancel_on_drop: DropGuard,
}

impl<'scope, 'env> Background<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, engine: &Engine) -> Self {
        let cancellation = engine.cancellation().child_token();
        let (queue, queued) = mpsc::channel();
        Self {
            scope,
            engine: engine.with_cancellation(cancellation.clone()),
            queue,
            queued: Arc::new(Mutex::new(queued)),
            threads: 0,
            _cancel_on_drop: cancellation.drop_guard(),
        }
    }

    pub fn start(&mut self, work: Work) -> Result<Done, HostError> {
        if self.threads < MAX_THREADS {
            let (engine, queued) = (self.engine.clone(), self.queued.clone());
            let serve = move || {
                let next = || queued.lock().recv();
                while let Ok((work, done)) = next()
                    && !engine.cancellation().is_cancelled()
                {
                    _ = done.send(work(&engine));
                }
            };
            let thread = thread::Builder::new().name("call".into());
            (thread.spawn_scoped(self.scope, serve))
                .map_err(|error| HostError::Failed(format!("cannot start a thread: {error}")))?;
            self.threads += 1;
        }
        let (sender, done) = oneshot::channel();
        _ = self.queue.send((work, sender));
        Ok(done)
    }
}

pub fn wait(done: Done, engine: &Engine) -> Result<Record, HostError> {
    wait_for(done, engine.cancellation())?
        .map_err(|_| HostError::Failed("a call crashed".into()))?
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
            assert!(calls.into_iter().all(|done| wait(done, &engine).is_ok()));
        });
    }
}

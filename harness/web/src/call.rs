//! A search or a visit on a thread of its own, so that a script's calls run side by side.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use vlrig_models::{Engine, Image};

use crate::Web;
use crate::abandoned::Abandoned;
use crate::error::Error;
use crate::found::Found;
use crate::routes::Route;

/// How often a waiting caller is asked whether it has been cancelled.
const POLL: Duration = Duration::from_millis(50);

/// What a harness asks of the web.
pub enum Request {
    /// `kind` is a search type, such as `search`, `news` or `images`.
    TextSearch {
        query: String,
        kind: String,
    },
    ImageSearch(Image),
    /// The URL, as a model wrote it.
    Visit(String),
}

/// A call that is under way. Dropping it abandons the call.
pub struct PendingCall {
    done: Receiver<(Result<Found, Error>, Duration)>,
    abandoned: Arc<Abandoned>,
    /// Whether the user's picture may be in the bucket, which the process must not leave it in.
    uploads: bool,
}

impl Web {
    /// The back end that serves `request`: `serper`, `corpus`, `fetch` or `off`.
    pub fn backend(&self, request: &Request) -> &'static str {
        match request {
            Request::TextSearch { .. } => self.routes.text_search.name(),
            Request::ImageSearch(_) => self.routes.image_search.name(),
            Request::Visit(_) => self.routes.visit.name(),
        }
    }

    /// The call begins once fewer than `concurrency` others are under way.
    pub fn start(self: Arc<Self>, request: Request, engine: &Engine) -> Result<PendingCall, Error> {
        let uploads =
            matches!(request, Request::ImageSearch(_)) && self.routes.image_search == Route::Serper;
        let (engine, abandoned) = (engine.clone(), Arc::<Abandoned>::default());
        let (watched, (sender, done)) = (abandoned.clone(), mpsc::channel());
        let serve = move || {
            let (_permit, started) = (self.turns.acquire(), Instant::now());
            let result = watched.pause(Duration::ZERO).and_then(|()| match request {
                Request::TextSearch { query, kind } => {
                    self.text_search(&query, &kind, &engine, &watched)
                }
                Request::ImageSearch(image) => self.image_search(image, &engine, &watched),
                Request::Visit(url) => self.visit(&url, &engine, &watched),
            });
            // Nobody listens to a call that was abandoned.
            drop(sender.send((result, started.elapsed())));
        };
        (thread::Builder::new().name("web".into()).spawn(serve))
            .map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        Ok(PendingCall {
            done,
            abandoned,
            uploads,
        })
    }
}

impl PendingCall {
    /// The result and the time that it took, or `None` once `cancelled` holds.
    pub fn wait_or_cancel(
        self,
        cancelled: &dyn Fn() -> bool,
    ) -> Option<(Result<Found, Error>, Duration)> {
        loop {
            match self.done.recv_timeout(POLL) {
                Ok(done) => return Some(done),
                Err(RecvTimeoutError::Timeout) if cancelled() => return None,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Some((
                        Err(Error::Failed("a web call crashed".into())),
                        Duration::ZERO,
                    ));
                }
            }
        }
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.abandoned.set();
        if self.uploads {
            drop(self.done.recv());
        }
    }
}

//! A search or a visit on a thread of its own, so that a script's calls run side by side.

use std::thread;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::sync::CancellationToken;
use tracing::Span;
use vlrig_models::{Engine, Image, wait_for};

use crate::error::Error;
use crate::results::Found;

/// What a harness asks of the web.
pub enum Request {
    /// Pages or pictures that match some words.
    TextSearch {
        /// Plain words, for the corpus, or whatever Google takes.
        query: String,

        /// A search type, such as `search`, `news` or `images`.
        kind: String,
    },
    /// Pictures like this one.
    ImageSearch(Image),
    /// The page at this URL, as a model wrote it.
    Visit(String),
}

/// A call that is under way. Dropping it cancels the call, which then spends no more of the user's
/// credit.
pub struct PendingCall {
    done: UnboundedReceiver<(Result<Found, Error>, Duration)>,
    cancellation: CancellationToken,
    /// Whether the user's picture may be in the bucket, which the process must not leave it in.
    uploads: bool,
}

impl PendingCall {
    /// `work` is given a handle on `engine` that has the call's own token.
    pub(crate) fn spawn(
        engine: &Engine,
        uploads: bool,
        work: impl FnOnce(&Engine) -> (Result<Found, Error>, Duration) + Send + 'static,
    ) -> Result<Self, Error> {
        let cancellation = engine.cancellation().child_token();
        let engine = engine.with_cancellation(cancellation.clone());
        let (sender, done) = unbounded_channel();
        let span = Span::current();
        let serve = move || {
            let entered = span.entered();
            let result = work(&engine);
            // First, so that the call is logged before its caller goes on.
            drop(entered);
            drop(sender.send(result));
        };
        (thread::Builder::new().name("web".into()).spawn(serve))
            .map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            done,
            cancellation,
            uploads,
        })
    }

    /// The call's result and the time that it took. The outer error is that it was cancelled.
    pub fn wait(mut self) -> vlrig_models::Result<(Result<Found, Error>, Duration)> {
        let crashed = Err(Error::Failed("a web call crashed".into()));
        let done = wait_for(self.done.recv(), &self.cancellation)?;
        Ok(done.unwrap_or((crashed, Duration::ZERO)))
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.cancellation.cancel();
        if self.uploads {
            drop(self.done.blocking_recv());
        }
    }
}

//! A search or a visit on a thread of its own, so that a script's calls run side by side.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use vlrig_models::Image;

use crate::abandoned::Abandoned;
use crate::error::Error;
use crate::results::Found;

/// How often a waiting caller is asked whether it has been cancelled.
const POLL: Duration = Duration::from_millis(50);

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

/// A call that is under way. Dropping it abandons the call.
pub struct PendingCall {
    done: Receiver<(Result<Found, Error>, Duration)>,
    abandoned: Arc<Abandoned>,
    /// Whether the user's picture may be in the bucket, which the process must not leave it in.
    uploads: bool,
}

impl PendingCall {
    pub(crate) fn spawn(
        uploads: bool,
        work: impl FnOnce(&Abandoned) -> (Result<Found, Error>, Duration) + Send + 'static,
    ) -> Result<Self, Error> {
        let abandoned = Arc::<Abandoned>::default();
        let (watched, (sender, done)) = (abandoned.clone(), mpsc::channel());
        // Nobody listens to a call that was abandoned.
        let serve = move || drop(sender.send(work(&watched)));
        (thread::Builder::new().name("web".into()).spawn(serve))
            .map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            done,
            abandoned,
            uploads,
        })
    }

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

//! A request under way: waited for, given up, or followed token by token.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::engine::interruption;
use crate::text::IncrementalDetokenizer;
use crate::types::{Delta, Event, Generation, Observer, Result, Unit};

/// How often a wait asks whether it is still wanted.
const POLL: Duration = Duration::from_millis(200);

/// A request under way. Dropping it cancels the work.
#[must_use]
pub struct Ticket<T> {
    pub(super) result: Box<dyn FnOnce() -> Result<T> + Send>,
    /// How many images have been encoded, of how many. Disconnects when the decoder takes over.
    pub(super) encoding: Receiver<Result<(usize, usize)>>,
    pub(super) observer: Observer,
    /// Disconnects when the work is over.
    pub(super) working: Receiver<Infallible>,
    /// Each token but the last, as it is chosen. It is apart from `working` so that only those
    /// who follow a reply are woken for it.
    pub(super) tokens: Receiver<Delta>,
    pub(super) detokenizer: Option<IncrementalDetokenizer>,
}

impl<T> Ticket<T> {
    pub fn wait(self) -> Result<T> {
        self.wait_for_images(&|| false)?;
        (self.result)()
    }

    /// Returns once the model is loaded and the images are encoded, or else false as soon as
    /// `cancelled` says to give up. The engine's observer hears of the progress on this thread.
    pub fn wait_for_images(&self, cancelled: &dyn Fn() -> bool) -> Result<bool> {
        loop {
            match self.encoding.recv_timeout(POLL) {
                Ok(progress) => {
                    let (done, total) = progress?;
                    (self.observer)(Event::Progress {
                        task: "Looking at images",
                        done: done as u64,
                        total: total as u64,
                        unit: Unit::Images,
                    });
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(true),
            }
            if cancelled() {
                return Ok(false);
            }
            interruption::check()?;
        }
    }

    /// As `wait`, unless `cancelled`, which is asked five times a second, says to give up.
    pub fn wait_or_cancel(self, cancelled: &dyn Fn() -> bool) -> Result<Option<T>> {
        if !self.wait_for_images(cancelled)? {
            return Ok(None);
        }
        while self.working.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            if cancelled() {
                return Ok(None);
            }
        }
        self.wait().map(Some)
    }

    pub(crate) fn map<U>(self, read: impl FnOnce(T) -> Result<U> + Send + 'static) -> Ticket<U>
    where
        T: 'static,
    {
        let result = self.result;
        Ticket {
            result: Box::new(|| read(result()?)),
            encoding: self.encoding,
            observer: self.observer,
            working: self.working,
            tokens: self.tokens,
            detokenizer: self.detokenizer,
        }
    }
}

impl Ticket<Generation> {
    /// As `wait_or_cancel`, and gives `each` every token, also of a cached reply. Their texts add
    /// up to the reply's text; tool calls come whole, at the end.
    pub fn follow(
        mut self,
        each: &mut dyn FnMut(Delta),
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Generation>> {
        let mut detokenizer = self.detokenizer.take().expect("a reply has a detokenizer");
        if !self.wait_for_images(cancelled)? {
            return Ok(None);
        }
        let mut asked = Instant::now();
        loop {
            match self.tokens.recv_timeout(POLL) {
                Ok(delta) => each(Delta {
                    text: detokenizer.add(delta.token_id)?,
                    ..delta
                }),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if asked.elapsed() >= POLL {
                if cancelled() {
                    return Ok(None);
                }
                asked = Instant::now();
            }
        }
        let reply = self.wait()?;
        for (index, &token_id) in reply
            .token_ids
            .iter()
            .enumerate()
            .skip(detokenizer.tokens())
        {
            each(Delta {
                text: match index + 1 == reply.token_ids.len() {
                    true => detokenizer.rest_of(&reply.text).into(),
                    false => detokenizer.add(token_id)?,
                },
                token_id,
                logprob: reply.logprobs[index],
                top_logprobs: reply.top_logprobs.get(index).cloned().unwrap_or_default(),
            });
        }
        Ok(Some(reply))
    }
}

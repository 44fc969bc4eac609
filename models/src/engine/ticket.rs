//! A request under way: waited for, given up, or followed token by token.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::Generation;
use super::reading::Dictation;
use crate::Result;

/// How often a wait asks whether it is still wanted.
const POLL: Duration = Duration::from_millis(200);

/// A request under way. Dropping it cancels the work.
#[must_use]
pub struct Ticket<T> {
    pub(super) result: Box<dyn FnOnce() -> Result<T> + Send>,
    /// Disconnects when the work is over.
    pub(super) working: Receiver<Infallible>,
    /// Each token but the last, as it is chosen. It is apart from `working` so that only those
    /// who follow a reply are woken for it.
    pub(super) tokens: Receiver<Delta>,
    pub(super) dictation: Option<Dictation>,
}

/// One token of a reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delta {
    /// What is now certain to be added to [`Generation::text`]; often not the token's own text.
    pub text: String,
    pub token_id: u32,
    pub logprob: f32,
    /// The likeliest tokens at this step, if they were asked for.
    pub top_logprobs: Vec<(u32, f32)>,
}

impl<T> Ticket<T> {
    pub fn wait(self) -> Result<T> {
        (self.result)()
    }

    /// As `wait`, unless `cancelled`, which is asked five times a second, says to give up.
    pub fn wait_or_cancel(self, cancelled: &dyn Fn() -> bool) -> Result<Option<T>> {
        while self.working.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            if cancelled() {
                return Ok(None);
            }
        }
        self.wait().map(Some)
    }

    pub(super) fn map<U>(self, read: impl FnOnce(T) -> Result<U> + Send + 'static) -> Ticket<U>
    where
        T: 'static,
    {
        let result = self.result;
        Ticket {
            result: Box::new(|| read(result()?)),
            working: self.working,
            tokens: self.tokens,
            dictation: self.dictation,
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
        let mut dictation = self.dictation.take().expect("a reply has a dictation");
        let mut asked = Instant::now();
        loop {
            match self.tokens.recv_timeout(POLL) {
                Ok(delta) => each(Delta {
                    text: dictation.add(delta.token_id)?,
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
        for (index, &token_id) in reply.token_ids.iter().enumerate().skip(dictation.tokens()) {
            each(Delta {
                text: match index + 1 == reply.token_ids.len() {
                    true => dictation.rest_of(&reply.text).into(),
                    false => dictation.add(token_id)?,
                },
                token_id,
                logprob: reply.logprobs[index],
                top_logprobs: reply.top_logprobs.get(index).cloned().unwrap_or_default(),
            });
        }
        Ok(Some(reply))
    }
}

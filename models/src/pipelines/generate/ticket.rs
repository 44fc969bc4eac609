//! A request under way: waited for, or followed token by token.

use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::engine::wait_for;
use crate::text::IncrementalDetokenizer;
use crate::types::{Delta, Event, Generation, Observer, Result, Unit};

/// Waits for the engine's results, and reads them.
pub(super) type Finisher<T> = Box<dyn FnOnce(&CancellationToken) -> Result<T> + Send>;

/// A request under way. Dropping it cancels the work, and so does the token of the
/// [`Engine`](crate::Engine) that started it.
#[must_use]
pub struct Ticket<T> {
    pub(super) result: Finisher<T>,
    /// How many images have been encoded, of how many. Closes when the decoder takes over.
    pub(super) encoding: UnboundedReceiver<Result<(usize, usize)>>,
    pub(super) observer: Observer,
    pub(super) cancellation: DropGuard,
    /// Each token but the last, as it is chosen.
    pub(super) tokens: UnboundedReceiver<Delta>,
    pub(super) detokenizer: Option<IncrementalDetokenizer>,
}

impl<T> Ticket<T> {
    pub fn wait(mut self) -> Result<T> {
        self.wait_for_images()?;
        (self.result)(self.cancellation.token())
    }

    /// Returns once the model is loaded and the images are encoded. The engine's observer hears of
    /// the progress on this thread.
    pub fn wait_for_images(&mut self) -> Result<()> {
        while let Some(progress) = wait_for(self.encoding.recv(), self.cancellation.token())? {
            let (done, total) = progress?;
            (self.observer)(Event::Progress {
                task: "Looking at images",
                done: done as u64,
                total: total as u64,
                unit: Unit::Images,
            });
        }
        Ok(())
    }

    pub(crate) fn map<U>(self, read: impl FnOnce(T) -> Result<U> + Send + 'static) -> Ticket<U>
    where
        T: 'static,
    {
        let result = self.result;
        Ticket {
            result: Box::new(|cancellation| read(result(cancellation)?)),
            encoding: self.encoding,
            observer: self.observer,
            cancellation: self.cancellation,
            tokens: self.tokens,
            detokenizer: self.detokenizer,
        }
    }
}

impl Ticket<Generation> {
    /// As `wait`, and gives `each` every token, also of a cached reply. Their texts add
    /// up to the reply's text; tool calls come whole, at the end.
    pub fn follow(mut self, each: &mut dyn FnMut(Delta)) -> Result<Generation> {
        let mut detokenizer = self.detokenizer.take().expect("a reply has a detokenizer");
        self.wait_for_images()?;
        while let Some(delta) = wait_for(self.tokens.recv(), self.cancellation.token())? {
            each(Delta {
                text: detokenizer.add(delta.token_id)?,
                ..delta
            });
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
        Ok(reply)
    }
}

//! Giving up a caller's work from outside, however deep in the engine it is waiting.

use std::cell::RefCell;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::types::{Error, Result};

const POLL: Duration = Duration::from_millis(100);

type Interrupted = Option<Box<dyn Fn() -> bool>>;

thread_local! {
    static INTERRUPTED: RefCell<Interrupted> = const { RefCell::new(None) };
}

/// Runs `work`, whose waits on this thread fail once `interrupted` is true.
pub fn interruptible<T>(interrupted: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    struct Restore(Interrupted);
    impl Drop for Restore {
        fn drop(&mut self) {
            INTERRUPTED.set(self.0.take());
        }
    }
    let _restore = Restore(INTERRUPTED.replace(Some(Box::new(interrupted))));
    work()
}

pub fn check() -> Result<()> {
    match INTERRUPTED.with_borrow(|interrupted| interrupted.as_ref().is_some_and(|it| it())) {
        true => Err(Error::Device("the work was interrupted".into())),
        false => Ok(()),
    }
}

/// `None` if the sender has gone.
pub(super) fn receive<T>(receiver: &Receiver<T>) -> Result<Option<T>> {
    loop {
        check()?;
        match receiver.recv_timeout(POLL) {
            Err(RecvTimeoutError::Timeout) => {}
            received => return Ok(received.ok()),
        }
    }
}

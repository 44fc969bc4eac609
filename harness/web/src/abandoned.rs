//! Stops the calls of a question that has ended.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::error::Error;

/// Set once nobody waits for a call's result, so that it spends no more of the user's credit.
#[derive(Default)]
pub struct Abandoned {
    is_set: Mutex<bool>,
    changed: Condvar,
}

impl Abandoned {
    pub fn set(&self) {
        *self.is_set.lock() = true;
        self.changed.notify_all();
    }

    /// Sleeps, unless or until the call is abandoned.
    pub fn pause(&self, time: Duration) -> Result<(), Error> {
        let mut is_set = self.is_set.lock();
        (self.changed).wait_while_for(&mut is_set, |is_set| !*is_set, time);
        match *is_set {
            true => Err(Error::Failed("the question has ended".into())),
            false => Ok(()),
        }
    }
}

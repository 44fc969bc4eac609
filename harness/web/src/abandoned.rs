//! Stops the calls of a question that has ended.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::error::Error;

/// Set once nobody waits for a call's result, so that it spends no more of the user's credit.
#[derive(Default)]
pub struct Abandoned {
    is_set: Mutex<bool>,
    changed: Condvar,
}

impl Abandoned {
    pub fn set(&self) {
        *self.is_set.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_all();
    }

    /// Sleeps, unless or until the call is abandoned.
    pub fn pause(&self, time: Duration) -> Result<(), Error> {
        let is_set = self.is_set.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = (self.changed).wait_timeout_while(is_set, time, |is_set| !*is_set);
        match *waited.unwrap_or_else(PoisonError::into_inner).0 {
            true => Err(Error::Failed("the question has ended".into())),
            false => Ok(()),
        }
    }
}

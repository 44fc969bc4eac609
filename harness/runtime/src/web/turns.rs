//! Bounds how many calls are under way, and stops those whose question has ended.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::host::Denial;

pub struct Turns {
    free: Mutex<usize>,
    freed: Condvar,
}

pub struct Turn<'a>(&'a Turns);

impl Turns {
    pub fn new(count: usize) -> Self {
        Self {
            free: Mutex::new(count),
            freed: Condvar::new(),
        }
    }

    pub fn take(&self) -> Turn<'_> {
        let free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        let free = self.freed.wait_while(free, |free| *free == 0);
        *free.unwrap_or_else(PoisonError::into_inner) -= 1;
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.0.freed.notify_one();
    }
}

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
    pub fn pause(&self, time: Duration) -> Result<(), Denial> {
        let is_set = self.is_set.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = (self.changed).wait_timeout_while(is_set, time, |is_set| !*is_set);
        match *waited.unwrap_or_else(PoisonError::into_inner).0 {
            true => Err(Denial::Failed("the question has ended".into())),
            false => Ok(()),
        }
    }
}

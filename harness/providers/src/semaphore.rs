//! Bounds how many calls are under way at once.

use parking_lot::{Condvar, Mutex};

/// A counting semaphore for threads that block.
pub struct Semaphore {
    free: Mutex<usize>,
    freed: Condvar,
}

/// Returns to its semaphore when it is dropped.
pub struct Permit<'a>(&'a Semaphore);

impl Semaphore {
    /// At most `permits` are out at a time.
    pub fn new(permits: usize) -> Self {
        Self {
            free: Mutex::new(permits),
            freed: Condvar::new(),
        }
    }

    /// Waits until a permit is free.
    pub fn acquire(&self) -> Permit<'_> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        Permit(self)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += 1;
        self.0.freed.notify_one();
    }
}

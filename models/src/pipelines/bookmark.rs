//! How far a long job has come, kept in the disk cache so that an interrupted one goes on.

use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::{CacheKind, DiskCache};
use crate::types::Digest;

/// The work between two saves takes at least this many times as long as a save, which writes
/// all that has been done.
const WORK_TO_SAVING: u32 = 50;

pub struct Bookmark<'a> {
    disk: &'a DiskCache,
    kind: CacheKind,
    key: Digest,
    due: Instant,
}

impl<'a> Bookmark<'a> {
    /// `result` is the key under which the finished job's result will be kept.
    pub fn new(disk: &'a DiskCache, kind: CacheKind, result: Digest) -> Self {
        Self {
            disk,
            kind,
            key: result.and("unfinished"),
            due: Instant::now(),
        }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        self.disk.cache_get_large(self.kind, self.key)
    }

    pub fn save_if_due<T: Serialize>(&mut self, place: impl FnOnce() -> T) {
        let started = Instant::now();
        if self.disk.is_on() && started >= self.due {
            self.disk.cache_put_large(self.kind, self.key, &place());
            self.due = started + started.elapsed() * WORK_TO_SAVING;
        }
    }

    pub fn remove(self) {
        self.disk.remove(self.kind, self.key);
    }
}

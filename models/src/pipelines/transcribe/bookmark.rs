//! How far a transcription has come, kept in the disk cache so that an interrupted one goes on.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::language::Detection;
use crate::cache::{CacheKind, DiskCache};
use crate::types::{Digest, Segment};

/// The work between two saves takes at least this many times as long as a save, which writes
/// all that has been heard.
const WORK_TO_SAVING: u32 = 50;

/// Each window's segments, and how its language was found, by its first tick.
pub type Drafts = BTreeMap<usize, (Option<Detection>, Vec<Segment>)>;

#[derive(Serialize, Deserialize)]
pub struct Place {
    /// The ticks still to be heard.
    pub waiting: VecDeque<Range<usize>>,
    pub drafts: Drafts,
}

pub struct Bookmark<'a> {
    disk: &'a DiskCache,
    key: Digest,
    due: Instant,
}

impl<'a> Bookmark<'a> {
    /// `transcript` is the key under which the finished one will be kept.
    pub fn new(disk: &'a DiskCache, transcript: Digest) -> Self {
        Self {
            disk,
            key: transcript.and("unfinished"),
            due: Instant::now(),
        }
    }

    pub fn read(&self) -> Option<Place> {
        self.disk.cache_get(CacheKind::Speech, self.key)
    }

    pub fn save_if_due(&mut self, place: impl FnOnce() -> Place) {
        let started = Instant::now();
        if self.disk.is_on() && started >= self.due {
            self.disk.cache_put(CacheKind::Speech, self.key, &place());
            self.due = started + started.elapsed() * WORK_TO_SAVING;
        }
    }

    pub fn remove(self) {
        self.disk.remove(CacheKind::Speech, self.key);
    }
}

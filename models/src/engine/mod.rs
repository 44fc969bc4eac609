//! The engine: a handle that any thread may call, in front of the thread that owns the device.
//!
//! Tokenising, decoding video, resizing and disk caches run on the caller's thread, so that the
//! device's thread does nothing but model work.

mod embed;
mod generate;
mod settings;
mod timings;
mod worker;

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

pub use embed::Embeddings;
pub use generate::{Finish, Generation, Part, Request};
pub use settings::{DeviceChoice, Settings};
use timings::Stopwatch;
pub use timings::Timings;
use worker::Worker;

use crate::cache::DiskCache;
use crate::checkpoint::Checkpoint;
use crate::{Event, Result, Source, Unit};

/// Clones share one device and its caches. Calls block until their work is done.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
}

struct Shared {
    settings: Settings,
    worker: Worker,
    disk: DiskCache,
    stopwatch: Stopwatch,
    vlm: Mutex<Option<Arc<generate::Vlm>>>,
    embedder: Mutex<Option<Arc<embed::Embedder>>>,
}

impl Engine {
    /// Opens the device. Models are found, downloaded and loaded on first use.
    pub fn new(settings: Settings) -> Result<Self> {
        let stopwatch = Stopwatch::default();
        let shared = Shared {
            worker: Worker::start(&settings, &stopwatch)?,
            disk: DiskCache::new(
                settings.cache_dir.clone(),
                settings.disk_cache_bytes,
                settings.observer.clone(),
            ),
            stopwatch,
            settings,
            vlm: Mutex::default(),
            embedder: Mutex::default(),
        };
        Ok(Self {
            shared: Arc::new(shared),
        })
    }

    /// Opens a video, picture or sound file.
    pub fn open(&self, path: &Path) -> Result<Source> {
        self.shared.stopwatch.time(
            |stage| &mut stage.open_media,
            || Source::open(path, &self.shared.disk),
        )
    }

    pub fn timings(&self) -> Timings {
        self.shared.stopwatch.read()
    }
}

impl Shared {
    /// Opens a model's files once. A failure is not remembered, so the next call tries again.
    fn open_once<T>(
        &self,
        slot: &Mutex<Option<Arc<T>>>,
        name: &str,
        open: impl FnOnce(Checkpoint) -> Result<T>,
    ) -> Result<Arc<T>> {
        let locate = || Checkpoint::locate(name, self.settings.offline, &self.settings.observer);
        Ok(
            match &mut *slot.lock().unwrap_or_else(PoisonError::into_inner) {
                Some(opened) => opened.clone(),
                empty => empty
                    .insert(Arc::new(
                        self.stopwatch
                            .time(|stage| &mut stage.load_models, || open(locate()?))?,
                    ))
                    .clone(),
            },
        )
    }

    /// Begins a task over `total` images, and gives a function that counts those done.
    fn progress<'a>(&'a self, task: &'a str, total: usize) -> impl FnMut(usize) + 'a {
        let mut done = 0;
        let mut advance = move |count: usize| {
            done += count as u64;
            (self.settings.observer)(Event::Progress {
                task,
                done,
                total: total as u64,
                unit: Unit::Images,
            });
        };
        if total > 0 {
            advance(0);
        }
        advance
    }
}

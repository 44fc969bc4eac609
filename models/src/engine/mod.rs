//! The engine: a handle that any thread may call, in front of the thread that owns the device.
//!
//! Tokenising, decoding video, resizing and disk caches run on the caller's thread, so that the
//! device's thread does nothing but model work.

mod batcher;
mod conversation;
mod device;
mod embed;
mod generate;
mod geometry;
mod ground;
mod interruption;
mod memory;
mod ocr;
mod prompting;
mod prosody;
mod pulse;
mod reading;
mod reply;
mod request;
mod residents;
mod revision;
mod sampling;
mod scheduler;
mod schema;
mod seat;
mod settings;
mod speech;
mod ticket;
mod timings;
mod vlm;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

pub use conversation::{Tool, ToolCall, ToolChoice, Turn};
pub use embed::Embeddings;
pub use memory::DeviceInfo;
pub use ocr::Writing;
pub use pulse::Pulse;
pub use request::{Finish, Generation, Part, Request, Sampling, Scores, Usage};
pub use revision::Role;
pub(crate) use seat::Seat;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use settings::{DeviceChoice, Settings};
pub use speech::{Segment, SpeechOptions, Transcript, Word};
pub use ticket::{Delta, Ticket};
use timings::Stopwatch;
pub use timings::Timings;
use worker::Worker;

use crate::cache::{DiskCache, Kind};
use crate::checkpoint::{Access, Checkpoint};
use crate::{Digest, Error, Event, Result, Source, Unit};

/// Goes into every key on disk. Raise it when preprocessing, a model or sampling changes results.
const RESULTS_VERSION: u32 = 1;

/// Clones share one device and its caches. Calls block until their work is done.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    /// The VLM that this handle uses, unless it is the one in the settings.
    other_model: Option<String>,
}

/// Filled on first use.
type Slot<T> = Mutex<Option<Arc<T>>>;

struct Shared {
    settings: Settings,
    worker: Worker,
    disk: Arc<DiskCache>,
    stopwatch: Stopwatch,
    roles_used: Mutex<BTreeSet<Role>>,
    unavailable: Mutex<BTreeMap<Role, Option<String>>>,
    vlm: Slot<vlm::Vlm>,
    other_vlms: Mutex<BTreeMap<String, Arc<Slot<vlm::Vlm>>>>,
    embedder: Slot<embed::Embedder>,
    speech_model: Slot<speech::SpeechModel>,
    ports: Mutex<BTreeMap<Role, Arc<Slot<seat::AnyPort>>>>,
}

impl Engine {
    /// Opens the device. Models are found, downloaded and loaded on first use.
    pub fn new(settings: Settings) -> Result<Self> {
        let stopwatch = Stopwatch::default();
        let disk = Arc::new(DiskCache::new(
            settings.cache_dir.clone(),
            settings.disk_cache_bytes,
            settings.observer.clone(),
        ));
        let shared = Shared {
            worker: Worker::start(&settings, &stopwatch, disk.clone())?,
            disk,
            stopwatch,
            settings,
            roles_used: Mutex::default(),
            unavailable: Mutex::default(),
            vlm: Mutex::default(),
            embedder: Mutex::default(),
            speech_model: Mutex::default(),
            other_vlms: Mutex::default(),
            ports: Mutex::default(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            other_model: None,
        })
    }

    /// A handle on the same device and caches whose requests go to the VLM `name`, a Hub id or a
    /// folder. [`Engine::settings`] still names the main one.
    pub fn with_model(&self, name: &str) -> Self {
        Self {
            shared: self.shared.clone(),
            other_model: (name != self.shared.settings.model).then(|| name.into()),
        }
    }

    /// The models whose weights are on the device now.
    pub fn loaded_models(&self) -> Result<BTreeSet<String>> {
        self.shared
            .worker
            .run(|resident| Ok(resident.models.names()))
    }

    /// How often a grounder or a segmenter has had to encode a picture.
    pub fn pictures_encoded(&self) -> Result<usize> {
        self.shared
            .worker
            .run(|resident| Ok(resident.pictures_encoded))
    }

    /// Opens a video, picture or sound file.
    pub fn open(&self, path: &Path) -> Result<Source> {
        self.shared.stopwatch.time(
            |stage| &mut stage.open_media,
            || Source::open(path, &self.shared.disk),
        )
    }

    pub fn device_info(&self) -> Result<DeviceInfo> {
        self.shared
            .worker
            .run(|resident| DeviceInfo::read(resident.kernels.device()))
    }

    /// Compares each kernel on the device with its reference, and names those that disagree.
    pub fn faulty_kernels(&self) -> Result<Vec<String>> {
        self.shared.worker.run(|resident| {
            Ok(vlrig_kernels::check::faulty_operations(
                &resident.kernels.clone().replacing(&[]),
            )?)
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub fn timings(&self) -> Timings {
        self.shared.stopwatch.read()
    }
}

/// Fills `slot` on first use. A failure is not remembered, so the next call tries again.
fn once<T>(slot: &Mutex<Option<Arc<T>>>, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    Ok(
        match &mut *slot.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(made) => made.clone(),
            empty => empty.insert(Arc::new(make()?)).clone(),
        },
    )
}

impl Shared {
    fn locate(&self, role: Role) -> Result<Checkpoint> {
        let name = self.settings.model_for(role).ok_or_else(|| {
            Error::Checkpoint(format!(
                "{} is none, but this needs such a model; name one with --{}",
                role.key(),
                role.key().replace('_', "-")
            ))
        })?;
        self.find(name)
    }

    fn note_use(&self, role: Role) {
        let used = self.roles_used.lock();
        used.unwrap_or_else(PoisonError::into_inner).insert(role);
    }

    fn find(&self, name: &str) -> Result<Checkpoint> {
        let access = if self.settings.offline {
            Access::Offline
        } else {
            Access::CacheFirst
        };
        Checkpoint::locate(name, access, &self.settings.observer)
    }

    /// Opens a model's files once.
    fn open_once<T>(
        &self,
        slot: &Mutex<Option<Arc<T>>>,
        role: Role,
        open: impl FnOnce(Checkpoint) -> Result<T>,
    ) -> Result<Arc<T>> {
        once(slot, || {
            let opened = self
                .stopwatch
                .time(|stage| &mut stage.load_models, || open(self.locate(role)?))?;
            self.note_use(role);
            Ok(opened)
        })
    }

    /// What a model's results on disk are filed under: its files and the precision that it runs in.
    fn identity(&self, checkpoint: &Checkpoint) -> Result<Digest> {
        let precision = self.worker.kernels.dtype().as_str();
        // Hashing a folder of weights takes seconds, which is wasted if nothing is filed.
        let files = if self.disk.is_on() {
            checkpoint.identity(&self.disk)?
        } else {
            Digest::of("")
        };
        Ok(files.and(format!(
            "version {RESULTS_VERSION}, {precision}, reference kernels {}",
            self.settings.reference_kernels
        )))
    }

    /// A result that the disk cache holds as JSON.
    fn recall<T: DeserializeOwned>(&self, kind: Kind, key: Digest) -> Option<T> {
        serde_json::from_slice(&self.disk.get(kind, key)?).ok()
    }

    fn remember(&self, kind: Kind, key: Digest, result: &impl Serialize) {
        if self.disk.is_on()
            && let Ok(bytes) = serde_json::to_vec(result)
        {
            self.disk.put(kind, key, &bytes);
        }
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

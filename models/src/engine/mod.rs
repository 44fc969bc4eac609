//! The engine: a handle that any thread may call, in front of the thread that owns the device.
//!
//! Tokenising, decoding video, resizing and disk caches run on other threads, so that the device's
//! thread does nothing but model work. `plan` divides the device's memory, and `model_pool` its time.

mod device;
mod embed;
mod generate;
mod geometry;
mod ground;
mod interruption;
mod model_handle;
mod model_pool;
mod network_runner;
mod ocr;
mod plan;
mod prompting;
mod prosody;
mod pulse;
mod reading;
mod reply;
mod revision;
mod sampling;
mod scheduler;
mod schema;
mod selection;
mod settings;
mod speech;
mod ticket;
mod vlm;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once, PoisonError};

pub use device::DeviceInfo;
pub use embed::Embeddings;
pub(crate) use model_handle::{ModelHandle, Registration};
pub use ocr::Writing;
use plan::Planner;
pub use plan::{Grant, MemoryPlan, Refusal, Workload, plan_memory};
pub use prompting::TokenCount;
pub use pulse::Pulse;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use settings::{DeviceChoice, Settings, SmallerModels};
pub use ticket::Ticket;
use worker::{Message, Worker};

use crate::arch::depth_anything::DepthAnything;
use crate::arch::grounding::{Detector, Segmenter};
use crate::cache::{DiskCache, Kind};
use crate::checkpoint::Checkpoint;
use crate::types::{
    Digest, Error, Event, MediaStore, Result, Role, Source, Stage, Stopwatch, Timings, Unit,
};

/// Goes into every key on disk. Raise it when preprocessing, a model or sampling changes results.
const RESULTS_VERSION: u32 = 2;

/// Clones share one device and its caches. Calls block until their work is done.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    /// The VLM that this handle uses, unless it is the one in the settings.
    other_model: Option<String>,
}

/// Filled on first use.
type Slot<T> = Mutex<Option<Arc<T>>>;

/// A network that has been added to the engine. Its weights load when it is first used.
struct Opened<M> {
    model: M,
    checkpoint: Arc<Checkpoint>,
    grant: Grant,
    /// Covers the weights, the preprocessing and the precision.
    identity: Digest,
}

struct Shared {
    settings: Settings,
    worker: Worker,
    planner: Planner,
    /// Tells the user, once, of a smaller model that took the place of the default.
    notice: Once,
    pictures_encoded: Arc<AtomicUsize>,
    disk: Arc<DiskCache>,
    media: Arc<MediaStore>,
    stopwatch: Stopwatch,
    roles_used: Mutex<BTreeSet<Role>>,
    unavailable: Mutex<BTreeMap<Role, Option<String>>>,
    vlm: Slot<vlm::Vlm>,
    other_vlms: Mutex<BTreeMap<String, Arc<Slot<vlm::Vlm>>>>,
    embedder: Slot<Opened<ModelHandle<embed::Embedder>>>,
    speech_model: Slot<speech::SpeechModel>,
    grounder: Slot<Opened<Box<dyn Detector>>>,
    segmenter: Slot<Opened<Box<dyn Segmenter>>>,
    depth_model: Slot<Opened<ModelHandle<DepthAnything>>>,
    camera_model: Slot<Opened<ModelHandle<DepthAnything>>>,
}

impl Engine {
    /// Opens the device. Models are found, downloaded and loaded on first use. [`Engine::settings`]
    /// has the model that was chosen, if `settings` left a choice.
    pub fn new(mut settings: Settings) -> Result<Self> {
        let stopwatch = Stopwatch::default();
        let disk = Arc::new(DiskCache::new(
            settings.cache_dir.clone(),
            settings.disk_cache_bytes,
            settings.observer.clone(),
        ));
        let worker = Worker::start(&settings, &stopwatch, disk.clone())?;
        let shared = Shared {
            planner: Planner::new(&mut settings, worker.device.clone()),
            notice: Once::new(),
            pictures_encoded: Arc::default(),
            worker,
            media: MediaStore::new(disk.clone(), settings.audio_track),
            disk,
            stopwatch,
            settings,
            roles_used: Mutex::default(),
            unavailable: Mutex::default(),
            vlm: Mutex::default(),
            embedder: Mutex::default(),
            speech_model: Mutex::default(),
            other_vlms: Mutex::default(),
            grounder: Mutex::default(),
            segmenter: Mutex::default(),
            depth_model: Mutex::default(),
            camera_model: Mutex::default(),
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
        self.shared.worker.ask(Message::LoadedModels)
    }

    /// How often a grounder or a segmenter has had to encode a picture.
    pub fn pictures_encoded(&self) -> usize {
        self.shared.pictures_encoded.load(Ordering::Relaxed)
    }

    /// Refuses settings under which the main model or a second VLM does not fit. It downloads
    /// nothing but their configs.
    pub fn check_memory(&self) -> Result<()> {
        self.shared.announce_model();
        self.shared.planner.check_vlms()
    }

    /// Refuses a request of `frames` of this size, if it could never fit in the main model's KV cache.
    pub fn check_frames(&self, size: (u32, u32), frames: usize) -> Result<()> {
        let checked = self.shared.planner.check_frames(size, frames);
        checked.map_err(|reason| Error::Device(format!("{}: {reason}", self.settings().model)))
    }

    /// Opens a video, picture or sound file.
    pub fn open(&self, path: &Path) -> Result<Source> {
        self.shared.stopwatch.time(
            |stage| &mut stage.open_media,
            || Source::open(path, &self.shared.media),
        )
    }

    pub fn device_info(&self) -> Result<DeviceInfo> {
        self.shared.worker.ask(Message::DeviceInfo)
    }

    /// Compares each kernel on the device with its reference, and names those that disagree.
    pub fn faulty_kernels(&self) -> Result<Vec<String>> {
        self.shared.worker.ask(Message::FaultyKernels)
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub fn timings(&self) -> Timings {
        self.shared.stopwatch.read()
    }
}

/// Fills `slot` on first use. A failure is not remembered, so the next call tries again.
fn once<T, M: Into<Arc<T>>>(slot: &Slot<T>, make: impl FnOnce() -> Result<M>) -> Result<Arc<T>> {
    Ok(
        match &mut *slot.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(made) => made.clone(),
            empty => empty.insert(make()?.into()).clone(),
        },
    )
}

impl Shared {
    fn locate(&self, role: Role) -> Result<Checkpoint> {
        let name = self.settings.model_for(role).ok_or_else(|| {
            Error::Checkpoint(format!(
                "{} is none, but this needs such a model; name one with {}",
                role.key(),
                role.flag()
            ))
        })?;
        if role == Role::Model {
            self.announce_model();
        }
        self.find(name)
    }

    fn announce_model(&self) {
        if let Some(notice) = &self.planner.notice {
            (self.notice).call_once(|| (self.settings.observer)(Event::Note(notice)));
        }
    }

    fn precision(&self) -> &'static str {
        if self.worker.device.is_gpu {
            "bf16"
        } else {
            "f32"
        }
    }

    fn note_use(&self, role: Role) {
        let used = self.roles_used.lock();
        used.unwrap_or_else(PoisonError::into_inner).insert(role);
    }

    fn find(&self, name: &str) -> Result<Checkpoint> {
        Checkpoint::locate(name, self.settings.access(), &self.settings.observer)
    }

    /// Opens a model's files once, if the memory plan has room for it.
    fn open_once<T>(
        &self,
        slot: &Slot<T>,
        role: Role,
        open: impl FnOnce(Checkpoint, Grant) -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        once(slot, || {
            let opened = self.open(|| self.locate(role), Some(role), open)?;
            self.note_use(role);
            Ok(opened)
        })
    }

    fn open<T>(
        &self,
        locate: impl FnOnce() -> Result<Checkpoint>,
        role: Option<Role>,
        open: impl FnOnce(Checkpoint, Grant) -> Result<T>,
    ) -> Result<T> {
        let granted = || {
            let checkpoint = locate()?;
            let grant = self.planner.grant(&checkpoint, role)?;
            open(checkpoint, grant)
        };
        self.stopwatch.time(|stage| &mut stage.load_models, granted)
    }

    /// The network that has `role`. Its passes are timed as `stage`.
    fn network<M>(
        &self,
        slot: &Slot<Opened<M>>,
        role: Role,
        stage: Stage,
        open: impl FnOnce(&Checkpoint, Registration) -> Result<M>,
    ) -> Result<Arc<Opened<M>>> {
        self.open_once(slot, role, |checkpoint, grant| {
            let checkpoint = Arc::new(checkpoint);
            let registration = Registration {
                shared: self,
                checkpoint: checkpoint.clone(),
                grant: grant.clone(),
                stage,
            };
            Ok(Arc::new(Opened {
                model: open(&checkpoint, registration)?,
                identity: self.identity(&checkpoint)?,
                checkpoint,
                grant,
            }))
        })
    }

    /// What a model's results on disk are filed under: its files and the precision that it runs in.
    fn identity(&self, checkpoint: &Checkpoint) -> Result<Digest> {
        let precision = self.precision();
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

//! Answers questions with one harness: ingests each video once, then runs `answer`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use vlrig_media::Media;
use vlrig_models::{Digest, Engine, Source};

use crate::error::{Error, Fault};
use crate::handles::Handles;
use crate::harness::Harness;
use crate::host::Host;
use crate::limits::Limits;
use crate::outcome::{Outcome, Phase, Reply, Trace};
use crate::params;
use crate::protocol::Job;
use crate::supervisor::supervise;
use crate::worker::Worker;

/// A memory pins embeddings on the device. Ingesting again mostly hits the engine's caches.
const REMEMBERED_VIDEOS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// All that a harness learns of a question. There is no place in it for a label or an id.
#[derive(Clone)]
#[non_exhaustive]
pub struct Item {
    pub question: String,
    /// The options' texts, without letters. Empty for an open question.
    pub options: Vec<String>,
    pub media: Vec<Source>,
}

impl Item {
    pub fn new(question: impl Into<String>, options: Vec<String>, media: Vec<Source>) -> Self {
        Self {
            question: question.into(),
            options,
            media,
        }
    }
}

/// A harness with its settings, ready to answer. Many threads may use it at once.
pub struct Runner {
    engine: Engine,
    harness: Harness,
    limits: Limits,
    settings: Map<String, Value>,
    ingests: bool,
    idle_workers: Mutex<Vec<Worker>>,
    memories: Mutex<LruCache<Digest, Arc<MemorySlot>>>,
}

/// Locked while its video is ingested, so that other questions about the video wait for that.
type MemorySlot = Mutex<Option<Result<Arc<Memory>, Fault>>>;

/// What `ingest` returned, and the handles that it refers to.
struct Memory {
    json: String,
    handles: Handles,
}

#[derive(Deserialize)]
struct Exports {
    params: Map<String, Value>,
    ingests: bool,
}

impl Runner {
    /// Loads the harness in a sandbox and checks its exports, and `params` against those that it
    /// declares. A param given as a string is read as its declared type.
    pub fn new(
        engine: Engine,
        harness: Harness,
        params: &BTreeMap<String, Value>,
        limits: Limits,
    ) -> Result<Self, Error> {
        let mut runner = Self {
            engine,
            harness,
            limits,
            settings: Map::new(),
            ingests: false,
            idle_workers: Mutex::default(),
            memories: Mutex::new(LruCache::new(REMEMBERED_VIDEOS)),
        };
        let mut trace = Trace::default();
        let mut host = runner.host(Phase::Ingest, &mut trace);
        let exports: Exports = runner.run(json!({ "kind": "describe" }), &[], &mut host)?;
        runner.settings = params::resolve(runner.harness.name(), &exports.params, params)?;
        runner.ingests = exports.ingests;
        Ok(runner)
    }

    /// Answers one question. However the script behaves, this returns and leaves none of it running.
    pub fn answer(&self, item: &Item) -> Outcome {
        let mut trace = Trace::default();
        let result = self.try_answer(item, &mut trace);
        trace.conclude(result)
    }

    fn try_answer(&self, item: &Item, trace: &mut Trace) -> Result<Reply, Fault> {
        let mut memories = Vec::new();
        for source in &item.media {
            if self.ingests && matches!(source.media(), Media::Video(_)) {
                memories.push(self.remember(source, trace)?);
            }
        }

        let mut host = self.host(Phase::Answer, trace);
        let media: Result<Vec<_>, _> = item
            .media
            .iter()
            .map(|source| host.handles.add_medium(source))
            .collect();
        let memories = memories.iter().map(|memory| {
            json!({ "json": memory.json, "first_handle": host.handles.append(&memory.handles) })
        });
        let task = json!({
            "kind": "answer",
            "question": item.question,
            "options": item.options,
            "media": media.map_err(Fault::System)?,
            "memories": Value::from_iter(memories),
        });
        self.run(task, item.question.as_bytes(), &mut host)
    }

    fn remember(&self, video: &Source, trace: &mut Trace) -> Result<Arc<Memory>, Fault> {
        let slot = Arc::clone(lock(&self.memories).get_or_insert(video.digest(), Arc::default));
        let mut slot = lock(&slot);
        if let Some(known) = &*slot {
            return known.clone();
        }
        let result = self.ingest(video, trace).map(Arc::new);
        // A script's fault would only recur, perhaps after a whole timeout; the system's may pass.
        if !matches!(result, Err(Fault::System(_))) {
            *slot = Some(result.clone());
        }
        result
    }

    fn ingest(&self, video: &Source, trace: &mut Trace) -> Result<Memory, Fault> {
        let mut host = self.host(Phase::Ingest, trace);
        let video = host.handles.add_medium(video).map_err(Fault::System)?;
        let json = self.run(json!({ "kind": "ingest", "video": video }), &[], &mut host)?;
        Ok(Memory {
            json,
            handles: host.handles,
        })
    }

    fn host<'a>(&'a self, phase: Phase, trace: &'a mut Trace) -> Host<'a> {
        Host::new(&self.engine, &self.limits, phase, trace)
    }

    /// Runs one of the tasks of `programs/host/main.js` in a fresh context.
    fn run<T: DeserializeOwned>(
        &self,
        task: Value,
        salt: &[u8],
        host: &mut Host,
    ) -> Result<T, Fault> {
        let Limits {
            frames,
            pool,
            max_tokens,
            max_calls,
            seed,
            ..
        } = self.limits;
        let input = json!({
            "entry": format!("./{}", self.harness.modules.entry()),
            "limits": { "frames": frames, "pool": pool, "maxTokens": max_tokens, "maxCalls": max_calls },
            "settings": self.settings,
            "seed": random_state(seed, salt),
            "task": task,
        });
        let job = Job {
            modules: self.harness.modules.clone(),
            input,
        };

        let mut worker = self.worker()?;
        let result = supervise(&mut worker, &job, host)?;
        lock(&self.idle_workers).push(worker);
        Ok(result)
    }

    fn worker(&self) -> Result<Worker, Fault> {
        while let Some(mut worker) = lock(&self.idle_workers).pop() {
            if worker.is_alive() {
                return Ok(worker);
            }
        }
        Worker::start(self.limits.script_memory)
    }
}

fn random_state(seed: u64, salt: &[u8]) -> [u32; 4] {
    let hash = blake3::Hasher::new()
        .update(&seed.to_le_bytes())
        .update(salt)
        .finalize();
    let (words, _) = hash.as_bytes().as_chunks();
    std::array::from_fn(|i| u32::from_le_bytes(words[i]))
}

/// The data under these locks is whole between statements, so another thread's panic spoils nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

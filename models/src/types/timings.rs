//! Where the time went.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;

/// Seconds spent in each stage since the engine started. Decoding and preparing images run beside
/// the model stages, so the sum can exceed the time that passed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Timings {
    /// Indexing and hashing media files.
    pub open_media: f64,
    /// Downloading, reading and packing models.
    pub load_models: f64,
    /// Decoding, resizing and normalising images.
    pub prepare_images: f64,
    pub embed: f64,
    /// Scanning indexes for a query.
    pub search: f64,
    /// The vision tower of the vision-language model.
    pub vision: f64,
    pub prefill: f64,
    pub decode: f64,
    /// Decoding sound, finding the speech in it and making its features.
    pub prepare_sound: f64,
    /// The speech model.
    pub transcribe: f64,
    /// The models that ground, segment, and estimate depth and pose.
    pub perceive: f64,
}

pub type Stage = fn(&mut Timings) -> &mut f64;

#[derive(Clone, Default)]
pub struct Stopwatch(Arc<Mutex<Timings>>);

impl Stopwatch {
    pub fn time<T>(&self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        *stage(&mut self.0.lock()) += started.elapsed().as_secs_f64();
        result
    }

    pub fn read(&self) -> Timings {
        *self.0.lock()
    }
}

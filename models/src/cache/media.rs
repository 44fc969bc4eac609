//! Keeps the digests of media files, their decoded frames, and the warnings that decoding gave.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use vlrig_media::{RgbImage, Warnings};

use super::{CacheKind, DiskCache, MemoryCache};
use crate::types::{Digest, Result, SourceStore};

/// For the warnings of this process, whose other caches serve even without a disk.
const WARNING_BYTES: u64 = 4 << 20;

pub struct MediaStore {
    disk: Arc<DiskCache>,
    warnings: Mutex<MemoryCache<Warnings>>,
    frames: Mutex<MemoryCache<Arc<RgbImage>>>,
    frame_bytes: u64,
}

impl MediaStore {
    pub fn new(disk: Arc<DiskCache>, frame_bytes: u64) -> Self {
        Self {
            disk,
            warnings: Mutex::new(MemoryCache::new(WARNING_BYTES)),
            frames: Mutex::new(MemoryCache::new(frame_bytes)),
            frame_bytes,
        }
    }
}

impl SourceStore for MediaStore {
    fn file_digest(&self, path: &Path) -> Result<Digest> {
        self.disk.file_digest(path)
    }

    fn frame(&self, key: Digest) -> Option<Arc<RgbImage>> {
        self.frames.lock().get(key)
    }

    fn put_frame(&self, key: Digest, pixels: &RgbImage) {
        let bytes = pixels.len() as u64;
        if bytes <= self.frame_bytes {
            let copy = Arc::new(pixels.clone());
            self.frames.lock().put(key, copy, bytes);
        }
    }

    fn warnings(&self, key: Digest) -> Warnings {
        let on_disk = || self.disk.cache_get(CacheKind::Files, key);
        let in_memory = self.warnings.lock().get(key);
        in_memory.or_else(on_disk).unwrap_or_default()
    }

    fn put_warnings(&self, key: Digest, warnings: Warnings) {
        let bytes = serde_json::to_vec(&warnings).unwrap_or_default();
        self.disk.put_bytes(CacheKind::Files, key, &bytes);
        let mut memory = self.warnings.lock();
        memory.remove(key);
        memory.put(key, warnings, bytes.len() as u64);
    }
}

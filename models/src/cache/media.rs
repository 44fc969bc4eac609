//! Keeps the digests of media files, and the warnings that decoding them gave.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use vlrig_media::Warnings;

use super::{CacheKind, DiskCache, MemoryCache};
use crate::types::{Digest, Result, SourceStore};

/// For the warnings of this process, whose other caches serve even without a disk.
const WARNING_BYTES: u64 = 4 << 20;

pub struct MediaStore {
    disk: Arc<DiskCache>,
    warnings: Mutex<MemoryCache<Warnings>>,
}

impl MediaStore {
    pub fn new(disk: Arc<DiskCache>) -> Self {
        Self {
            disk,
            warnings: Mutex::new(MemoryCache::new(WARNING_BYTES)),
        }
    }
}

impl SourceStore for MediaStore {
    fn file_digest(&self, path: &Path) -> Result<Digest> {
        self.disk.file_digest(path)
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

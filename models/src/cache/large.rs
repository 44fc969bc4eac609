//! Entries whose JSON could outgrow a shard, which would evict them at once. The transcript of a
//! day of speech is one.

use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CacheKind, DiskCache};
use crate::types::Digest;

const COMPRESS_FROM: usize = 1 << 20;
/// Higher levels take several times as long, and save little more.
const LEVEL: u8 = 3;
/// The first byte of a zlib stream, with which no JSON starts.
const ZLIB: u8 = 0x78;

impl DiskCache {
    /// The value that [`Self::cache_put_large`] stored under `key`, if it is still there.
    pub fn cache_get_large<T: DeserializeOwned>(&self, kind: CacheKind, key: Digest) -> Option<T> {
        let mut bytes = self.get_bytes(kind, key)?;
        if bytes.first() == Some(&ZLIB) {
            bytes = decompress_to_vec_zlib(&bytes).ok()?;
        }
        serde_json::from_slice(&bytes).ok()
    }

    /// As [`Self::cache_put`], but long JSON is compressed.
    pub fn cache_put_large(&self, kind: CacheKind, key: Digest, value: &impl Serialize) {
        if self.is_on()
            && let Ok(mut bytes) = serde_json::to_vec(value)
        {
            if bytes.len() >= COMPRESS_FROM {
                bytes = compress_to_vec_zlib(&bytes, LEVEL);
            }
            self.put_bytes(kind, key, &bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_value_is_kept_though_its_json_exceeds_a_shard() {
        let root = tempfile::tempdir().unwrap();
        let observer = Arc::new(|event: crate::types::Event| panic!("{event:?}"));
        let cache = DiskCache::new(Some(root.path().into()), 256 << 20, observer);
        for count in [1, 100_000] {
            let words = Vec::from_iter((0..count).map(|at| format!("word number {at}")));
            cache.cache_put_large(CacheKind::Speech, Digest::of("key"), &words);
            let kept = cache.cache_get_large(CacheKind::Speech, Digest::of("key"));
            assert_eq!(kept, Some(words));
        }
    }
}

//! A least-recently-used cache with a budget in bytes.

use lru::LruCache;

use crate::types::Digest;

pub struct MemoryCache<T> {
    entries: LruCache<Digest, (T, u64)>,
    free: u64,
    budget: u64,
}

impl<T: Clone> MemoryCache<T> {
    pub fn new(budget: u64) -> Self {
        Self {
            entries: LruCache::unbounded(),
            free: budget,
            budget,
        }
    }

    pub fn get(&mut self, key: Digest) -> Option<T> {
        self.entries.get(&key).map(|(value, _)| value.clone())
    }

    pub fn contains(&self, key: Digest) -> bool {
        self.entries.contains(&key)
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.budget);
    }

    pub fn remove(&mut self, key: Digest) {
        self.free += self.entries.pop(&key).map_or(0, |(_, bytes)| bytes);
    }

    pub fn put(&mut self, key: Digest, value: T, bytes: u64) {
        if bytes > self.budget || self.entries.promote(&key) {
            return;
        }
        while self.free < bytes
            && let Some((_, (_, freed))) = self.entries.pop_lru()
        {
            self.free += freed;
        }
        self.free -= bytes;
        self.entries.put(key, (value, bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_the_least_recently_used_and_refuses_what_cannot_fit() {
        let [a, b, c, huge] = ["a", "b", "c", "huge"].map(Digest::of);
        let mut cache = MemoryCache::new(10);
        cache.put(a, 1, 4);
        cache.put(b, 2, 4);
        cache.put(b, 2, 4);
        cache.get(a);
        cache.put(c, 3, 4);
        cache.put(huge, 4, 11);
        assert_eq!(
            [a, b, c, huge].map(|key| cache.get(key)),
            [Some(1), None, Some(3), None]
        );
    }
}

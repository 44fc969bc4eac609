//! The memory for visual tokens. A request reserves room for all of its views before any is encoded,
//! and holds it until it ends. What nobody holds stays cached until its room is needed.

use std::collections::HashMap;

use lru::LruCache;

use crate::types::Digest;

struct Held<T> {
    holders: usize,
    bytes: u64,
    /// `None` until the view is encoded.
    tokens: Option<T>,
}

pub struct VisualCache<T> {
    budget: u64,
    idle_budget: u64,
    held: HashMap<Digest, Held<T>>,
    held_bytes: u64,
    idle: LruCache<Digest, (T, u64)>,
    idle_bytes: u64,
}

impl<T> VisualCache<T> {
    /// Views that nobody holds take at most `idle_budget` of `budget`.
    pub fn new(budget: u64, idle_budget: u64) -> Self {
        Self {
            budget,
            idle_budget,
            held: HashMap::new(),
            held_bytes: 0,
            idle: LruCache::unbounded(),
            idle_bytes: 0,
        }
    }

    /// Holds distinct views, given with their bytes, or gives `None` if there is no room yet. The
    /// number is of those that nobody has encoded or reserved before.
    pub fn reserve(&mut self, views: impl Iterator<Item = (Digest, u64)> + Clone) -> Option<usize> {
        let unheld = views
            .clone()
            .filter(|(key, _)| !self.held.contains_key(key));
        let more: u64 = unheld.map(|(_, bytes)| bytes).sum();
        if self.held_bytes + more > self.budget && !self.held.is_empty() {
            return None;
        }
        let mut new = 0;
        for (key, bytes) in views {
            let held = self.held.entry(key).or_insert_with(|| {
                let tokens = self.idle.pop(&key).map(|(tokens, _)| tokens);
                match tokens {
                    Some(_) => self.idle_bytes -= bytes,
                    None => new += 1,
                }
                Held {
                    holders: 0,
                    bytes,
                    tokens,
                }
            });
            held.holders += 1;
        }
        self.held_bytes += more;
        self.evict();
        Some(new)
    }

    pub fn release(&mut self, keys: impl Iterator<Item = Digest>) {
        for key in keys {
            let held = self.held.get_mut(&key).expect("it was reserved");
            held.holders -= 1;
            if held.holders == 0
                && let Some(Held { bytes, tokens, .. }) = self.held.remove(&key)
            {
                self.held_bytes -= bytes;
                if let Some(tokens) = tokens {
                    self.idle.put(key, (tokens, bytes));
                    self.idle_bytes += bytes;
                }
            }
        }
        self.evict();
    }

    /// The tokens of a view that is held.
    pub fn get(&self, key: Digest) -> Option<&T> {
        self.held.get(&key)?.tokens.as_ref()
    }

    pub fn is_encoded(&self, key: Digest) -> bool {
        self.get(key).is_some() || self.idle.contains(&key)
    }

    pub fn fill(&mut self, key: Digest, tokens: T) {
        self.held.get_mut(&key).expect("it was reserved").tokens = Some(tokens);
    }

    pub fn clear_idle(&mut self) {
        self.idle.clear();
        self.idle_bytes = 0;
    }

    fn evict(&mut self) {
        let room = (self.budget.saturating_sub(self.held_bytes)).min(self.idle_budget);
        while self.idle_bytes > room
            && let Some((_, (_, bytes))) = self.idle.pop_lru()
        {
            self.idle_bytes -= bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_waits_for_room_and_shares_what_others_hold() {
        let [a, b, c, d] = ["a", "b", "c", "d"].map(Digest::of);
        let views = |keys: &[Digest]| Vec::from_iter(keys.iter().map(|&key| (key, 4))).into_iter();
        let mut cache = VisualCache::new(12, 12);
        assert_eq!(cache.reserve(views(&[a, b])), Some(2));
        assert_eq!(cache.reserve(views(&[c, d])), None);
        assert_eq!(cache.reserve(views(&[b, c])), Some(1));
        [a, b, c].into_iter().for_each(|key| cache.fill(key, ()));

        cache.release([a, b].into_iter());
        assert!(cache.is_encoded(a) && cache.get(a).is_none() && cache.get(b).is_some());
        assert_eq!(cache.reserve(views(&[c, d])), Some(1));
        assert!(!cache.is_encoded(a));

        cache.release([b, c, c, d].into_iter());
        assert_eq!((cache.held_bytes, cache.idle_bytes), (0, 8));
        assert_eq!(cache.reserve(views(&[b, d])), Some(1));
    }
}

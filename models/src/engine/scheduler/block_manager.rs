//! Who holds each page of the KV pool, and which pages can be found again by their content.

use std::collections::{BTreeSet, HashMap};

use lru::LruCache;

use crate::types::Digest;

pub struct BlockManager {
    capacity: usize,
    /// Only the pages used so far, so that a large pool costs nothing until it fills.
    pages: Vec<Page>,
    /// Handed out lowest first, which keeps a sequence's pages next to each other.
    blank: BTreeSet<usize>,
    /// Held by nobody, but still findable until their room is needed.
    idle: LruCache<usize, ()>,
    by_key: HashMap<Digest, usize>,
}

#[derive(Default)]
struct Page {
    holders: usize,
    key: Option<Digest>,
}

impl BlockManager {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            pages: Vec::new(),
            blank: BTreeSet::new(),
            idle: LruCache::unbounded(),
            by_key: HashMap::new(),
        }
    }

    /// How many pages `take` could give.
    pub fn available(&self) -> usize {
        self.capacity - self.pages.len() + self.blank.len() + self.idle.len()
    }

    pub fn find(&self, key: Digest) -> Option<usize> {
        self.by_key.get(&key).copied()
    }

    pub fn is_idle(&self, page: usize) -> bool {
        self.idle.contains(&page)
    }

    pub fn share(&mut self, page: usize) {
        self.idle.pop(&page);
        self.pages[page].holders += 1;
    }

    /// A page to write to. A findable one is given up only when there is no other.
    pub fn take(&mut self) -> Option<usize> {
        if self.blank.is_empty() && self.pages.len() < self.capacity {
            self.blank.insert(self.pages.len());
            self.pages.push(Page::default());
        }
        let page = self
            .blank
            .pop_first()
            .or_else(|| Some(self.idle.pop_lru()?.0))?;
        if let Some(key) = self.pages[page].key.take() {
            self.by_key.remove(&key);
        }
        self.pages[page].holders = 1;
        Some(page)
    }

    /// Makes a full page findable, unless another already holds the same.
    pub fn publish(&mut self, page: usize, key: Digest) {
        if *self.by_key.entry(key).or_insert(page) == page {
            self.pages[page].key = Some(key);
        }
    }

    /// Last page first, so that a prefix is evicted from its end.
    pub fn release(&mut self, pages: &[usize]) {
        for &page in pages.iter().rev() {
            self.pages[page].holders -= 1;
            match self.pages[page] {
                Page {
                    holders: 0,
                    key: Some(_),
                } => drop(self.idle.put(page, ())),
                Page {
                    holders: 0,
                    key: None,
                } => drop(self.blank.insert(page)),
                _ => {}
            }
        }
    }
}

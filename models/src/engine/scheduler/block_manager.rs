//! Who holds each KV block of the pool, and which blocks can be found again by their content.

use std::collections::{BTreeSet, HashMap};

use lru::LruCache;

use crate::types::Digest;

pub struct BlockManager {
    capacity: usize,
    /// Only the blocks used so far, so that a large pool costs nothing until it fills.
    blocks: Vec<Block>,
    /// Handed out lowest first, which keeps a sequence's blocks next to each other.
    blank: BTreeSet<usize>,
    /// Held by nobody, but still findable until their room is needed.
    idle: LruCache<usize, ()>,
    by_key: HashMap<Digest, usize>,
}

#[derive(Default)]
struct Block {
    holders: usize,
    key: Option<Digest>,
}

impl BlockManager {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            blocks: Vec::new(),
            blank: BTreeSet::new(),
            idle: LruCache::unbounded(),
            by_key: HashMap::new(),
        }
    }

    /// How many blocks `take` could give.
    pub fn available(&self) -> usize {
        self.capacity - self.blocks.len() + self.blank.len() + self.idle.len()
    }

    pub fn find(&self, key: Digest) -> Option<usize> {
        self.by_key.get(&key).copied()
    }

    pub fn is_idle(&self, block: usize) -> bool {
        self.idle.contains(&block)
    }

    pub fn share(&mut self, block: usize) {
        self.idle.pop(&block);
        self.blocks[block].holders += 1;
    }

    /// A block to write to. A findable one is given up only when there is no other.
    pub fn take(&mut self) -> Option<usize> {
        if self.blank.is_empty() && self.blocks.len() < self.capacity {
            self.blank.insert(self.blocks.len());
            self.blocks.push(Block::default());
        }
        let block = self
            .blank
            .pop_first()
            .or_else(|| Some(self.idle.pop_lru()?.0))?;
        if let Some(key) = self.blocks[block].key.take() {
            self.by_key.remove(&key);
        }
        self.blocks[block].holders = 1;
        Some(block)
    }

    /// Makes a full block findable, unless another already holds the same.
    pub fn publish(&mut self, block: usize, key: Digest) {
        if *self.by_key.entry(key).or_insert(block) == block {
            self.blocks[block].key = Some(key);
        }
    }

    /// Last block first, so that a prefix is evicted from its end.
    pub fn release(&mut self, blocks: &[usize]) {
        for &block in blocks.iter().rev() {
            self.blocks[block].holders -= 1;
            match self.blocks[block] {
                Block {
                    holders: 0,
                    key: Some(_),
                } => drop(self.idle.put(block, ())),
                Block {
                    holders: 0,
                    key: None,
                } => drop(self.blank.insert(block)),
                _ => {}
            }
        }
    }
}

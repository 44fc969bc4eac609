//! Decides which tokens go into each step. It is plain data: no tensors, no device.
//!
//! This is continuous batching: sequences join and leave between steps. A prompt's KV blocks are
//! taken on admission and a reply's as it grows. When the pool is full, unused prefixes are evicted,
//! then newcomers wait, and last the youngest sequence is preempted, to be recomputed. The oldest
//! always moves on.
//!
//! With chunked prefill, a long prompt keeps half of each step, and shorter ones may have the rest.

mod block_manager;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

use block_manager::BlockManager;
use tracing::info;

use crate::cache::MemoryCache;
use crate::nn::decoder::BLOCK_TOKENS;
use crate::types::Digest;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub blocks: usize,
    /// The most sequences in a step.
    pub sequences: usize,
    /// How many recurrent states to keep for reuse; `None` if the model has no such state.
    pub snapshots: Option<usize>,
}

/// What the scheduler must know of a prompt besides its tokens.
#[derive(Clone, Default)]
pub struct Outline {
    /// For each full block, a digest of everything up to its end.
    pub block_keys: Vec<Digest>,
    /// A step may not end inside one of these.
    pub unsplittable: Vec<Range<usize>>,
    /// Where the last image ends, and so where the next question about it will differ.
    pub visuals_end: usize,
    /// In a conversation, where the cue for the reply begins. The next turn may show it otherwise.
    pub turns_end: usize,
}

/// `State` is the recurrent state, and `Task` whatever the caller keeps with a sequence.
pub struct Sequence<State, Task> {
    /// The prompt and the reply so far.
    pub tokens: Vec<u32>,
    /// How many of them are in the pool.
    pub computed: usize,
    /// How many were found there when the sequence was first admitted.
    pub reused: Option<usize>,
    pub blocks: Vec<usize>,
    pub state: State,
    pub task: Task,
    /// Counts up in the order that sequences came.
    arrival: u64,
    outline: Outline,
    /// A recurrent state cannot be rewound, so steps end here to have it saved.
    snapshot_at: Vec<usize>,
    /// How many of the outline's blocks the prompt filled.
    prompt_blocks: usize,
}

impl<State, Task> Sequence<State, Task> {
    /// Names the block that the reply has just filled, so that the next turn can find it.
    pub fn name_block(&mut self, key: Digest) {
        self.outline.block_keys.push(key);
    }

    pub fn blocks_needed(&self) -> usize {
        self.tokens.len().div_ceil(BLOCK_TOKENS)
    }

    fn backlog(&self) -> usize {
        self.tokens.len() - self.computed
    }

    fn chunk_end(&self, budget: usize) -> usize {
        let snapshot = self
            .snapshot_at
            .iter()
            .copied()
            .filter(|&at| at > self.computed);
        let end = snapshot.fold(self.tokens.len().min(self.computed + budget), usize::min);
        self.outline
            .unsplittable
            .iter()
            .find(|span| span.start < end && end < span.end)
            .map_or(end, |span| span.end)
    }
}

pub struct Scheduler<State, Task> {
    capacity: Capacity,
    blocks: BlockManager,
    snapshots: MemoryCache<State>,
    arrivals: u64,
    preemptions: u64,
    waiting: VecDeque<Sequence<State, Task>>,
    /// Oldest first.
    pub running: Vec<Sequence<State, Task>>,
}

enum Admission {
    Done,
    /// Another sequence is computing its prefix, or it is too long for what the step has left.
    Later,
    NoRoom,
}

impl<State: Clone + Default, Task> Scheduler<State, Task> {
    pub fn new(capacity: Capacity) -> Self {
        let snapshots = MemoryCache::new(capacity.snapshots.unwrap_or(0) as u64);
        Self {
            capacity,
            blocks: BlockManager::new(capacity.blocks),
            snapshots,
            arrivals: 0,
            preemptions: 0,
            waiting: VecDeque::new(),
            running: Vec::new(),
        }
    }

    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// The KV blocks that sequences hold. Those that only keep a prefix findable do not count.
    pub fn blocks_used(&self) -> usize {
        self.capacity.blocks - self.blocks.available()
    }

    /// How many sequences have yet to be admitted, or admitted again.
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// How often a sequence has been preempted so far.
    pub fn preemptions(&self) -> u64 {
        self.preemptions
    }

    fn sequences(&self) -> impl Iterator<Item = &Sequence<State, Task>> {
        self.running.iter().chain(&self.waiting)
    }

    /// How many tokens have yet to be prefilled, some of which may turn out to be cached.
    pub fn prompt_tokens(&self) -> usize {
        let backlogs = self.sequences().map(Sequence::backlog);
        backlogs.filter(|&tokens| tokens > 1).sum()
    }

    /// The least capacity with which every sequence can run.
    pub fn longest_blocks(&self) -> usize {
        self.sequences()
            .map(Sequence::blocks_needed)
            .max()
            .unwrap_or(0)
    }

    /// Preempts every sequence, and starts again with an empty pool of `blocks`.
    pub fn reset(&mut self, blocks: usize) {
        for index in (0..self.running.len()).rev() {
            self.preempt(index);
        }
        self.capacity.blocks = blocks;
        self.blocks = BlockManager::new(blocks);
        self.snapshots.clear();
    }

    /// Preempts the sequences that have tokens in the step of a plan.
    pub fn preempt_stepped(&mut self, ends: &[usize]) {
        for (index, &end) in ends.iter().enumerate().rev() {
            if end > self.running[index].computed {
                self.preempt(index);
            }
        }
    }

    fn preempt(&mut self, index: usize) {
        let sequence = self.running.remove(index);
        self.preemptions += 1;
        info!(
            tokens = sequence.computed,
            kv_blocks = sequence.blocks.len(),
            "preempted a sequence"
        );
        self.blocks.release(&sequence.blocks);
        self.waiting.push_front(Sequence {
            computed: 0,
            blocks: Vec::new(),
            state: State::default(),
            ..sequence
        });
    }

    pub fn add(&mut self, tokens: Vec<u32>, outline: Outline, task: Task) {
        let state = State::default();
        self.arrivals += 1;
        self.waiting.push_back(Sequence {
            tokens,
            computed: 0,
            reused: None,
            blocks: Vec::new(),
            state,
            task,
            arrival: self.arrivals,
            prompt_blocks: outline.block_keys.len(),
            outline,
            snapshot_at: Vec::new(),
        });
    }

    /// Takes out the sequences that `leaves` picks. Their prompts stay findable.
    pub fn remove(
        &mut self,
        mut leaves: impl FnMut(&Sequence<State, Task>) -> bool,
    ) -> Vec<Sequence<State, Task>> {
        let (mut gone, waiting): (VecDeque<_>, _) = self.waiting.drain(..).partition(&mut leaves);
        self.waiting = waiting;
        gone.extend(self.running.extract_if(.., |sequence| leaves(sequence)));
        gone.iter()
            .for_each(|sequence| self.blocks.release(&sequence.blocks));
        gone.into()
    }

    /// For each running sequence, how many of its tokens will be computed after a step of at most
    /// `batch` sequences and `tokens` of prompts. The step goes past that only to finish an image.
    /// No sequence may need more than the whole pool.
    pub fn plan(&mut self, tokens: usize, batch: usize) -> Vec<usize> {
        if self.grow() {
            self.admit(tokens);
        }
        let running = &self.running;
        let mut ends = Vec::from_iter(running.iter().map(|sequence| sequence.computed));
        let (replies, prompts): (Vec<_>, Vec<_>) =
            (0..running.len().min(batch)).partition(|&index| running[index].backlog() == 1);
        // Replies never wait for other sequences' prompts.
        replies.into_iter().for_each(|index| ends[index] += 1);

        let oldest = prompts.first().map_or(0, |&index| running[index].backlog());
        let mut shorter = prompts.clone();
        shorter.retain(|&index| running[index].backlog() < oldest);
        shorter.sort_by_key(|&index| running[index].backlog());
        let mut used = 0;
        for (turns, budget) in [(shorter, tokens / 2), (prompts, tokens)] {
            for index in turns {
                let (sequence, end) = (&running[index], ends[index]);
                let more = budget.saturating_sub(used);
                ends[index] = sequence.chunk_end(end - sequence.computed + more);
                used += ends[index] - end;
            }
        }
        ends
    }

    /// Records that the step of a plan has run.
    pub fn advance(&mut self, ends: &[usize]) {
        for (sequence, &end) in self
            .running
            .iter_mut()
            .zip(ends)
            .filter(|(sequence, end)| **end > sequence.computed)
        {
            let keys = &sequence.outline.block_keys;
            let filled = sequence.blocks.iter().zip(keys).take(end / BLOCK_TOKENS);
            for (&block, &key) in filled.skip(sequence.computed / BLOCK_TOKENS) {
                self.blocks.publish(block, key);
            }
            let blocks = end / BLOCK_TOKENS;
            let ends_reply_block = self.capacity.snapshots.is_some()
                && end == keys.len() * BLOCK_TOKENS
                && blocks > sequence.prompt_blocks;
            // A reply keeps only its latest state, or a long one would evict all others.
            if ends_reply_block && blocks > sequence.prompt_blocks + 1 {
                self.snapshots.remove(keys[blocks - 2]);
            }
            if ends_reply_block || sequence.snapshot_at.contains(&end) {
                self.snapshots
                    .put(keys[blocks - 1], sequence.state.clone(), 1);
            }
            sequence.computed = end;
        }
    }

    /// Gives each running sequence room for its newest token. Says whether all kept their place.
    fn grow(&mut self) -> bool {
        let (count, mut index) = (self.running.len(), 0);
        while let Some(sequence) = self.running.get_mut(index) {
            if sequence.blocks.len() >= sequence.blocks_needed() {
                index += 1;
            } else if let Some(block) = self.blocks.take() {
                sequence.blocks.push(block);
            } else {
                self.preempt(self.running.len() - 1);
            }
        }
        self.running.len() == count
    }

    fn admit(&mut self, step_tokens: usize) {
        let (mut index, mut overtakes) = (0, false);
        while index < self.waiting.len() && self.running.len() < self.capacity.sequences {
            let prompts = self
                .running
                .iter()
                .map(Sequence::backlog)
                .filter(|&tokens| tokens > 1);
            let (total, longest) = (prompts.clone().sum::<usize>(), prompts.max().unwrap_or(0));
            // Admitting more than a step can start on would only evict prefixes early.
            let most = if total < step_tokens {
                usize::MAX
            } else if total - longest < step_tokens / 2 {
                longest - 1
            } else {
                break;
            };
            let most = if overtakes {
                most.min(step_tokens / 2)
            } else {
                most
            };
            let arrival = self.waiting[index].arrival;
            match self.try_to_admit(index, most) {
                Admission::Done => {}
                Admission::Later => index += 1,
                // Short prompts pass one that lacks room, but only while it waits for an older
                // sequence anyway. Otherwise it could wait for ever.
                Admission::NoRoom
                    if !overtakes && self.running.iter().any(|it| it.arrival < arrival) =>
                {
                    (index, overtakes) = (index + 1, true);
                }
                Admission::NoRoom => break,
            }
        }
    }

    /// It is admitted only if at most `max_tokens` of it are not cached.
    fn try_to_admit(&mut self, index: usize, max_tokens: usize) -> Admission {
        let sequence = &self.waiting[index];
        // The last token always runs, because its logits are not kept.
        let keys = &sequence.outline.block_keys;
        let keys = &keys[..keys.len().min((sequence.tokens.len() - 1) / BLOCK_TOKENS)];
        let mut blocks: Vec<_> = keys
            .iter()
            .map_while(|&key| self.blocks.find(key))
            .collect();
        let found = blocks.len();
        let will_compute = |other: &Sequence<State, Task>| {
            other.outline.block_keys.get(found) == keys.get(found)
                && other.computed < (found + 1) * BLOCK_TOKENS
        };
        if sequence.tokens.len() - found * BLOCK_TOKENS > max_tokens
            || found < keys.len() && self.running.iter().any(will_compute)
        {
            return Admission::Later;
        }

        let (mut state, mut snapshot_at) = (State::default(), Vec::new());
        if self.capacity.snapshots.is_some() {
            let latest = (0..found)
                .rev()
                .find_map(|block| Some((block + 1, self.snapshots.get(keys[block])?)));
            let (usable, snapshot) = latest.unwrap_or_default();
            blocks.truncate(usable);
            state = snapshot;
            // After the images and the turns, where it parts from a known prompt, and at its own end.
            let points = [
                sequence.outline.visuals_end / BLOCK_TOKENS,
                sequence.outline.turns_end / BLOCK_TOKENS,
                found,
                keys.len(),
            ];
            snapshot_at = points
                .map(|block| block.min(keys.len()) * BLOCK_TOKENS)
                .into();
        }

        // A spare block for each running sequence keeps a newcomer from being preempted at once.
        let revived = blocks
            .iter()
            .filter(|&&block| self.blocks.is_idle(block))
            .count();
        let needed = sequence.blocks_needed();
        if self.blocks.available() < revived + needed - blocks.len() + self.running.len() {
            return Admission::NoRoom;
        }
        let computed = blocks.len() * BLOCK_TOKENS;
        blocks.iter().for_each(|&block| self.blocks.share(block));
        let missing = needed - blocks.len();
        blocks.extend(std::iter::from_fn(|| self.blocks.take()).take(missing));
        let admitted = |sequence: Sequence<State, Task>| Sequence {
            computed,
            reused: sequence.reused.or(Some(computed)),
            blocks,
            state,
            snapshot_at,
            ..sequence
        };
        self.running
            .extend(self.waiting.remove(index).map(admitted));
        Admission::Done
    }
}

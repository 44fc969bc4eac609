//! Decides which tokens go into each step. It is plain data: no tensors, no device.
//!
//! Sequences join and leave between steps. A prompt's pages are taken on admission and a reply's
//! as it grows. When the pool is full, unused prefixes are evicted, then newcomers wait, and last
//! the youngest sequence is set back to be recomputed. The oldest always moves on.

mod pages;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

use pages::Pages;

use crate::Digest;
use crate::cache::MemoryCache;
use crate::decoder::PAGE_TOKENS;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub pages: usize,
    /// The most sequences in a step.
    pub sequences: usize,
    /// The most prompt tokens in a step, unless it must finish an image.
    pub step_tokens: usize,
    /// How many recurrent states to keep for reuse; `None` if the model has no such state.
    pub snapshots: Option<usize>,
}

/// What the scheduler must know of a prompt besides its tokens.
#[derive(Clone, Default)]
pub struct Outline {
    /// For each full page, a digest of everything up to its end.
    pub page_keys: Vec<Digest>,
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
    pub pages: Vec<usize>,
    pub state: State,
    pub task: Task,
    outline: Outline,
    /// A recurrent state cannot be rewound, so steps end here to have it saved.
    snapshot_at: Vec<usize>,
    /// How many of the outline's pages the prompt filled.
    prompt_pages: usize,
}

impl<State, Task> Sequence<State, Task> {
    /// Names the page that the reply has just filled, so that the next turn can find it.
    pub fn name_page(&mut self, key: Digest) {
        self.outline.page_keys.push(key);
    }

    fn pages_needed(&self) -> usize {
        self.tokens.len().div_ceil(PAGE_TOKENS)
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
    pages: Pages,
    snapshots: MemoryCache<State>,
    waiting: VecDeque<Sequence<State, Task>>,
    /// Oldest first.
    pub running: Vec<Sequence<State, Task>>,
}

pub struct Plan<Task> {
    /// For each running sequence, how many of its tokens will be computed after the step.
    pub ends: Vec<usize>,
    /// Sequences that would not fit in the pool even alone.
    pub too_long: Vec<Task>,
}

enum Admission {
    Done,
    /// Another sequence is computing its prefix.
    Later,
    NoRoom,
}

impl<State: Clone + Default, Task> Scheduler<State, Task> {
    pub fn new(capacity: Capacity) -> Self {
        let snapshots = MemoryCache::new(capacity.snapshots.unwrap_or(0) as u64);
        Self {
            capacity,
            pages: Pages::new(capacity.pages),
            snapshots,
            waiting: VecDeque::new(),
            running: Vec::new(),
        }
    }

    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn add(&mut self, tokens: Vec<u32>, outline: Outline, task: Task) {
        let state = State::default();
        self.waiting.push_back(Sequence {
            tokens,
            computed: 0,
            reused: None,
            pages: Vec::new(),
            state,
            task,
            prompt_pages: outline.page_keys.len(),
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
            .for_each(|sequence| self.pages.release(&sequence.pages));
        gone.into()
    }

    pub fn plan(&mut self) -> Plan<Task> {
        let pool = self.pages.capacity();
        let too_long = self
            .remove(|sequence| sequence.pages_needed() > pool)
            .into_iter()
            .map(|sequence| sequence.task)
            .collect();
        if self.grow() {
            self.admit();
        }
        let mut budget = self.capacity.step_tokens;
        let end = |sequence: &Sequence<State, Task>| {
            // Replies never wait for other sequences' prompts.
            if sequence.backlog() == 1 {
                return sequence.tokens.len();
            }
            let end = sequence.chunk_end(budget);
            budget = budget.saturating_sub(end - sequence.computed);
            end
        };
        Plan {
            ends: self.running.iter().map(end).collect(),
            too_long,
        }
    }

    /// Records that the step of a plan has run.
    pub fn advance(&mut self, ends: &[usize]) {
        for (sequence, &end) in self
            .running
            .iter_mut()
            .zip(ends)
            .filter(|(sequence, end)| **end > sequence.computed)
        {
            let keys = &sequence.outline.page_keys;
            let filled = sequence.pages.iter().zip(keys).take(end / PAGE_TOKENS);
            for (&page, &key) in filled.skip(sequence.computed / PAGE_TOKENS) {
                self.pages.publish(page, key);
            }
            let pages = end / PAGE_TOKENS;
            let ends_reply_page = self.capacity.snapshots.is_some()
                && end == keys.len() * PAGE_TOKENS
                && pages > sequence.prompt_pages;
            // A reply keeps only its latest state, or a long one would evict all others.
            if ends_reply_page && pages > sequence.prompt_pages + 1 {
                self.snapshots.remove(keys[pages - 2]);
            }
            if ends_reply_page || sequence.snapshot_at.contains(&end) {
                self.snapshots
                    .put(keys[pages - 1], sequence.state.clone(), 1);
            }
            sequence.computed = end;
        }
    }

    /// Gives each running sequence room for its newest token. Says whether all kept their place.
    fn grow(&mut self) -> bool {
        let (count, mut index) = (self.running.len(), 0);
        while let Some(sequence) = self.running.get_mut(index) {
            if sequence.pages.len() >= sequence.pages_needed() {
                index += 1;
            } else if let Some(page) = self.pages.take() {
                sequence.pages.push(page);
            } else if let Some(youngest) = self.running.pop() {
                self.pages.release(&youngest.pages);
                self.waiting.push_front(Sequence {
                    computed: 0,
                    pages: Vec::new(),
                    state: State::default(),
                    ..youngest
                });
            }
        }
        self.running.len() == count
    }

    fn admit(&mut self) {
        let mut index = 0;
        // Admitting more than a step can start on would only evict prefixes early.
        let prefilling = |running: &[Sequence<State, Task>]| {
            running
                .iter()
                .map(Sequence::backlog)
                .filter(|&tokens| tokens > 1)
                .sum::<usize>()
        };
        while index < self.waiting.len()
            && self.running.len() < self.capacity.sequences
            && prefilling(&self.running) < self.capacity.step_tokens
        {
            match self.try_to_admit(index) {
                Admission::Done => {}
                Admission::Later => index += 1,
                // Nothing overtakes, or a long prompt could wait for ever.
                Admission::NoRoom => break,
            }
        }
    }

    fn try_to_admit(&mut self, index: usize) -> Admission {
        let sequence = &self.waiting[index];
        // The last token always runs, because its logits are not kept.
        let keys = &sequence.outline.page_keys;
        let keys = &keys[..keys.len().min((sequence.tokens.len() - 1) / PAGE_TOKENS)];
        let mut pages: Vec<_> = keys.iter().map_while(|&key| self.pages.find(key)).collect();
        let found = pages.len();
        let will_compute = |other: &Sequence<State, Task>| {
            other.outline.page_keys.get(found) == keys.get(found)
                && other.computed < (found + 1) * PAGE_TOKENS
        };
        if found < keys.len() && self.running.iter().any(will_compute) {
            return Admission::Later;
        }

        let (mut state, mut snapshot_at) = (State::default(), Vec::new());
        if self.capacity.snapshots.is_some() {
            let latest = (0..found)
                .rev()
                .find_map(|page| Some((page + 1, self.snapshots.get(keys[page])?)));
            let (usable, snapshot) = latest.unwrap_or_default();
            pages.truncate(usable);
            state = snapshot;
            // After the images and the turns, where it parts from a known prompt, and at its own end.
            let points = [
                sequence.outline.visuals_end / PAGE_TOKENS,
                sequence.outline.turns_end / PAGE_TOKENS,
                found,
                keys.len(),
            ];
            snapshot_at = points.map(|page| page.min(keys.len()) * PAGE_TOKENS).into();
        }

        // A spare page for each running sequence keeps a newcomer from being set back at once.
        let revived = pages
            .iter()
            .filter(|&&page| self.pages.is_idle(page))
            .count();
        let needed = sequence.pages_needed();
        if self.pages.available() < revived + needed - pages.len() + self.running.len() {
            return Admission::NoRoom;
        }
        let computed = pages.len() * PAGE_TOKENS;
        pages.iter().for_each(|&page| self.pages.share(page));
        let missing = needed - pages.len();
        pages.extend(std::iter::from_fn(|| self.pages.take()).take(missing));
        let admitted = |sequence: Sequence<State, Task>| Sequence {
            computed,
            reused: sequence.reused.or(Some(computed)),
            pages,
            state,
            snapshot_at,
            ..sequence
        };
        self.running
            .extend(self.waiting.remove(index).map(admitted));
        Admission::Done
    }
}

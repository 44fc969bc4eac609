//! The scheduler under a stand-in for the model, whose every slot and state is a hash of all the
//! tokens before it. A block that is wrongly shared, evicted or skipped then shows at once.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

fn hashes(tokens: &[u32]) -> Vec<u64> {
    let mix = |hash: &mut u64, &token: &u32| {
        *hash = (*hash ^ u64::from(token + 1))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(23);
        Some(*hash)
    };
    tokens.iter().scan(0, mix).collect()
}

/// The task is the length at which a sequence ends.
struct Simulation {
    scheduler: Scheduler<u64, usize>,
    step_tokens: usize,
    pool: Vec<u64>,
    tokens_computed: usize,
    finished: Vec<Sequence<u64, usize>>,
    refused: usize,
}

impl Simulation {
    fn new(capacity: Capacity, step_tokens: usize) -> Self {
        Self {
            step_tokens,
            scheduler: Scheduler::new(capacity),
            pool: vec![0; capacity.blocks * BLOCK_TOKENS],
            tokens_computed: 0,
            finished: Vec::new(),
            refused: 0,
        }
    }

    fn add(&mut self, prompt: Vec<u32>, reply: usize, mut outline: Outline) {
        outline.block_keys = hashes(&prompt)
            .chunks_exact(BLOCK_TOKENS)
            .map(|block| Digest::of(block[BLOCK_TOKENS - 1].to_le_bytes()))
            .collect();
        let length = prompt.len() + reply;
        self.scheduler.add(prompt, outline, length);
    }

    fn step(&mut self) {
        let (capacity, before) = (self.scheduler.capacity, self.tokens_computed);
        let too_long =
            (self.scheduler).remove(|sequence| sequence.blocks_needed() > capacity.blocks);
        self.refused += too_long.len();
        let ends = self.scheduler.plan(self.step_tokens, usize::MAX);
        assert!(ends.len() <= capacity.sequences);
        for (sequence, &end) in self
            .scheduler
            .running
            .iter_mut()
            .zip(&ends)
            .filter(|(sequence, end)| **end > sequence.computed)
        {
            let expected = hashes(&sequence.tokens);
            let slot = |index: usize| {
                sequence.blocks[index / BLOCK_TOKENS] * BLOCK_TOKENS + index % BLOCK_TOKENS
            };
            assert!((0..sequence.computed).all(|index| self.pool[slot(index)] == expected[index]));
            assert!(
                sequence
                    .outline
                    .unsplittable
                    .iter()
                    .all(|span| end <= span.start || end >= span.end)
            );
            (sequence.computed..end).for_each(|index| self.pool[slot(index)] = expected[index]);
            if capacity.snapshots.is_some() {
                assert_eq!(
                    sequence.state,
                    sequence
                        .computed
                        .checked_sub(1)
                        .map_or(0, |last| expected[last])
                );
                sequence.state = expected[end - 1];
            }
            self.tokens_computed += end - sequence.computed;
        }
        assert!(
            self.tokens_computed > before || self.scheduler.longest_blocks() == 0,
            "stalled"
        );
        self.scheduler.advance(&ends);
        for sequence in self
            .scheduler
            .running
            .iter_mut()
            .filter(|sequence| sequence.backlog() == 0)
        {
            sequence.tokens.push(sequence.task as u32);
        }
        self.finished.extend(
            self.scheduler
                .remove(|sequence| sequence.tokens.len() == sequence.task),
        );
    }

    fn run(&mut self) {
        while self.scheduler.longest_blocks() > 0 {
            self.step();
        }
    }
}

#[test]
fn any_load_on_any_pool_reads_its_own_tokens_and_leaks_no_block() {
    let (mut reused, mut refused, mut recomputed) = (0, 0, 0);
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let capacity = Capacity {
            blocks: random.random_range(4..30),
            sequences: random.random_range(1..8),
            snapshots: (seed % 2 == 0).then(|| random.random_range(0..4)),
        };
        let mut simulation = Simulation::new(capacity, random.random_range(2..150));
        for _ in 0..25 {
            let (shared, own) = (random.random_range(0..130), random.random_range(1..50));
            let prompt = [
                vec![random.random_range(0..3); shared],
                vec![random.random_range(3..6); own],
            ]
            .concat();
            let image = (capacity.snapshots.is_none() && shared > 50).then_some(10..50);
            let outline = Outline {
                unsplittable: image.into_iter().collect(),
                visuals_end: shared,
                ..Outline::default()
            };
            simulation.add(prompt, random.random_range(1..70), outline);
            (0..random.random_range(0..10)).for_each(|_| simulation.step());
            if seed % 5 == 0 && random.random_bool(0.1) {
                simulation.scheduler.reset(capacity.blocks);
                simulation.pool.fill(0);
            }
        }
        simulation.run();
        assert_eq!(
            simulation.finished.len() + simulation.refused,
            25,
            "seed {seed}"
        );
        assert_eq!(
            simulation.scheduler.blocks.available(),
            capacity.blocks,
            "seed {seed}"
        );
        let least: usize = simulation
            .finished
            .iter()
            .map(|sequence| sequence.computed - sequence.reused.unwrap())
            .sum();
        recomputed += usize::from(simulation.refused == 0 && simulation.tokens_computed > least);
        reused += simulation
            .finished
            .iter()
            .filter(|sequence| sequence.reused > Some(0))
            .count();
        refused += simulation.refused;
    }
    // The loads must have reached sharing, refusal and preemption.
    assert!(
        reused > 500 && refused > 10 && recomputed > 10,
        "{reused} {refused} {recomputed}"
    );
}

#[test]
fn questions_that_arrive_together_prefill_their_frames_once() {
    for snapshots in [None, Some(4)] {
        let mut simulation = Simulation::new(
            Capacity {
                blocks: 100,
                sequences: 8,
                snapshots,
            },
            100,
        );
        for question in 1..=8 {
            simulation.add(
                [vec![0; 330], vec![question; 70]].concat(),
                1,
                Outline {
                    visuals_end: 330,
                    ..Outline::default()
                },
            );
        }
        simulation.run();
        assert_eq!(simulation.tokens_computed, 320 + 8 * 80);
    }
}

#[test]
fn a_long_prompt_does_not_hold_up_a_reply() {
    let mut simulation = Simulation::new(
        Capacity {
            blocks: 100,
            sequences: 2,
            snapshots: None,
        },
        64,
    );
    simulation.add(vec![1; 5], 100, Outline::default());
    simulation.step();
    simulation.add(vec![2; 1000], 1, Outline::default());
    assert_eq!(simulation.scheduler.plan(64, usize::MAX), [6, 64]);
}

fn with_pool_of(tokens: usize, step_tokens: usize) -> Simulation {
    let capacity = Capacity {
        blocks: tokens / BLOCK_TOKENS,
        sequences: 32,
        snapshots: None,
    };
    Simulation::new(capacity, step_tokens)
}

#[test]
fn a_short_prompt_gets_its_first_token_at_once_beside_long_ones() {
    // With room for all, and with the second long prompt waiting for the first one's blocks.
    for (pool, step_tokens) in [(64_000, 1024), (64_000, 4096), (24_000, 2048)] {
        let mut simulation = with_pool_of(pool, step_tokens);
        simulation.add(vec![1; 16_000], 1, Outline::default());
        simulation.add(vec![2; 16_000], 1, Outline::default());
        simulation.step();
        simulation.add(vec![3; 300], 1, Outline::default());
        simulation.step();
        assert!(matches!(&simulation.finished[..], [short] if short.tokens[0] == 3));
        // The step was still full.
        assert_eq!(simulation.tokens_computed, 2 * step_tokens);
    }
}

#[test]
fn a_stream_of_short_prompts_does_not_starve_long_ones() {
    let mut simulation = with_pool_of(6000, 256);
    (1..=2).for_each(|token| simulation.add(vec![token; 4000], 1, Outline::default()));
    for step in 0..100 {
        (0..3).for_each(|more| {
            simulation.add(vec![10 + 3 * step + more; 100], 5, Outline::default())
        });
        simulation.step();
    }
    let long = simulation
        .finished
        .iter()
        .filter(|it| it.tokens.len() > 4000);
    assert_eq!(long.count(), 2);
}

//! The pool under stand-ins for models, which keep a ledger of the memory that they really hold.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::types::Result;

#[derive(Default)]
struct Model {
    grant: Grant,
    has_weights: bool,
    has_pool: bool,
    loads: usize,
    /// Each job's arrival and the activations of its first step, if they are oversized.
    waiting: VecDeque<(Instant, Option<u64>)>,
    /// Each job's arrival and the steps that it has left.
    running: Vec<(Instant, usize)>,
    finished: usize,
    failed: usize,
    /// How many of its next steps run out of memory.
    faults: usize,
}

#[derive(Default)]
struct Device {
    models: Vec<Model>,
    peak: u64,
}

struct StandIn(Rc<RefCell<Device>>, usize);

impl Runner for StandIn {
    fn poll(&mut self) -> Option<Demand> {
        let model = &self.0.borrow().models[self.1];
        let waiting = model.waiting.front();
        Some(Demand {
            since: model
                .running
                .first()
                .map(|job| job.0)
                .or(waiting.map(|job| job.0))?,
            started: !model.running.is_empty(),
            oversized: waiting.and_then(|job| job.1),
        })
    }

    fn step(&mut self, step: &Step) -> Result<bool> {
        let device = &mut *self.0.borrow_mut();
        let model = &mut device.models[self.1];
        let starts =
            |job: &(Instant, Option<u64>)| step.admits(job.0) && (job.1.is_none() || step.has_room);
        if model.running.is_empty() && !model.waiting.front().is_some_and(starts) {
            return Ok(false);
        }
        if model.faults > 0 {
            model.faults -= 1;
            step.blame(Error::OutOfMemory, 1)?;
            model.failed += 1;
            if model.running.pop().is_none() {
                model.waiting.pop_front();
            }
            return Ok(true);
        }
        let mut activations = model.grant.activation_bytes;
        while let Some((arrival, oversized)) = model.waiting.pop_front_if(|job| starts(job)) {
            model.running.push((arrival, 3));
            activations = activations.max(oversized.unwrap_or(0));
            if model.waiting.front().is_some_and(|job| job.1.is_some()) {
                break;
            }
        }
        model.loads += usize::from(!model.has_weights);
        (model.has_weights, model.has_pool) = (true, true);
        model.running.iter_mut().for_each(|job| job.1 -= 1);
        model.finished += model.running.extract_if(.., |job| job.1 == 0).count();

        let held = device
            .models
            .iter()
            .map(|model| match (model.has_weights, model.has_pool) {
                (true, true) => model.grant.held_bytes(),
                (weights, _) => u64::from(weights) * model.grant.weights_bytes,
            });
        device.peak = device.peak.max(held.sum::<u64>() + activations);
        Ok(true)
    }

    fn park(&mut self) {
        let model = &mut self.0.borrow_mut().models[self.1];
        assert!(model.running.is_empty());
        model.has_pool = false;
    }

    fn unload(&mut self) {
        self.0.borrow_mut().models[self.1].has_weights = false;
    }
}

/// Each model is its weights and its pool. Activations are 2.
fn pool_of(bytes: u64, models: &[(u64, u64)]) -> (ModelPool, Rc<RefCell<Device>>) {
    let budget = Budget {
        bytes,
        weights_bytes: u64::MAX,
    };
    let mut pool = ModelPool::new(
        budget,
        Kernels::cpu(),
        Stopwatch::default(),
        Arc::new(|_| {}),
    );
    let device = Rc::<RefCell<Device>>::default();
    for (index, &(weights_bytes, kv_cache_bytes)) in models.iter().enumerate() {
        let grant = Grant {
            name: index.to_string(),
            resident: index == 0,
            weights_bytes,
            kv_cache_bytes,
            activation_bytes: 2,
            ..Grant::default()
        };
        pool.add(grant.clone(), Box::new(StandIn(device.clone(), index)));
        device.borrow_mut().models.push(Model {
            grant,
            ..Model::default()
        });
    }
    (pool, device)
}

fn submit(device: &RefCell<Device>, model: usize, oversized: Option<u64>) {
    let job = (Instant::now(), oversized);
    device.borrow_mut().models[model].waiting.push_back(job);
}

fn drain(pool: &mut ModelPool) {
    assert!((0..100_000).any(|_| !pool.step()), "it never rests");
}

#[test]
fn any_mix_of_jobs_finishes_within_the_budget() {
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let models = Vec::from_iter(
            (0..4).map(|_| (random.random_range(1..50), random.random_range(0..40))),
        );
        let (mut pool, device) = pool_of(100, &models);
        for _ in 0..60 {
            let model = random.random_range(0..4);
            let room = 100 - models[model].0 - models[model].1;
            submit(
                &device,
                model,
                random
                    .random_bool(0.15)
                    .then(|| random.random_range(3..=room)),
            );
            if random.random_bool(0.1) {
                device.borrow_mut().models[model].faults = random.random_range(1..8);
            }
            (0..random.random_range(0..4)).for_each(|_| _ = pool.step());
        }
        drain(&mut pool);
        let device = device.borrow();
        assert_eq!(
            device.models.iter().map(|it| it.finished).sum::<usize>(),
            60,
            "seed {seed}"
        );
        assert!(device.peak <= 100, "seed {seed}: {}", device.peak);
    }
}

#[test]
fn alternating_jobs_take_turns_in_batches() {
    let (mut pool, device) = pool_of(100, &[(70, 20), (60, 10)]);
    (0..40).for_each(|job| submit(&device, job % 2, None));
    drain(&mut pool);
    let models = &device.borrow().models;
    assert!(models.iter().all(|it| (it.finished, it.loads) == (20, 1)));
}

#[test]
fn a_model_gives_up_its_pool_before_its_weights() {
    let (mut pool, device) = pool_of(100, &[(70, 25), (15, 10)]);
    for job in 0..6 {
        submit(&device, job % 2, None);
        drain(&mut pool);
    }
    assert_eq!(device.borrow().models[0].loads, 1);
}

#[test]
fn a_model_that_always_has_work_lets_another_have_its_turn() {
    let (mut pool, device) = pool_of(100, &[(70, 20), (60, 10)]);
    submit(&device, 0, None);
    pool.step();
    submit(&device, 1, None);
    // A turn lasts a few times its first step, which is microseconds here.
    let is_served = |_| {
        submit(&device, 0, None);
        pool.step();
        device.borrow().models[1].finished == 1
    };
    assert!((0..1_000_000).any(is_served));
}

#[test]
fn a_job_that_never_fits_fails_alone() {
    let (mut pool, device) = pool_of(100, &[(10, 10), (10, 10)]);
    [0, 0, 1]
        .into_iter()
        .for_each(|model| submit(&device, model, None));
    device.borrow_mut().models[0].faults = GIVE_UP_AFTER as usize + 2;
    drain(&mut pool);
    let outcomes = Vec::from_iter(
        device
            .borrow()
            .models
            .iter()
            .map(|it| (it.finished, it.failed)),
    );
    assert_eq!(outcomes, [(1, 1), (1, 0)]);
}

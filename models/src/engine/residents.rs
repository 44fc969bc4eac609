//! The models whose weights are on the device. Each loads on first use, and when one does not fit
//! beside the others, those that were idle longest are unloaded.

use std::any::Any;
use std::collections::BTreeSet;

use vlrig_kernels::Kernels;

use super::Settings;
use super::memory::DeviceInfo;
use super::timings::Stopwatch;
use crate::checkpoint::{Checkpoint, Weights};
use crate::{Event, Observer, Result};

/// What a model needs beside its weights while it runs.
const WORKING_BYTES: u64 = 1 << 30;

/// Loaded weights, with any work that is under way on them.
pub trait Loaded: Any {
    fn is_idle(&self) -> bool {
        true
    }

    fn step(&mut self, _stopwatch: &Stopwatch) {}
}

/// A model that finishes each job before it returns.
pub struct Stateless<T>(pub T);

impl<T: 'static> Loaded for Stateless<T> {}

struct Entry {
    name: String,
    bytes: u64,
    model: Box<dyn Loaded>,
}

pub struct Residents {
    /// The least recently used first.
    entries: Vec<Entry>,
    budget: Option<u64>,
    /// Those whose unloading the user has been told of.
    mentioned: BTreeSet<String>,
    kernels: Kernels,
    stopwatch: Stopwatch,
    observer: Observer,
}

impl Residents {
    pub fn new(kernels: &Kernels, stopwatch: &Stopwatch, settings: &Settings) -> Self {
        Self {
            entries: Vec::new(),
            budget: settings.model_memory_bytes,
            mentioned: BTreeSet::new(),
            kernels: kernels.clone(),
            stopwatch: stopwatch.clone(),
            observer: settings.observer.clone(),
        }
    }

    /// The part of `checkpoint` that has the type `T`.
    pub fn get<T: Loaded>(
        &mut self,
        checkpoint: &Checkpoint,
        load: impl FnOnce(&Weights) -> Result<T>,
    ) -> Result<&mut T> {
        let wanted =
            |entry: &Entry| entry.name == checkpoint.name && (&*entry.model as &dyn Any).is::<T>();
        let entry = match self.entries.iter().position(wanted) {
            Some(place) => self.entries.remove(place),
            None => self.load(checkpoint, load)?,
        };
        let model: &mut dyn Any = &mut *self.entries.push_mut(entry).model;
        Ok(model.downcast_mut().expect("it was found by its type"))
    }

    /// One step of each model that has work under way. False if none has.
    pub fn step(&mut self) -> bool {
        let mut stepped = false;
        for Entry { model, .. } in &mut self.entries {
            if !model.is_idle() {
                model.step(&self.stopwatch);
                stepped = true;
            }
        }
        stepped
    }

    pub fn names(&self) -> BTreeSet<String> {
        let names = self.entries.iter().map(|entry| entry.name.clone());
        names.collect()
    }

    fn load<T: Loaded>(
        &mut self,
        checkpoint: &Checkpoint,
        load: impl FnOnce(&Weights) -> Result<T>,
    ) -> Result<Entry> {
        let (files, width) = (checkpoint.weights()?, self.kernels.dtype().size_in_bytes());
        self.make_room(checkpoint, (files.parameters() * width) as u64)?;
        let model = self.stopwatch.time(
            |stage| &mut stage.load_models,
            || load(&files.root(&self.kernels)),
        )?;
        Ok(Entry {
            name: checkpoint.name.clone(),
            bytes: (files.parameters_used() * width) as u64,
            model: Box::new(model),
        })
    }

    fn make_room(&mut self, newcomer: &Checkpoint, bytes: u64) -> Result<()> {
        if let Some(budget) = self.budget.filter(|&budget| bytes > budget) {
            return Err(newcomer.error(format!(
                "its weights take {} MiB, but model_memory_mib is {}; raise it, or choose a smaller model",
                bytes.div_ceil(1 << 20),
                budget >> 20
            )));
        }
        loop {
            let free = DeviceInfo::read(self.kernels.device())?.free_bytes;
            let held: u64 = self.entries.iter().map(|entry| entry.bytes).sum();
            let allowed = self.budget.is_none_or(|budget| held + bytes <= budget);
            if allowed && bytes + WORKING_BYTES.min(bytes) <= free {
                return Ok(());
            }
            match self.entries.iter().position(|entry| entry.model.is_idle()) {
                Some(place) => self.unload(place, &newcomer.name),
                // The others are busy, so their work comes first.
                None if self.step() => {}
                // A host can swap, and keeps half-precision weights in half the estimate.
                None if bytes <= free || self.kernels.device().is_cpu() => return Ok(()),
                None => {
                    return Err(newcomer.error(format!(
                        "its weights take {}, but only {} of the GPU's memory is free; stop other programs that use it, or choose a smaller model",
                        gibibytes(bytes),
                        gibibytes(free)
                    )));
                }
            }
        }
    }

    fn unload(&mut self, place: usize, newcomer: &str) {
        let Entry { name, .. } = self.entries.remove(place);
        if self.mentioned.insert(name.clone()) {
            (self.observer)(Event::Warning(&format!(
                "unloaded {name} to make room for {newcomer}; models that do not fit together take turns, which is slow"
            )));
        }
    }
}

fn gibibytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

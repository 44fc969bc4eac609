//! How a perception model reaches the device. Its port prepares inputs and reads results on the
//! caller's thread, and sends only tensor work to the engine's.

use std::any::Any;
use std::sync::{Arc, PoisonError};

use candle_core::Tensor;
use vlrig_kernels::Kernels;
use vlrig_media::RgbImage;

use super::residents::Stateless;
use super::worker::Resident;
use super::{Role, Shared};
use crate::checkpoint::{Checkpoint, Weights};
use crate::{Digest, Image, Result};

/// A model's files and configuration, without its weights.
pub struct Opened<P> {
    pub checkpoint: Arc<Checkpoint>,
    pub port: P,
    /// Covers the weights and the precision.
    pub identity: Digest,
}

/// An `Arc<Opened<P>>`, for the `P` of its role.
pub type AnyPort = Box<dyn Any + Send + Sync>;

/// One model's place on the device.
pub struct Seat<'a> {
    shared: &'a Shared,
    checkpoint: &'a Arc<Checkpoint>,
}

impl Shared {
    /// The model that has `role`, opened once.
    pub(super) fn port<P: Send + Sync + 'static>(
        &self,
        role: Role,
        open: impl FnOnce(&Checkpoint) -> Result<P>,
    ) -> Result<Arc<Opened<P>>> {
        let mut ports = self.ports.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = ports.entry(role).or_default().clone();
        drop(ports);
        let any = self.open_once(&slot, role, |checkpoint| {
            let opened = Opened {
                port: open(&checkpoint)?,
                identity: self.identity(&checkpoint)?,
                checkpoint: Arc::new(checkpoint),
            };
            Ok(Box::new(Arc::new(opened)) as AnyPort)
        })?;
        let opened = any.downcast_ref::<Arc<Opened<P>>>();
        Ok(opened.expect("a role has one type of port").clone())
    }

    pub(super) fn seat<'a, P>(&'a self, opened: &'a Opened<P>) -> Seat<'a> {
        Seat {
            shared: self,
            checkpoint: &opened.checkpoint,
        }
    }
}

impl Seat<'_> {
    /// Runs `job` on the engine's thread. `load` is called if the weights are not on the device,
    /// and must use or knowingly ignore every tensor.
    pub fn run<M: 'static, T: Send + 'static>(
        &self,
        load: impl FnOnce(&Weights) -> Result<M> + Send + 'static,
        job: impl FnOnce(&M, &Kernels) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let checkpoint = self.checkpoint.clone();
        let work = move |resident: &mut Resident| perceive(resident, &checkpoint, load, job);
        self.shared.worker.run(work)
    }

    /// What the model makes of `image` before it sees a prompt, kept on the device for later ones.
    /// `prepare` runs on this thread, and `encode` on the engine's.
    pub fn encoding<M: 'static, P: Send + 'static>(
        &self,
        image: &Image,
        prepare: impl FnOnce(&RgbImage, &Kernels) -> Result<P>,
        load: impl FnOnce(&Weights) -> Result<M> + Send + 'static,
        encode: impl FnOnce(&M, P, &Kernels) -> Result<Vec<Tensor>> + Send + 'static,
    ) -> Result<Vec<Tensor>> {
        let (worker, checkpoint) = (&self.shared.worker, self.checkpoint.clone());
        let key = image.digest().and(&checkpoint.name);
        if let Some(known) = worker.run(move |resident| Ok(resident.encodings.get(key)))? {
            return Ok(known);
        }
        let prepared = self.prepare(|kernels| prepare(&*image.read()?, kernels))?;
        worker.run(move |resident| {
            // Another caller may have asked for the same picture meanwhile.
            if let Some(known) = resident.encodings.get(key) {
                return Ok(known);
            }
            let job = |model: &M, kernels: &Kernels| encode(model, prepared, kernels);
            let tensors = perceive(resident, &checkpoint, load, job)?;
            let bytes = |tensor: &Tensor| tensor.elem_count() * tensor.dtype().size_in_bytes();
            let bytes: usize = tensors.iter().map(bytes).sum();
            resident.encodings.put(key, tensors.clone(), bytes as u64);
            resident.pictures_encoded += 1;
            Ok(tensors)
        })
    }

    /// Runs `work` on this thread, timed as preparing images.
    pub fn prepare<T>(&self, work: impl FnOnce(&Kernels) -> T) -> T {
        self.shared.stopwatch.time(
            |stage| &mut stage.prepare_images,
            || work(&self.shared.worker.kernels),
        )
    }
}

fn perceive<M: 'static, T>(
    resident: &mut Resident,
    checkpoint: &Checkpoint,
    load: impl FnOnce(&Weights) -> Result<M>,
    job: impl FnOnce(&M, &Kernels) -> Result<T>,
) -> Result<T> {
    let Stateless(model) = resident.models.get(checkpoint, |weights| {
        let model = load(weights)?;
        weights.expect_all_used()?;
        Ok(Stateless(model))
    })?;
    let stopwatch = &resident.stopwatch;
    stopwatch.time(
        |stage| &mut stage.perceive,
        || job(model, &resident.kernels),
    )
}

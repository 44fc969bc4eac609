//! The memory plan: what each model is granted of the device, settled before any of them loads.
//!
//! It is plain arithmetic on the models' profiles and the free memory. The main VLM gets what the
//! resident models leave. The others take turns with it, as `model_pool` arranges.

mod grant;
mod planner;
#[cfg(test)]
mod tests;

pub use grant::Grant;
use grant::Sizer;
pub use planner::{Planner, plan_memory};
use serde::Serialize;

use super::{DeviceInfo, Protocol, Settings};
use crate::arch::memory_profile::MemoryProfile;
use crate::types::{Quantize, Role};

/// The share of a GPU that no grant touches. It is for fragmentation, and for what the driver takes
/// as it loads kernels and graphs.
const GPU_MARGIN: f64 = 0.05;
const MIN_GPU_MARGIN_BYTES: u64 = 512 << 20;
/// The share of a host's free memory that is left for media and for other programs.
const HOST_MARGIN: f64 = 0.1;

impl Protocol {
    /// The largest request that the main model should have room for.
    ///
    /// With square frames, which are the largest, each with its time, and a question.
    fn request_tokens(&self, model: &MemoryProfile) -> usize {
        let frame = model.frame_tokens((self.frame_side, self.frame_side)) + 16;
        let context = model.vlm().map_or(0, |vlm| vlm.decoder.context);
        (self.frames * frame + 256 + self.max_tokens).min(context)
    }
}

/// A model to plan for.
#[derive(Clone)]
pub struct Planned {
    pub name: String,
    /// `None` for a second VLM, such as a judge.
    pub role: Option<Role>,
    pub profile: MemoryProfile,
    /// As they will lie on this device.
    pub weights_bytes: u64,
    pub quantize: Quantize,
}

/// What the models on a device may hold together.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub bytes: u64,
    pub weights_bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MemoryPlan {
    pub device: DeviceInfo,
    pub margin_bytes: u64,
    /// The free memory less the margin, within `memory_mib`.
    pub budget_bytes: u64,
    /// The main VLM.
    pub model: String,
    /// Why that is not the default one, if it is not.
    pub notice: Option<String>,
    pub models: Vec<Grant>,
    /// The models that do not fit even alone, each with the reason and the setting to change.
    pub refused: Vec<Refusal>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Refusal {
    pub name: String,
    pub role: Option<Role>,
    pub reason: String,
}

fn margin(device: &DeviceInfo) -> u64 {
    let margin = match device.is_gpu {
        true => ((device.total_bytes as f64 * GPU_MARGIN) as u64).max(MIN_GPU_MARGIN_BYTES),
        false => (device.free_bytes as f64 * HOST_MARGIN) as u64,
    };
    margin.min(device.free_bytes)
}

pub fn budget(device: &DeviceInfo, settings: &Settings) -> Budget {
    Budget {
        bytes: (device.free_bytes - margin(device)).min(settings.memory_bytes.unwrap_or(u64::MAX)),
        weights_bytes: settings.model_memory_bytes.unwrap_or(u64::MAX),
    }
}

/// `models` come in the order of their claims to stay resident, after the main VLM if there is one.
fn plan(sizer: &Sizer, models: &[Planned], notice: Option<String>) -> MemoryPlan {
    let (budget, mut refused) = (sizer.budget, Vec::new());
    let mut fitting: Vec<(&Planned, Grant)> = Vec::new();
    for model in models {
        match sizer.alone(model) {
            Ok(grant) => fitting.push((model, grant)),
            Err(refusal) => refused.push(refusal),
        }
    }
    let is_main = |(model, _): &(&Planned, Grant)| model.role == Some(Role::Model);
    let mut main = fitting.extract_if(.., |it| is_main(it)).next();
    let alone_tokens = main.as_ref().map_or(0, |(_, grant)| grant.kv_cache_tokens);
    let main_weights = main.as_ref().map_or(0, |(model, _)| model.weights_bytes);

    // What the resident models hold between them. Passes run one at a time, so share activations.
    let (mut held, mut weights, mut activations) = (0, main_weights, 0);
    let mut grants = Vec::new();
    for (model, mut grant) in fitting {
        let more_activations = activations.max(grant.activation_bytes);
        // With the main model's smaller grant, if there is a main model.
        let stays = |grant: Grant| {
            let room = budget.bytes.saturating_sub(held + grant.held_bytes());
            let Some((main, _)) = &main else {
                return (more_activations <= room).then_some((grant, None));
            };
            let least = least_tokens(main, alone_tokens, model, sizer.settings);
            let beside = sizer.within(main, room, more_activations)?;
            (beside.kv_cache_tokens >= least).then_some((grant, Some(beside)))
        };
        let sizes = std::iter::successors(Some(grant.clone()), Grant::with_half_the_slots);
        let mut sizes = sizes.filter(|it| weights + it.weights_bytes <= budget.weights_bytes);
        if let Some((resident, beside)) = sizes.find_map(stays) {
            grant = Grant {
                resident: true,
                ..resident
            };
            (held, activations) = (held + grant.held_bytes(), more_activations);
            weights += grant.weights_bytes;
            if let Some(((_, main), smaller)) = main.as_mut().zip(beside) {
                *main = smaller;
            }
        } else {
            // A turn is cheap if the main model gives up its caches and keeps its weights.
            let room = budget.bytes.saturating_sub(main_weights + held);
            grant = sizer.within(model, room, 0).unwrap_or(grant);
        }
        grants.push(grant);
    }
    let main = main.map(|(_, grant)| Grant {
        resident: true,
        ..grant
    });
    MemoryPlan {
        device: sizer.device.clone(),
        margin_bytes: margin(sizer.device),
        budget_bytes: budget.bytes,
        model: sizer.settings.model().to_owned(),
        notice,
        models: main.into_iter().chain(grants).collect(),
        refused,
    }
}

/// The smallest KV pool that `main` should be left with for `other` to stay beside it. Its pool has
/// `alone` tokens when it has the device to itself.
fn least_tokens(main: &Planned, alone: usize, other: &Planned, settings: &Settings) -> usize {
    let request = settings.protocol.request_tokens(&main.profile);
    // Speech is transcribed once for each video, and most runs never use a default tool. So these
    // stay only where that costs little.
    let is_occasional = other
        .role
        .is_some_and(|role| role == Role::SpeechModel || settings.optional_models.contains(&role));
    match is_occasional {
        true => (2 * request).clamp(alone / 2, alone),
        false if request <= alone => request,
        false => alone * 2 / 3,
    }
}

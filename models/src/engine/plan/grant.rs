//! One model's share of the device: how a number of bytes is divided among its needs.

use serde::Serialize;

use super::{Budget, Planned, Refusal};
use crate::arch::memory_profile::{CacheProfile, VlmProfile};
use crate::engine::{DeviceInfo, Settings};
use crate::nn::decoder::BLOCK_TOKENS;
use crate::types::{Quantize, Role};

/// A pool that cannot hold this many tokens is of no use.
const MIN_KV_TOKENS: usize = 2048;
/// The pool of an OCR model, a judge or a summariser holds a prompt this long and its reply.
const SECOND_VLM_PROMPT_TOKENS: usize = 16_384;
/// Smaller steps no longer keep a GPU's tensor cores busy.
const MIN_STEP_TOKENS: usize = 512;
const MAX_STEP_TOKENS: usize = 1 << 16;
/// In every pass on a GPU: cuBLAS's workspace, and one after another attention's partial sums, frames
/// in 8 bits and the widened part of a quantised matrix.
const GPU_SCRATCH_BYTES: u64 = 96 << 20;
const MIN_SPEECH_SLOTS: usize = 4;
const MAX_GRAPH_BYTES: u64 = 1 << 30;
/// Whisper large's graphs for every size of batch take 40 MiB.
const SPEECH_GRAPH_BYTES: u64 = 48 << 20;
/// A picture and its tiles.
const ENCODED_PICTURES: u64 = 17;
const MAX_ENCODING_BYTES: u64 = 512 << 20;

/// What one model may hold. Its caches and pools are all but the weights and the activations.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Grant {
    pub name: String,
    /// `None` for a second VLM, such as a judge.
    pub role: Option<Role>,
    /// Whether it fits beside all the other resident models. If not, it takes turns with them.
    pub resident: bool,
    pub weights_bytes: u64,
    /// With the recurrent states, if the model has them.
    pub kv_cache_bytes: u64,
    pub kv_cache_tokens: usize,
    pub visual_bytes: u64,
    pub graph_bytes: u64,
    pub speech_slots: usize,
    pub speech_bytes: u64,
    /// For pictures that a perception model has encoded.
    pub encoding_bytes: u64,
    pub activation_bytes: u64,
    /// The most tokens in a step, apart from one for each reply.
    pub step_tokens: usize,
    /// The most sequences in a step.
    pub max_batch: usize,
    /// What its weights are planned to be quantised to as they load.
    #[serde(skip)]
    pub(crate) quantize: Quantize,
    /// How many recurrent states to keep for reuse; `None` if the model has no such state.
    #[serde(skip)]
    pub(crate) snapshots: Option<usize>,
    /// The tokens of a picture or a window, as the profile has them.
    #[serde(skip)]
    pub(crate) input_tokens: usize,
    /// The activations of each token in the tower or encoder.
    #[serde(skip)]
    pub(crate) pass_bytes_per_token: u64,
    #[serde(skip)]
    pub(crate) visual_bytes_per_token: u64,
    #[serde(skip)]
    pub(crate) scratch_bytes: u64,
}

impl Grant {
    /// What it holds from one pass to the next.
    pub fn held_bytes(&self) -> u64 {
        self.weights_bytes + self.cache_bytes()
    }

    fn cache_bytes(&self) -> u64 {
        let of_vlm = self.kv_cache_bytes + self.visual_bytes + self.graph_bytes;
        of_vlm + self.speech_bytes + self.encoding_bytes
    }

    /// For a speech model, which does better to stay resident with fewer windows than to take turns.
    pub(super) fn with_half_the_slots(&self) -> Option<Self> {
        let speech_slots = Some(self.speech_slots / 2).filter(|it| *it >= MIN_SPEECH_SLOTS)?;
        Some(Self {
            speech_slots,
            speech_bytes: self.speech_bytes / self.speech_slots as u64 * speech_slots as u64,
            ..self.clone()
        })
    }

    pub(crate) fn kv_blocks(&self) -> usize {
        self.kv_cache_tokens / BLOCK_TOKENS
    }

    /// The activations of a pass of the tower or encoder over `tokens`.
    pub(crate) fn pass_bytes(&self, tokens: usize) -> u64 {
        self.scratch_bytes + tokens as u64 * self.pass_bytes_per_token
    }
}

/// Sizes grants for one device.
pub struct Sizer<'a> {
    pub device: &'a DeviceInfo,
    pub settings: &'a Settings,
    pub budget: Budget,
}

impl Sizer<'_> {
    fn bytes(&self, values: usize) -> u64 {
        values as u64 * if self.device.is_gpu { 2 } else { 4 }
    }

    /// The grant of a model that has the device to itself.
    pub fn alone(&self, model: &Planned) -> Result<Grant, Refusal> {
        let (settings, weights) = (self.settings, model.weights_bytes);
        let refusal = |reason| Refusal {
            name: model.name.clone(),
            role: model.role,
            reason,
        };
        let smaller = match model.role {
            Some(Role::Model) if model.quantize != Quantize::Int4 => {
                "choose a smaller model with --model, or add --quantize int4".into()
            }
            Some(role) => format!("choose a smaller model with {}", role.flag()),
            None => "choose a smaller model".into(),
        };
        if weights > self.budget.weights_bytes {
            return Err(refusal(format!(
                "its weights take {} MiB, but model_memory_mib is {}; raise it, or {smaller}",
                weights.div_ceil(1 << 20),
                self.budget.weights_bytes >> 20
            )));
        }
        // A host can swap out other programs, so there only its size is a limit.
        let ceiling = match (self.device.is_gpu, settings.memory_bytes) {
            (false, limit) => limit.unwrap_or(self.device.total_bytes),
            (true, _) => self.budget.bytes,
        };
        let fitted = [self.budget.bytes, ceiling].map(|room| self.within(model, room, 0));
        fitted.into_iter().flatten().next().ok_or_else(|| {
            let given = [
                ("kv_cache_mib", settings.kv_cache_bytes.is_some()),
                ("visual_cache_mib", settings.visual_cache_bytes.is_some()),
                ("step_tokens", settings.step_tokens.is_some()),
                ("max_batch", settings.max_batch.is_some()),
            ];
            let mut remedies = Vec::from_iter(
                (given.iter().filter(|(_, is_given)| *is_given && weights < ceiling))
                    .map(|(key, _)| format!("lower {key}")),
            );
            if settings.memory_bytes == Some(ceiling) {
                remedies.push("raise memory_mib".into());
            } else if self.device.is_gpu && self.device.is_shared() {
                remedies.push("stop other programs that use the GPU".into());
            }
            remedies.push(smaller);
            refusal(format!(
                "it needs {} for its weights and more for its work, which does not fit in the {} that vlrig can use; {}",
                size(weights),
                size(ceiling),
                remedies.join(", or ")
            ))
        })
    }

    /// The largest useful grant in `room`, if the model can work in that. Other models' passes
    /// need `shared_activations` of the room.
    pub fn within(&self, model: &Planned, room: u64, shared_activations: u64) -> Option<Grant> {
        let (profile, is_gpu) = (&model.profile, self.device.is_gpu);
        let spare = room.checked_sub(model.weights_bytes)?;
        let usual_step = if is_gpu { 4096 } else { 1024 };
        let step_tokens = self.settings.step_tokens.unwrap_or(usual_step);
        let mut grant = Grant {
            name: model.name.clone(),
            role: model.role,
            weights_bytes: model.weights_bytes,
            quantize: model.quantize,
            step_tokens: step_tokens.clamp(1, MAX_STEP_TOKENS),
            input_tokens: profile.input_tokens.max(1),
            pass_bytes_per_token: self.bytes(profile.activations).max(1),
            scratch_bytes: if is_gpu { GPU_SCRATCH_BYTES } else { 0 },
            ..Grant::default()
        };
        grant.activation_bytes = grant.pass_bytes(grant.input_tokens);
        let left =
            |grant: &Grant| spare.checked_sub(grant.activation_bytes.max(shared_activations));
        match &profile.cache {
            CacheProfile::Sequences(vlm) => {
                self.size_steps(&mut grant, vlm, spare);
                let caches = left(&grant)?.checked_sub(grant.graph_bytes)?;
                self.size_caches(&mut grant, vlm, caches)?;
            }
            CacheProfile::SpeechSlots(values) => {
                // Beyond this, a step's time goes to each window's own keys and not to the weights.
                let usual = if is_gpu { 16 } else { 6 };
                let (slot, most) = (self.bytes(*values).max(1), self.settings.max_batch);
                grant.graph_bytes = if is_gpu { SPEECH_GRAPH_BYTES } else { 0 };
                let fitting = (left(&grant)?.checked_sub(grant.graph_bytes)? / slot) as usize;
                grant.speech_slots = fitting.max(1).min(most.unwrap_or(usual).clamp(1, usual));
                grant.speech_bytes = grant.speech_slots as u64 * slot;
            }
            cache => {
                let batch = grant.pass_bytes(grant.step_tokens).min(spare / 2);
                grant.activation_bytes = grant.activation_bytes.max(batch);
                let tokens =
                    (grant.activation_bytes - grant.scratch_bytes) / grant.pass_bytes_per_token;
                grant.step_tokens = grant.step_tokens.min(tokens as usize);
                if let CacheProfile::Encodings(values) = cache {
                    let one = self.bytes(*values);
                    let wanted = (ENCODED_PICTURES * one).min(MAX_ENCODING_BYTES);
                    grant.encoding_bytes = wanted.min(left(&grant)?).max(one);
                }
            }
        }
        (grant.cache_bytes() <= left(&grant)?).then_some(grant)
    }

    /// Sets the size of a VLM's steps, and with it the activations and the graphs.
    fn size_steps(&self, grant: &mut Grant, vlm: &VlmProfile, spare: u64) {
        let (settings, decoder, is_gpu) = (self.settings, &vlm.decoder, self.device.is_gpu);
        let usual_batch = if is_gpu { 256 } else { 32 };
        grant.max_batch = settings.max_batch.unwrap_or(usual_batch).max(1);
        let whole_image = usize::from(decoder.needs_whole_images()) * grant.input_tokens;
        let step_bytes = |grant: &Grant| {
            let tokens = grant.step_tokens + grant.max_batch + whole_image;
            let layer = self.bytes(tokens * decoder.activations());
            grant.scratch_bytes + layer.max((grant.max_batch * decoder.logit_bytes()) as u64)
        };
        // A host's caches take a third at most, which leaves more for activations.
        let share = spare / if is_gpu { 8 } else { 2 };
        while step_bytes(grant) > share
            && settings.step_tokens.is_none()
            && grant.step_tokens > MIN_STEP_TOKENS
        {
            grant.step_tokens /= 2;
            grant.max_batch /= if settings.max_batch.is_none() { 2 } else { 1 };
        }
        // A picture that needs more than this borrows the KV pool's memory while it is encoded.
        grant.activation_bytes = step_bytes(grant).max(grant.activation_bytes.min(share));
        if is_gpu && decoder.state_bytes() == 0 {
            let largest = self.bytes(decoder.graph_size());
            let most = match grant.role {
                Some(Role::Model) => MAX_GRAPH_BYTES,
                _ => 2 * largest,
            };
            grant.graph_bytes = (spare / 32).min(most).max(largest);
        }
    }

    /// Divides `bytes` between a VLM's KV pool and its visual tokens. Every token of the pool has
    /// room for its visual token, so that a prompt which fits in the one fits in the other.
    fn size_caches(&self, grant: &mut Grant, vlm: &VlmProfile, mut bytes: u64) -> Option<()> {
        let (settings, decoder) = (self.settings, &vlm.decoder);
        let (kv_token, state) = (
            self.bytes(decoder.kv_size()).max(1),
            decoder.state_bytes() as u64,
        );
        let visual_token = self.bytes(vlm.visual_size);
        // A quarter of the KV cache holds recurrent states: half running, and half as snapshots.
        let with_states = |pool: u64| {
            if state > 0 {
                (pool * 4 / 3).max(pool + 2 * state)
            } else {
                pool
            }
        };
        let for_tokens =
            |tokens: usize| with_states(tokens as u64 * kv_token) + tokens as u64 * visual_token;
        let is_main = grant.role == Some(Role::Model);
        if !is_main {
            bytes = bytes.min(for_tokens(
                SECOND_VLM_PROMPT_TOKENS + settings.protocol.max_tokens,
            ));
        } else if !self.device.is_gpu && settings.memory_bytes.is_none() {
            // Other programs need a host's memory, but a full context comes first.
            bytes = (bytes / 3).max(bytes.min(for_tokens(decoder.context.min(1 << 15))));
        }
        let visual = settings
            .visual_cache_bytes
            .unwrap_or(if is_main { bytes / 6 } else { 0 });
        let kv = settings.kv_cache_bytes.unwrap_or_else(|| {
            let pool_share = 1.0 / (1.0 + visual_token as f64 / kv_token as f64);
            ((bytes as f64 * pool_share) as u64).min(bytes.saturating_sub(visual))
        });

        let states = (kv / 4)
            .checked_div(state)
            .map(|count| count.max(2) as usize);
        if let Some(states) = states {
            grant.max_batch = grant.max_batch.min(states / 2);
            grant.snapshots = Some(states - grant.max_batch);
        }
        let state_bytes = states.unwrap_or(0) as u64 * state;
        // More than this would hold prefixes that a run is unlikely to see again.
        let max_blocks =
            (decoder.context.div_ceil(BLOCK_TOKENS)).saturating_mul(grant.max_batch.max(8));
        let blocks = kv.saturating_sub(state_bytes.max(states.map_or(0, |_| kv / 4)))
            / (BLOCK_TOKENS as u64 * kv_token);
        grant.kv_cache_tokens = BLOCK_TOKENS * (blocks as usize).clamp(1, max_blocks.max(1));
        grant.kv_cache_bytes = grant.kv_cache_tokens as u64 * kv_token + state_bytes;
        grant.visual_bytes_per_token = visual_token;
        let cached = match settings.visual_cache_bytes {
            Some(given) => given,
            None => visual.min(bytes.saturating_sub(grant.kv_cache_bytes)),
        };
        grant.visual_bytes = cached.max(grant.kv_cache_tokens as u64 * visual_token);
        let is_useful = grant.kv_cache_tokens >= MIN_KV_TOKENS.min(decoder.context);
        (is_useful || settings.kv_cache_bytes.is_some()).then_some(())
    }
}

pub fn size(bytes: u64) -> String {
    match bytes >> 30 {
        0 => format!("{} MiB", bytes.div_ceil(1 << 20)),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

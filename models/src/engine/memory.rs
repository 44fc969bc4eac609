//! How much memory the device has, and how the engine divides what the weights leave.

use candle_core::Device;
use serde::Serialize;
use sysinfo::{MemoryRefreshKind, System};

use super::Settings;
use super::scheduler::Capacity;
use crate::Result;
use crate::decoder::PAGE_TOKENS;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    pub name: String,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl DeviceInfo {
    pub(super) fn read(device: &Device) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Device::Cuda(device) = device {
            let stream = device.cuda_stream();
            let read = || -> Result<Self, cudarc::driver::DriverError> {
                // Freed blocks go back to the driver only once the stream is idle.
                stream.synchronize()?;
                let (free, total) = stream.context().mem_get_info()?;
                Ok(Self {
                    name: stream.context().name()?,
                    total_bytes: total as u64,
                    free_bytes: free as u64,
                })
            };
            return read().map_err(|error| {
                crate::Error::Device(format!(
                    "cannot read the GPU's memory: {error}; check nvidia-smi"
                ))
            });
        }
        debug_assert!(device.is_cpu());
        let mut system = System::new();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let (mut total_bytes, mut free_bytes) = (system.total_memory(), system.available_memory());
        // A container's limit. Its page cache can be reclaimed, so only resident memory counts.
        if let Some(limits) = system.cgroup_limits() {
            total_bytes = total_bytes.min(limits.total_memory);
            free_bytes = free_bytes.min(limits.total_memory.saturating_sub(limits.rss));
        }
        Ok(Self {
            name: format!("CPU, {} threads", rayon::current_num_threads()),
            total_bytes,
            free_bytes,
        })
    }
}

/// What one model needs, in bytes where it does not say otherwise.
pub struct Appetite {
    pub page: usize,
    pub state: usize,
    pub context_tokens: usize,
}

/// The budget for visual tokens and the scheduler's capacity, given the bytes that are `free`
/// once the weights are loaded.
pub fn divide(free: u64, on_cpu: bool, model: &Appetite, settings: &Settings) -> (u64, Capacity) {
    // Other programs need a host's memory. On a GPU the rest is for activations and the embedder.
    let usable = if on_cpu {
        free / 3
    } else {
        free - (free / 8).max(4 << 30).min(free / 2)
    };
    let visual = settings.visual_cache_bytes.unwrap_or(usable / 6);
    let mut kv = settings
        .kv_cache_bytes
        .unwrap_or(usable.saturating_sub(visual).max(usable / 2)) as usize;

    let mut sequences = settings
        .max_batch
        .unwrap_or(if on_cpu { 32 } else { 256 })
        .max(1);
    // A quarter holds recurrent states: half of them running, and half kept as snapshots.
    let states = (kv / 4).checked_div(model.state).map(|count| count.max(2));
    if let Some(states) = states {
        sequences = sequences.min(states / 2);
        kv -= kv / 4;
    }
    // More than this would hold prefixes that a run is unlikely to see again.
    let most_pages = model
        .context_tokens
        .div_ceil(PAGE_TOKENS)
        .saturating_mul(sequences.max(8));
    let capacity = Capacity {
        pages: (kv / model.page.max(1)).clamp(1, most_pages.max(1)),
        sequences,
        step_tokens: settings
            .step_tokens
            .unwrap_or(if on_cpu { 1024 } else { 4096 })
            .max(1),
        snapshots: states.map(|states| states - sequences),
    };
    (visual, capacity)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caches_leave_room_on_any_gpu() {
        // Qwen3-VL-8B, and Qwen3.5-9B with its recurrent state.
        for (page, state) in [(32 * 147_456, 0), (32 * 32_768, 53 << 20)] {
            for free in [1u64 << 30, 6 << 30, 62 << 30] {
                let (visual, capacity) = divide(
                    free,
                    false,
                    &Appetite {
                        page,
                        state,
                        context_tokens: 262_144,
                    },
                    &Settings::new("", ""),
                );
                let states = capacity.sequences + capacity.snapshots.unwrap_or(0);
                let used = visual + (capacity.pages * page + states * state) as u64;
                assert!(
                    (free * 2 / 5..=free * 7 / 8).contains(&used),
                    "{free}: {capacity:?}"
                );
            }
        }
    }
}

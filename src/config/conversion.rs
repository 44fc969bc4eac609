//! Turns the merged layers into the settings that the crates take.

use std::collections::BTreeMap;
use std::env;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use vlrig_models::{DeviceChoice, Settings, Workload};
use vlrig_runtime::Limits;

use super::layer::Layer;
use super::{Config, UsageError};

pub fn config_of(layer: Layer, device: DeviceChoice) -> Result<Config> {
    fn set<T, U>(setting: &mut T, value: Option<U>, convert: impl FnOnce(U) -> T) {
        if let Some(value) = value {
            *setting = convert(value);
        }
    }
    let count = |number: NonZeroU32| number.get() as usize;
    let mebibytes = |number: u32| u64::from(number) << 20;

    let web = layer.web_settings().map_err(UsageError)?;
    let mut engine = Settings::new(
        layer.model.unwrap_or_default(),
        layer.embedder.unwrap_or_default(),
    );
    set(&mut engine.speech_model, layer.speech_model, |name| name);
    let unless_none =
        |name: String| (!["", "none"].contains(&name.to_lowercase().as_str())).then_some(name);
    set(&mut engine.grounder, layer.grounder, unless_none);
    set(&mut engine.segmenter, layer.segmenter, unless_none);
    set(&mut engine.ocr_model, layer.ocr_model, unless_none);
    set(&mut engine.depth_model, layer.depth_model, unless_none);
    set(&mut engine.camera_model, layer.camera_model, unless_none);
    engine.depth_side = layer.depth_side;
    engine.memory_bytes = layer.memory_mib.map(|size| mebibytes(size.get()));
    engine.model_memory_bytes = layer.model_memory_mib.map(|size| mebibytes(size.get()));
    engine.device = device;
    engine.offline = layer.offline == Some(true) || hub_is_offline();
    engine.cache_dir = layer
        .cache_dir
        .or_else(default_cache_dir)
        .filter(|_| layer.no_cache != Some(true));
    engine.audio_track = layer.audio_track;
    engine.accept_truncated = layer.accept_truncated == Some(true);
    engine.tile_frames = layer.tile_frames == Some(true);
    engine.reference_kernels = layer.reference_kernels == Some(true);
    set(&mut engine.threads, layer.threads, |threads| {
        threads.get().into()
    });
    set(
        &mut engine.disk_cache_bytes,
        layer.disk_cache_mib,
        mebibytes,
    );
    engine.visual_cache_bytes = layer.visual_cache_mib.map(mebibytes);
    engine.kv_cache_bytes = layer.kv_cache_mib.map(|size| mebibytes(size.get()));
    engine.max_batch = layer.max_batch.map(count);
    engine.step_tokens = layer.step_tokens.map(count);
    engine.thinking = layer.thinking;

    let mut limits = Limits::default();
    set(&mut limits.frames, layer.frames, |frames| {
        frames.get().into()
    });
    set(&mut limits.pool, layer.pool, count);
    set(&mut limits.frame_side, layer.frame_side, NonZeroU32::get);
    set(&mut limits.max_tokens, layer.max_tokens, count);
    set(&mut limits.max_calls, layer.max_calls, count);
    set(
        &mut limits.script_timeout,
        layer.script_timeout,
        Duration::from_secs_f64,
    );
    set(&mut limits.script_memory, layer.script_memory_mib, |size| {
        usize::from(size.get()) << 20
    });
    set(&mut limits.prosody, layer.prosody, |norms| norms);
    set(&mut limits.seed, layer.seed, |seed| seed);
    engine.workload = Workload {
        frames: limits.frames,
        frame_side: limits.frame_side,
        max_tokens: limits.max_tokens,
    };
    (engine.second_models).extend((!web.summariser.is_empty()).then(|| web.summariser.clone()));
    limits.web = web;
    Ok(Config {
        engine,
        names_speech_model: false,
        limits,
        harness: layer.harness.unwrap_or_default(),
        scoring: Vec::new(),
        search: layer.search,
        params: layer.params,
        preset_params: BTreeMap::new(),
    })
}

/// By huggingface_hub's own rule for boolean variables. The hf-hub crate ignores this one.
fn hub_is_offline() -> bool {
    env::var("HF_HUB_OFFLINE").is_ok_and(|value| {
        ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str())
    })
}

fn default_cache_dir() -> Option<PathBuf> {
    let configured = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute());
    Some(
        configured
            .or_else(|| Some(env::home_dir()?.join(".cache")))?
            .join("vlrig"),
    )
}

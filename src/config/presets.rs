//! The published protocols in `configs/`.

use anyhow::Result;
use vlrig_models::{ConfigTable, DeviceChoice};

use super::UsageError;

/// What stands in for the default model on a GPU that is too small for it, largest first.
pub const SMALLER_CUDA_MODELS: [&str; 2] =
    ["Qwen/Qwen3-VL-4B-Instruct", "Qwen/Qwen3-VL-2B-Instruct"];
const BENEATH_ON_CUDA: &str = include_str!("../../configs/presets-cuda.toml");
/// Published protocols, by the name that `--preset` takes.
const NAMED_PRESETS: [(&str, &str); 4] = [
    (
        "agent-paper",
        include_str!("../../configs/agent-paper.toml"),
    ),
    (
        "emotion-paper",
        include_str!("../../configs/emotion-paper.toml"),
    ),
    (
        "intent-paper",
        include_str!("../../configs/intent-paper.toml"),
    ),
    (
        "long-video-paper",
        include_str!("../../configs/long-video-paper.toml"),
    ),
];

pub fn named(name: Option<String>, device: DeviceChoice) -> Result<ConfigTable<'static>> {
    let Some(name) = name else {
        return Ok(ConfigTable::default());
    };
    let known = NAMED_PRESETS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(&name));
    let (_, text) = known.ok_or_else(|| {
        let names = NAMED_PRESETS.map(|(name, _)| name).join(", ");
        UsageError(format!("there is no preset {name:?}; name one of {names}"))
    })?;
    let preset = ConfigTable::parse(text)?;
    Ok(match device {
        DeviceChoice::Cpu => preset,
        _ => preset.over(&ConfigTable::parse(BENEATH_ON_CUDA)?),
    })
}

//! The layers in `configs/`: each device's defaults, and the published protocols.

use anyhow::Result;
use vlrig_models::DeviceChoice;

use super::UsageError;
use super::layer::Layer;

const CPU_PRESET: &str = include_str!("../../configs/cpu.toml");
const CUDA_PRESET: &str = include_str!("../../configs/cuda.toml");
/// What stands in for the default model on a GPU that is too small for it, largest first.
pub const SMALLER_CUDA_MODELS: [&str; 2] =
    ["Qwen/Qwen3-VL-4B-Instruct", "Qwen/Qwen3-VL-2B-Instruct"];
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

pub fn of_device(device: DeviceChoice) -> Result<Layer> {
    Ok(toml::from_str(match device {
        DeviceChoice::Cpu => CPU_PRESET,
        _ => CUDA_PRESET,
    })?)
}

pub fn named(name: Option<&str>) -> Result<Layer> {
    let Some(name) = name else {
        return Ok(Layer::default());
    };
    let known = NAMED_PRESETS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name));
    let (_, text) = known.ok_or_else(|| {
        let names = NAMED_PRESETS.map(|(name, _)| name).join(", ");
        UsageError(format!("there is no preset {name:?}; name one of {names}"))
    })?;
    Ok(toml::from_str(text)?)
}

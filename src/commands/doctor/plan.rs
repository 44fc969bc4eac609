//! `vlrig doctor --plan`: the memory plan, from the models' configs alone.

use anyhow::{Context, Result, bail};
use serde_json::json;
use vlrig_models::{DeviceInfo, Refusal};

use crate::config::Config;
use crate::output::{Terminal, memory_plan};

pub fn gibibytes(text: &str) -> Result<f64, &'static str> {
    let size = text
        .parse()
        .ok()
        .filter(|size| (0.5..=65_536.0).contains(size));
    size.ok_or("give the GPU's memory in GiB, such as 24 or 22.5")
}

pub fn run(gpu_gib: Option<f64>, config: &Config, terminal: &Terminal) -> Result<()> {
    let mut settings = config.engine.clone();
    settings.observer = terminal.observer();
    let scoring = config.scoring.iter();
    settings
        .second_models
        .extend(scoring.flat_map(|table| table.judges()));
    let device = match gpu_gib {
        Some(size) => DeviceInfo::of_card(size),
        None => DeviceInfo::of(settings.device).context("without a GPU, give --gpu-gib")?,
    };
    let shows_frames = vlrig_runtime::Harness::load(&config.harness)?.fills_frame_budget();
    let plan = vlrig_models::plan_memory(settings, device, shows_frames)?;
    // A default tool that does not fit stops only the questions that use it.
    let is_needed = |refusal: &&Refusal| {
        (refusal.role).is_none_or(|role| !config.engine.optional_models.contains(&role))
    };
    let fatal = plan.refused.iter().find(is_needed);
    let mut object = json!(plan);
    object["ok"] = fatal.is_none().into();
    terminal.result(&object, &memory_plan::table(&plan))?;
    if let Some(Refusal { name, reason, .. }) = fatal {
        bail!("{name}: {reason}");
    }
    Ok(())
}

//! Settings in three layers: flags beat the config file, which beats the presets.
//!
//! `allocator` and `signals` set up the process itself.

pub mod allocator;
mod conversion;
mod error;
mod file;
mod layer;
mod presets;
mod scoring;
pub mod signals;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use vlrig_models::{DeviceChoice, Engine, Observer, Role, Settings, SmallerModels};
use vlrig_runtime::{Harness, Limits, Runner};

pub use error::UsageError;
use layer::Layer;
pub use scoring::ScoringTable;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Args)]
pub struct Flags {
    /// A TOML file of settings, which flags override
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        help_heading = "Configuration"
    )]
    config: Option<PathBuf>,
    #[command(flatten)]
    layer: Layer,
    /// Set one of the harness's parameters
    #[arg(long = "param", global = true, value_name = "NAME=VALUE", value_parser = name_and_value, help_heading = "Harness")]
    params: Vec<(String, String)>,
}

/// Validated settings, as the crates take them.
pub struct Config {
    pub engine: Settings,
    /// Whether a flag or the config file names the speech model, so that it is known to be wanted.
    pub names_speech_model: bool,
    pub limits: Limits,
    pub harness: String,
    /// The table `[eval]` of the config file, then that of the preset.
    pub scoring: Vec<ScoringTable>,
    /// The keys of `vlrig_search::Settings` that a file or a preset gives.
    pub search: BTreeMap<String, Value>,
    pub params: BTreeMap<String, Value>,
    /// A preset serves many harnesses, so these apply only to one that declares them.
    preset_params: BTreeMap<String, Value>,
}

impl Config {
    /// Opens the device, with memory planned for `judges` too.
    pub fn open_engine<'a>(
        &self,
        judges: impl IntoIterator<Item = &'a str>,
        observer: Observer,
    ) -> Result<Engine> {
        let mut settings = self.engine.clone();
        settings.observer = observer;
        (settings.second_models).extend(judges.into_iter().map(String::from));
        Ok(Engine::new(settings)?)
    }

    /// Opens the device, with memory planned for `judges` too, and loads the harness.
    pub fn runner<'a>(
        &self,
        judges: impl IntoIterator<Item = &'a str>,
        observer: Observer,
    ) -> Result<Runner> {
        let engine = self.open_engine(judges, observer)?;
        let runner = self.runner_on(&engine, &self.harness, &self.params)?;
        engine.check_memory()?;
        Ok(runner)
    }

    /// Loads any harness, with the preset's params beneath those `given`.
    pub fn runner_on(
        &self,
        engine: &Engine,
        harness: &str,
        given: &BTreeMap<String, Value>,
    ) -> Result<Runner> {
        self.limits.web.check_corpus().map_err(UsageError)?;
        let harness = Harness::load(harness)?;
        let start =
            |params| Runner::new(engine.clone(), harness.clone(), params, self.limits.clone());
        let runner = start(given)?;
        let mut params = self.preset_params.clone();
        params.retain(|name, _| runner.params().contains_key(name));
        params.extend(given.clone());
        Ok(if params == *given {
            runner
        } else {
            start(&params)?
        })
    }
}

fn name_and_value(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

impl Flags {
    /// Takes a GPU's defaults, whatever this machine has.
    pub fn assume_gpu(&mut self) {
        self.layer.device = Some("cuda".into());
    }

    pub fn resolve(mut self) -> Result<Config> {
        self.layer.params.extend(
            self.params
                .into_iter()
                .map(|(name, value)| (name, value.into())),
        );
        self.layer.check().map_err(UsageError)?;
        let file = self
            .config
            .as_deref()
            .map(file::read)
            .transpose()
            .map_err(UsageError)?;
        let mut chosen = self.layer.over(file.unwrap_or_default())?;
        chosen.apply_adapter().map_err(UsageError)?;
        let device = chosen
            .device
            .as_deref()
            .unwrap_or("auto")
            .parse()
            .map_err(UsageError)?;
        let named = presets::named(chosen.preset.as_deref())?;
        let optional = Role::PERCEPTION.into_iter().filter(|role| {
            [&chosen, &named]
                .iter()
                .all(|layer| json!(layer)[role.key()].is_null())
        });
        let optional = optional.collect();
        let names_model = chosen.model.is_some() || named.model.is_some();
        let scoring = chosen.eval.iter().chain(&named.eval).cloned().collect();
        let mut preset = named.over(presets::of_device(device)?)?;
        let preset_params = std::mem::take(&mut preset.params);
        let mut config = Config {
            preset_params,
            scoring,
            names_speech_model: chosen.speech_model.is_some(),
            ..conversion::config_of(chosen.over(preset)?, device)?
        };
        config.engine.optional_models = optional;
        if device != DeviceChoice::Cpu && !names_model {
            let defaults = conversion::config_of(presets::of_device(device)?, device)?;
            config.engine.smaller_models = Some(SmallerModels {
                names: presets::SMALLER_CUDA_MODELS.map(String::from).into(),
                workload: defaults.engine.workload,
            });
        }
        Ok(config)
    }
}

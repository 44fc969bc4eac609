//! Merges the defaults, the preset and the config file, reads the result, and applies the flags.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vlrig_models::{ConfigTable, DeviceChoice, Role, Settings, SmallerModels};
use vlrig_web::WebSettings;

use super::file::File;
use super::flags::{Declared, Flags};
use super::{Config, FORMAT_VERSION, ScoringTable, UsageError, presets, threads};

/// The keys that the config file and the preset each keep to themselves.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Unmerged {
    version: Option<u32>,
    eval: Option<ScoringTable>,
    params: BTreeMap<String, Value>,
}

impl Config {
    /// `device` beats even the flag. To be called before any thread starts.
    pub fn resolve(flags: &Flags, device: Option<DeviceChoice>) -> Result<Self> {
        let file = flags.get::<PathBuf>("config").map(|path| File::read(&path));
        let file = file.transpose()?.unwrap_or_default();
        let locate = |error| file.locate(error);
        let keys = Settings::keys()
            .chain(ConfigTable::keys_of::<Declared>())
            .chain(ConfigTable::keys_of::<Unmerged>());
        let table = file.table(&Vec::from_iter(keys))?;
        let mut of_file: Unmerged = table.read().map_err(locate)?;
        check_version(of_file.version).map_err(|problem| file.refuse(problem))?;
        (of_file.eval.iter_mut()).for_each(|eval| eval.find_judges_in(file.folder()));

        // Looking for a GPU starts its driver's threads. A bad count is refused with the other keys.
        if let Some(count) = flags.get("threads").or(table.get("threads").ok().flatten()) {
            threads::limit_candle(count);
        }

        // These two choose the tables beneath the file.
        let device = (device.or(flags.get("device")))
            .or(table.get("device").map_err(locate)?)
            .unwrap_or_else(DeviceChoice::best);
        let preset = flags.get("preset").or(table.get("preset").map_err(locate)?);
        let (preset, defaults) = (
            presets::named(preset, device)?,
            ConfigTable::defaults(device),
        );
        let of_preset: Unmerged = preset.read()?;

        let merged = table.clone().over(&preset).over(&defaults);
        let mut declared: Declared = merged.read().map_err(locate)?;
        declared.engine = Settings::from_table(&merged).map_err(locate)?;
        let mut web = check_sections(&declared).map_err(|problem| file.refuse(problem))?;
        flags.apply_to(&mut declared)?;
        web.corpus = declared.corpus.or(web.corpus);
        let params = declared.params.into_iter();
        (of_file.params).extend(params.map(|(name, value)| (name, value.into())));

        let mut engine = declared.engine;
        engine.device = device;
        engine.offline |= hub_is_offline();
        engine.cache_dir =
            (engine.cache_dir.or_else(default_cache_dir)).filter(|_| !declared.no_cache);
        (engine.second_models).extend((!web.summariser.is_empty()).then(|| web.summariser.clone()));

        let user_names = |role: Role| {
            flags.get::<String>(role.key()).is_some() || table.0.contains_key(role.key())
        };
        let is_default = |role: &Role| !user_names(*role) && !preset.0.contains_key(role.key());
        engine.optional_models = Role::PERCEPTION.into_iter().filter(is_default).collect();
        let is_named = |name: &String| !name.is_empty() && !name.eq_ignore_ascii_case("none");
        if let Some(adapter) = declared.adapter.filter(is_named) {
            let base = user_names(Role::Model).then(|| engine.model());
            engine.set_model(Role::Model, adapted(base, adapter).map_err(UsageError)?);
        } else if device != DeviceChoice::Cpu && is_default(&Role::Model) {
            engine.smaller_models = Some(SmallerModels {
                names: presets::SMALLER_CUDA_MODELS.map(String::from).into(),
                protocol: defaults.read()?,
            });
        }
        Ok(Self {
            engine,
            named_roles: Role::ALL
                .iter()
                .copied()
                .filter(|&role| user_names(role))
                .collect(),
            web,
            harness: declared.harness,
            scoring: of_file.eval.into_iter().chain(of_preset.eval).collect(),
            search: declared.search,
            params: of_file.params,
            preset_params: of_preset.params,
        })
    }
}

fn check_version(version: Option<u32>) -> Result<(), String> {
    match version.unwrap_or(FORMAT_VERSION) {
        FORMAT_VERSION => Ok(()),
        version => Err(format!(
            "version = {version} is not known to this vlrig, which reads version {FORMAT_VERSION}; upgrade vlrig"
        )),
    }
}

/// Checks `[prosody]`, `[search]` and `[web]`, and returns the last.
fn check_sections(declared: &Declared) -> Result<WebSettings, String> {
    declared.engine.protocol.prosody.check()?;
    for (key, value) in &declared.search {
        check_key::<vlrig_search::Settings>(key, value)
            .map_err(|error| format!("`{key} = {value}` under [search]: {error}"))?;
    }
    // No message repeats a whole line, which may hold a misplaced key.
    for (key, value) in &declared.web {
        check_key::<WebSettings>(key, value)
            .map_err(|error| format!("`{key}` under [web]: {error}"))?;
    }
    let web = WebSettings::deserialize(json!(declared.web)).map_err(|error| error.to_string())?;
    (web.check()).map_err(|problem| format!("under [web], {problem}"))?;
    Ok(web)
}

fn check_key<Section>(key: &str, value: &Value) -> serde_json::Result<()>
where
    Section: Default + Serialize + DeserializeOwned,
{
    let mut section = json!(Section::default());
    section[key] = value.clone();
    Section::deserialize(section).map(drop)
}

/// The name of `base` with `adapter`. Without a base it is the one that the adapter names.
fn adapted(base: Option<&str>, adapter: String) -> Result<String, String> {
    let folder = Path::new(&adapter);
    match base {
        Some(model) if vlrig_runtime::Model::is_hosted(model) => Err(format!(
            "the adapter {adapter} cannot be applied to {model}, which a service runs; give --model a folder or a Hub id"
        )),
        _ if folder.is_dir() && !folder.join("adapter_config.json").is_file() => Err(format!(
            "{adapter} has no adapter_config.json; give --adapter the folder that PEFT saved, or give a whole model to --model"
        )),
        Some(model) => Ok(vlrig_models::with_adapter(model, &adapter)),
        None => Ok(adapter),
    }
}

/// By huggingface_hub's own rule for boolean variables.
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

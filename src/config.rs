//! Settings in three layers: flags beat the config file, which beats the presets.

use std::collections::BTreeMap;
use std::io::Read;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vlrig_media::ProsodyNorms;
use vlrig_models::{DeviceChoice, Engine, Observer, Role, Settings};
use vlrig_runtime::{Harness, Limits, Runner, WebSettings};

use crate::UsageError;
use crate::eval::ScoringTable;

pub const FORMAT_VERSION: u32 = 1;
const CPU_PRESET: &str = include_str!("../configs/cpu.toml");
const CUDA_PRESET: &str = include_str!("../configs/cuda.toml");
/// Published protocols, by the name that `--preset` takes.
const NAMED_PRESETS: [(&str, &str); 4] = [
    ("agent-paper", include_str!("../configs/agent-paper.toml")),
    (
        "emotion-paper",
        include_str!("../configs/emotion-paper.toml"),
    ),
    ("intent-paper", include_str!("../configs/intent-paper.toml")),
    (
        "long-video-paper",
        include_str!("../configs/long-video-paper.toml"),
    ),
];
const LARGEST_FILE: u64 = 1 << 20;
const LONGEST_SCRIPT_SECONDS: f64 = 86_400.0;

#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub struct Flags {
    /// A TOML file of settings, which flags override
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    layer: Layer,
    /// Set one of the harness's parameters
    #[arg(long = "param", global = true, value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
}

/// One layer of settings. A field is both a flag and a key of the config file.
#[derive(Args, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Layer {
    #[arg(skip)]
    version: Option<u32>,
    /// A published protocol to take the defaults from: long-video-paper, emotion-paper, intent-paper or agent-paper
    #[arg(long, global = true, value_name = "NAME")]
    preset: Option<String>,
    /// A built-in harness, a .js file, or a folder that holds harness.js
    #[arg(long, global = true)]
    harness: Option<String>,
    /// The vision-language model: a Hub id or a folder
    #[arg(long, global = true)]
    model: Option<String>,
    /// The image and text embedder: a Hub id or a folder
    #[arg(long, global = true, value_name = "MODEL")]
    embedder: Option<String>,
    /// The speech recogniser: a Hub id or a folder
    #[arg(long, global = true, value_name = "MODEL")]
    speech_model: Option<String>,
    /// The model that finds what a phrase names, or none
    #[arg(long, global = true, value_name = "MODEL")]
    grounder: Option<String>,
    /// The model that outlines objects, or none
    #[arg(long, global = true, value_name = "MODEL")]
    segmenter: Option<String>,
    /// The model that reads text, or none for the vision-language model
    #[arg(long, global = true, value_name = "MODEL")]
    ocr_model: Option<String>,
    /// The model that estimates depth, or none
    #[arg(long, global = true, value_name = "MODEL")]
    depth_model: Option<String>,
    /// The model that estimates camera poses, or none
    #[arg(long, global = true, value_name = "MODEL")]
    camera_model: Option<String>,
    /// A folder of pages and pictures to search in place of the web
    #[arg(long, global = true, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// The most images in one request to the model
    #[arg(long, global = true, value_name = "K")]
    frames: Option<NonZeroU16>,
    /// The most frames of a video that retrieval chooses from
    #[arg(long, global = true, value_name = "N")]
    pool: Option<NonZeroU32>,
    /// Shrink video frames to this long side
    #[arg(long, global = true, value_name = "PIXELS")]
    frame_side: Option<NonZeroU32>,
    /// The most tokens in one reply
    #[arg(long, global = true, value_name = "N")]
    max_tokens: Option<NonZeroU32>,
    /// The time a harness may run for, not counting its waits for a model
    #[arg(long, global = true, value_name = "SECONDS")]
    script_timeout: Option<f64>,
    /// Seeds a harness's random numbers, a search's splits, bootstraps and generated needles
    #[arg(long, global = true, value_name = "N")]
    seed: Option<u64>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, global = true)]
    device: Option<String>,
    /// Threads for model work on the CPU [default: one for each core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Never download; HF_HUB_OFFLINE=1 does the same
    #[arg(long, global = true, num_args = 0, default_missing_value = "true")]
    offline: Option<bool>,
    /// Where derived data is kept [default: ~/.cache/vlrig]
    #[arg(long, global = true, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Neither read nor write the cache on disk
    #[arg(long, global = true, num_args = 0, default_missing_value = "true")]
    no_cache: Option<bool>,
    #[arg(skip)]
    tile_frames: Option<bool>,
    #[arg(skip)]
    max_calls: Option<NonZeroU32>,
    #[arg(skip)]
    script_memory_mib: Option<NonZeroU16>,
    #[arg(skip)]
    disk_cache_mib: Option<u32>,
    #[arg(skip)]
    visual_cache_mib: Option<u32>,
    #[arg(skip)]
    kv_cache_mib: Option<NonZeroU32>,
    #[arg(skip)]
    model_memory_mib: Option<NonZeroU32>,
    #[arg(skip)]
    depth_side: Option<u32>,
    #[arg(skip)]
    max_batch: Option<NonZeroU32>,
    #[arg(skip)]
    step_tokens: Option<NonZeroU32>,
    #[arg(skip)]
    thinking: Option<bool>,
    #[arg(skip)]
    reference_kernels: Option<bool>,
    #[arg(skip)]
    prosody: Option<ProsodyNorms>,
    #[arg(skip)]
    eval: Option<ScoringTable>,
    #[arg(skip)]
    search: BTreeMap<String, Value>,
    #[arg(skip)]
    web: BTreeMap<String, Value>,
    #[arg(skip)]
    params: BTreeMap<String, Value>,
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
    /// Opens the device and loads the harness.
    pub fn runner(&self, observer: Observer) -> Result<Runner> {
        let mut settings = self.engine.clone();
        settings.observer = observer;
        self.runner_on(&Engine::new(settings)?, &self.harness, &self.params)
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
            .map(Layer::read)
            .transpose()
            .map_err(UsageError)?;
        let chosen = self.layer.over(file.unwrap_or_default())?;
        let device = chosen
            .device
            .as_deref()
            .unwrap_or("auto")
            .parse()
            .map_err(UsageError)?;
        let defaults = toml::from_str(if device == DeviceChoice::Cpu {
            CPU_PRESET
        } else {
            CUDA_PRESET
        })?;
        let named = chosen.named_preset()?;
        let optional = Role::PERCEPTION.into_iter().filter(|role| {
            [&chosen, &named]
                .iter()
                .all(|layer| json!(layer)[role.key()].is_null())
        });
        let optional = optional.collect();
        let scoring = chosen.eval.iter().chain(&named.eval).cloned().collect();
        let mut preset = named.over(defaults)?;
        let preset_params = std::mem::take(&mut preset.params);
        let mut config = Config {
            preset_params,
            scoring,
            names_speech_model: chosen.speech_model.is_some(),
            ..chosen.over(preset)?.into_config(device)?
        };
        config.engine.optional_models = optional;
        Ok(config)
    }
}

impl Layer {
    /// Relative paths in a file are taken from its own folder.
    fn read(path: &Path) -> Result<Self, String> {
        let name = path.display();
        let text = read_small(path)
            .map_err(|error| format!("{name}: {error}; give --config a TOML file in UTF-8"))?;
        let mut layer: Self = toml::from_str(&text).map_err(|error: toml::de::Error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = text.as_bytes()[..start.min(text.len())]
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count();
            format!(
                "{name}:{}: `{:.160}`: {}",
                line + 1,
                text.lines().nth(line).unwrap_or_default().trim(),
                error.message()
            )
        })?;
        layer
            .check()
            .map_err(|message| format!("{name}: {message}"))?;

        let folder = path.parent().unwrap_or(Path::new(""));
        layer.cache_dir = layer.cache_dir.map(|dir| folder.join(dir));
        (layer.eval.iter_mut()).for_each(|table| table.find_judges_in(folder));
        let web = layer.web_settings()?;
        layer.corpus = web.corpus.map(|dir| folder.join(dir));
        if !web.summariser.is_empty() && folder.join(&web.summariser).exists() {
            let path = folder.join(&web.summariser);
            layer
                .web
                .insert("summariser".into(), path.to_string_lossy().into());
        }
        for name in [
            &mut layer.harness,
            &mut layer.model,
            &mut layer.embedder,
            &mut layer.speech_model,
            &mut layer.grounder,
            &mut layer.segmenter,
            &mut layer.ocr_model,
            &mut layer.depth_model,
            &mut layer.camera_model,
        ]
        .into_iter()
        .flatten()
        {
            if !name.is_empty() && folder.join(&name).exists() {
                *name = folder.join(&name).to_string_lossy().into_owned();
            }
        }
        Ok(layer)
    }

    fn check(&self) -> Result<(), String> {
        if let Some(version) = self.version.filter(|&version| version != FORMAT_VERSION) {
            return Err(format!(
                "version = {version} is not known to this vlrig, which reads version {FORMAT_VERSION}; upgrade vlrig"
            ));
        }
        if let Some(seconds) = self
            .script_timeout
            .filter(|&seconds| !(seconds > 0.0 && seconds <= LONGEST_SCRIPT_SECONDS))
        {
            return Err(format!(
                "a script timeout of {seconds} is out of range; give seconds above 0 and up to {LONGEST_SCRIPT_SECONDS}"
            ));
        }
        self.prosody.as_ref().map_or(Ok(()), ProsodyNorms::check)?;
        self.web_settings()?;
        for (key, value) in &self.search {
            let alone = serde_json::from_value::<vlrig_search::Settings>(json!({ key: value }));
            alone.map_err(|error| format!("`{key} = {value}` under [search]: {error}"))?;
        }
        self.device
            .as_deref()
            .map(str::parse::<DeviceChoice>)
            .transpose()
            .map(drop)
    }

    /// No message repeats a whole line, which may hold a misplaced key.
    fn web_settings(&self) -> Result<WebSettings, String> {
        let read = |table| serde_json::from_value::<WebSettings>(table);
        for (key, value) in &self.web {
            read(json!({ key: value })).map_err(|error| format!("`{key}` under [web]: {error}"))?;
        }
        let mut settings = read(json!(self.web)).map_err(|error| error.to_string())?;
        settings.corpus = self.corpus.clone().or(settings.corpus);
        (settings.check()).map_err(|problem| format!("under [web], {problem}"))?;
        Ok(settings)
    }

    fn named_preset(&self) -> Result<Self> {
        let Some(name) = &self.preset else {
            return Ok(Self::default());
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

    /// This layer, with `base` showing through wherever it is silent.
    fn over(mut self, mut base: Self) -> Result<Self> {
        base.params.append(&mut self.params);
        self.params = base.params.clone();
        base.search.append(&mut self.search);
        self.search = base.search.clone();
        base.web.append(&mut self.web);
        self.web = base.web.clone();
        let mut merged = serde_json::to_value(base)?;
        for (key, value) in serde_json::to_value(self)?
            .as_object()
            .into_iter()
            .flatten()
        {
            if !value.is_null() {
                merged[key] = value.clone();
            }
        }
        Ok(serde_json::from_value(merged)?)
    }

    fn into_config(self, device: DeviceChoice) -> Result<Config> {
        fn set<T, U>(setting: &mut T, value: Option<U>, convert: impl FnOnce(U) -> T) {
            if let Some(value) = value {
                *setting = convert(value);
            }
        }
        let count = |number: NonZeroU32| number.get() as usize;
        let mebibytes = |number: u32| u64::from(number) << 20;

        let web = self.web_settings().map_err(UsageError)?;
        let mut engine = Settings::new(
            self.model.unwrap_or_default(),
            self.embedder.unwrap_or_default(),
        );
        set(&mut engine.speech_model, self.speech_model, |name| name);
        let unless_none =
            |name: String| (!["", "none"].contains(&name.to_lowercase().as_str())).then_some(name);
        set(&mut engine.grounder, self.grounder, unless_none);
        set(&mut engine.segmenter, self.segmenter, unless_none);
        set(&mut engine.ocr_model, self.ocr_model, unless_none);
        set(&mut engine.depth_model, self.depth_model, unless_none);
        set(&mut engine.camera_model, self.camera_model, unless_none);
        engine.depth_side = self.depth_side;
        engine.model_memory_bytes = self.model_memory_mib.map(|size| mebibytes(size.get()));
        engine.device = device;
        engine.offline = self.offline == Some(true) || hub_is_offline();
        engine.cache_dir = self
            .cache_dir
            .or_else(default_cache_dir)
            .filter(|_| self.no_cache != Some(true));
        engine.tile_frames = self.tile_frames == Some(true);
        engine.reference_kernels = self.reference_kernels == Some(true);
        set(&mut engine.threads, self.threads, |threads| {
            threads.get().into()
        });
        set(&mut engine.disk_cache_bytes, self.disk_cache_mib, mebibytes);
        engine.visual_cache_bytes = self.visual_cache_mib.map(mebibytes);
        engine.kv_cache_bytes = self.kv_cache_mib.map(|size| mebibytes(size.get()));
        engine.max_batch = self.max_batch.map(count);
        engine.step_tokens = self.step_tokens.map(count);
        engine.thinking = self.thinking;

        let mut limits = Limits::default();
        set(&mut limits.frames, self.frames, |frames| {
            frames.get().into()
        });
        set(&mut limits.pool, self.pool, count);
        set(&mut limits.frame_side, self.frame_side, NonZeroU32::get);
        set(&mut limits.max_tokens, self.max_tokens, count);
        set(&mut limits.max_calls, self.max_calls, count);
        set(
            &mut limits.script_timeout,
            self.script_timeout,
            Duration::from_secs_f64,
        );
        set(&mut limits.script_memory, self.script_memory_mib, |size| {
            usize::from(size.get()) << 20
        });
        set(&mut limits.prosody, self.prosody, |norms| norms);
        set(&mut limits.seed, self.seed, |seed| seed);
        limits.web = web;
        Ok(Config {
            engine,
            names_speech_model: false,
            limits,
            harness: self.harness.unwrap_or_default(),
            scoring: Vec::new(),
            search: self.search,
            params: self.params,
            preset_params: BTreeMap::new(),
        })
    }
}

fn read_small(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    (fs::File::open(path)?.take(LARGEST_FILE + 1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        let mebibytes = LARGEST_FILE >> 20;
        return Err(io::Error::other(format!(
            "it is larger than the limit of {mebibytes} MiB"
        )));
    }
    io::read_to_string(&bytes[..])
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

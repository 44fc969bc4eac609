//! The settings that flags, a config file or a preset give, and how one layer covers another.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vlrig_media::ProsodyNorms;
use vlrig_models::DeviceChoice;
use vlrig_web::WebSettings;

use super::{FORMAT_VERSION, ScoringTable};

const MAX_SCRIPT_SECONDS: f64 = 86_400.0;

/// One layer of settings. A field is both a flag and a key of the config file.
#[derive(Args, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layer {
    #[arg(skip)]
    pub version: Option<u32>,
    /// A published protocol to take the defaults from: long-video-paper, emotion-paper, intent-paper or agent-paper
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        help_heading = "Configuration"
    )]
    pub preset: Option<String>,
    /// The vision-language model: a Hub id or a folder
    #[arg(long, global = true, help_heading = "Models")]
    pub model: Option<String>,
    /// A PEFT LoRA adapter for --model or, without that, for the base that it names
    #[arg(long, global = true, help_heading = "Models")]
    pub adapter: Option<String>,
    /// The image and text embedder: a Hub id or a folder
    #[arg(long, global = true, value_name = "MODEL", help_heading = "Models")]
    pub embedder: Option<String>,
    /// The speech recogniser: a Hub id or a folder
    #[arg(long, global = true, value_name = "MODEL", help_heading = "Models")]
    pub speech_model: Option<String>,
    /// The model that finds what a phrase names, or none
    #[arg(long, global = true, value_name = "MODEL", help_heading = "Models")]
    pub grounder: Option<String>,
    /// The model that outlines objects, or none
    #[arg(long, global = true, value_name = "MODEL", help_heading = "Models")]
    pub segmenter: Option<String>,
    /// The model that reads text, or none for the vision-language model
    #[arg(long, global = true, value_name = "MODEL", help_heading = "Models")]
    pub ocr_model: Option<String>,
    /// The model that estimates depth, or none
    #[arg(long, global = true, value_name = "MODEL", help_heading = "Models")]
    pub depth_model: Option<String>,
    /// The model that estimates camera poses, or none
    #[arg(long, global = true, value_name = "MODEL", help_heading = "Models")]
    pub camera_model: Option<String>,
    /// A built-in harness, a .js file, or a folder that holds harness.js
    #[arg(long, global = true, help_heading = "Harness")]
    pub harness: Option<String>,
    /// A folder of pages and pictures to search in place of the web
    #[arg(long, global = true, value_name = "DIR", help_heading = "Harness")]
    pub corpus: Option<PathBuf>,
    /// The most images in one request to the model
    #[arg(long, global = true, value_name = "K", help_heading = "Harness")]
    pub frames: Option<NonZeroU16>,
    /// The most frames of a video that retrieval chooses from
    #[arg(long, global = true, value_name = "N", help_heading = "Harness")]
    pub pool: Option<NonZeroU32>,
    /// Shrink video frames to this long side
    #[arg(long, global = true, value_name = "PIXELS", help_heading = "Media")]
    pub frame_side: Option<NonZeroU32>,
    /// Hear only this sound track, counting from 1 [default: those that belong together]
    #[arg(long, global = true, value_name = "N", help_heading = "Media")]
    pub audio_track: Option<NonZeroU16>,
    /// Score a video or sound that lacks more than a second of its declared length
    #[arg(
        long,
        global = true,
        num_args = 0,
        default_missing_value = "true",
        help_heading = "Media"
    )]
    pub accept_truncated: Option<bool>,
    /// The most tokens in one reply
    #[arg(long, global = true, value_name = "N", help_heading = "Harness")]
    pub max_tokens: Option<NonZeroU32>,
    /// The CPU time a harness may use, not counting its calls to a model
    #[arg(long, global = true, value_name = "SECONDS", help_heading = "Harness")]
    pub script_timeout: Option<f64>,
    /// Seeds a harness's random numbers, a search's splits, bootstraps and generated needles
    #[arg(long, global = true, value_name = "N", help_heading = "Harness")]
    pub seed: Option<u64>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, global = true, help_heading = "Device and cache")]
    pub device: Option<String>,
    /// Threads for model work on the CPU [default: one for each core]
    #[arg(
        long,
        global = true,
        value_name = "N",
        help_heading = "Device and cache"
    )]
    pub threads: Option<NonZeroU16>,
    /// Never download; HF_HUB_OFFLINE=1 does the same
    #[arg(
        long,
        global = true,
        num_args = 0,
        default_missing_value = "true",
        help_heading = "Device and cache"
    )]
    pub offline: Option<bool>,
    /// Where derived data is kept [default: ~/.cache/vlrig]
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        help_heading = "Device and cache"
    )]
    pub cache_dir: Option<PathBuf>,
    /// Neither read nor write the cache on disk
    #[arg(
        long,
        global = true,
        num_args = 0,
        default_missing_value = "true",
        help_heading = "Device and cache"
    )]
    pub no_cache: Option<bool>,
    #[arg(skip)]
    pub tile_frames: Option<bool>,
    #[arg(skip)]
    pub max_calls: Option<NonZeroU32>,
    #[arg(skip)]
    pub script_memory_mib: Option<NonZeroU16>,
    #[arg(skip)]
    pub disk_cache_mib: Option<u32>,
    #[arg(skip)]
    pub visual_cache_mib: Option<u32>,
    #[arg(skip)]
    pub kv_cache_mib: Option<NonZeroU32>,
    #[arg(skip)]
    pub memory_mib: Option<NonZeroU32>,
    #[arg(skip)]
    pub model_memory_mib: Option<NonZeroU32>,
    #[arg(skip)]
    pub depth_side: Option<u32>,
    #[arg(skip)]
    pub max_batch: Option<NonZeroU32>,
    #[arg(skip)]
    pub step_tokens: Option<NonZeroU32>,
    #[arg(skip)]
    pub thinking: Option<bool>,
    #[arg(skip)]
    pub reference_kernels: Option<bool>,
    #[arg(skip)]
    pub prosody: Option<ProsodyNorms>,
    #[arg(skip)]
    pub eval: Option<ScoringTable>,
    #[arg(skip)]
    pub search: BTreeMap<String, Value>,
    #[arg(skip)]
    pub web: BTreeMap<String, Value>,
    #[arg(skip)]
    pub params: BTreeMap<String, Value>,
}

impl Layer {
    pub fn check(&self) -> Result<(), String> {
        if let Some(version) = self.version.filter(|&version| version != FORMAT_VERSION) {
            return Err(format!(
                "version = {version} is not known to this vlrig, which reads version {FORMAT_VERSION}; upgrade vlrig"
            ));
        }
        if let Some(seconds) = self
            .script_timeout
            .filter(|&seconds| !(seconds > 0.0 && seconds <= MAX_SCRIPT_SECONDS))
        {
            return Err(format!(
                "a script timeout of {seconds} is out of range; give seconds above 0 and up to {MAX_SCRIPT_SECONDS}"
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
    pub fn web_settings(&self) -> Result<WebSettings, String> {
        let read = |table| serde_json::from_value::<WebSettings>(table);
        for (key, value) in &self.web {
            read(json!({ key: value })).map_err(|error| format!("`{key}` under [web]: {error}"))?;
        }
        let mut settings = read(json!(self.web)).map_err(|error| error.to_string())?;
        settings.corpus = self.corpus.clone().or(settings.corpus);
        (settings.check()).map_err(|problem| format!("under [web], {problem}"))?;
        Ok(settings)
    }

    /// Makes the adapter part of the model's name. A default model is never its base.
    pub fn apply_adapter(&mut self) -> Result<(), String> {
        let is_named = |name: &String| !["", "none"].contains(&name.to_lowercase().as_str());
        let Some(adapter) = self.adapter.take().filter(is_named) else {
            return Ok(());
        };
        let folder = std::path::Path::new(&adapter);
        self.model = Some(match &self.model {
            Some(model) if vlrig_runtime::Model::is_hosted(model) => {
                return Err(format!(
                    "the adapter {adapter} cannot be applied to {model}, which a service runs; give --model a folder or a Hub id"
                ));
            }
            _ if folder.is_dir() && !folder.join("adapter_config.json").is_file() => {
                return Err(format!(
                    "{adapter} has no adapter_config.json; give --adapter the folder that PEFT saved, or give a whole model to --model"
                ));
            }
            Some(model) => vlrig_models::with_adapter(model, &adapter),
            None => adapter,
        });
        Ok(())
    }

    /// This layer, with `base` showing through wherever it is silent.
    pub fn over(mut self, mut base: Self) -> Result<Self> {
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
}

//! What an engine runs, and where.
//!
//! A setting is declared once, as a field: of [`Protocol`] if it can change a result, and of
//! [`Settings`] if it cannot. serde makes the field a key of the config file, and clap makes it a
//! flag unless it has `#[arg(skip)]`. Its default is in `configs/`.

mod device;
mod protocol;
mod table;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::sync::Arc;

use clap::{ArgAction, Args};
use serde::Deserialize;

pub use device::DeviceChoice;
pub use protocol::Protocol;
pub use table::ConfigTable;

use crate::checkpoint::Access;
use crate::types::{Observer, Precision, Role};
use values::{count, mebibytes, parse_count};

/// The models, the protocol, and the settings that change only speed or place.
#[derive(Args, Clone, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// Each is a Hub id (`OWNER/NAME[@REVISION]`) or a folder.
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) models: BTreeMap<Role, String>,
    /// What may take the place of the main model on a GPU that is too small for it.
    #[arg(skip)]
    #[serde(skip)]
    pub smaller_models: Option<SmallerModels>,
    /// The other VLMs that will run, such as a judge, so that the memory plan has room for them.
    #[arg(skip)]
    #[serde(skip)]
    pub second_models: Vec<String>,
    /// The roles whose models nobody asked for by name. If one cannot be had, harnesses are told
    /// that its tool is missing; for the others, using the tool fails.
    #[arg(skip)]
    #[serde(skip)]
    pub optional_models: BTreeSet<Role>,
    #[arg(skip = silent())]
    #[serde(skip, default = "silent")]
    pub observer: Observer,
    #[command(flatten)]
    #[serde(skip)]
    pub protocol: Protocol,

    // It decides whether a question is answered and never how, so a run may resume with it.
    /// Score a video or sound that lacks more than a second of its declared length
    #[arg(long, action = ArgAction::Set, num_args = 0, default_missing_value = "true")]
    #[arg(help_heading = "Media")]
    pub accept_truncated: bool,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, help_heading = "Device and cache")]
    #[serde(default)]
    pub device: DeviceChoice,
    /// Threads for model work on the CPU [default: one for each core]
    #[arg(long, value_name = "N", help_heading = "Device and cache")]
    #[arg(value_parser = parse_count::<NonZeroU16>)]
    #[serde(default, deserialize_with = "count::<NonZeroU16, _, _>")]
    pub threads: usize,
    /// Never download; HF_HUB_OFFLINE=1 does the same
    #[arg(long, action = ArgAction::Set, num_args = 0, default_missing_value = "true")]
    #[arg(help_heading = "Device and cache")]
    pub offline: bool,
    // `None` keeps nothing on disk. The default that the help names is the command line's.
    /// Where derived data is kept [default: ~/.cache/vlrig]
    #[arg(long, value_name = "DIR", help_heading = "Device and cache")]
    pub cache_dir: Option<PathBuf>,
    /// The budget for each kind of entry on disk.
    #[arg(skip)]
    #[serde(rename = "disk_cache_mib", deserialize_with = "mebibytes::<u32, _, _>")]
    pub disk_cache_bytes: u64,
    /// The budget for decoded frames, in the host's memory.
    #[arg(skip)]
    #[serde(
        rename = "frame_cache_mib",
        deserialize_with = "mebibytes::<u32, _, _>"
    )]
    pub frame_cache_bytes: u64,
    /// The most memory that the models, their caches and their work may take together. Where this
    /// and those below are `None`, the memory plan chooses.
    #[arg(skip)]
    #[serde(default, rename = "memory_mib")]
    #[serde(deserialize_with = "mebibytes::<NonZeroU32, _, _>")]
    pub memory_bytes: Option<u64>,
    /// The same for the models' weights alone.
    #[arg(skip)]
    #[serde(default, rename = "model_memory_mib")]
    #[serde(deserialize_with = "mebibytes::<NonZeroU32, _, _>")]
    pub model_memory_bytes: Option<u64>,
    /// The budget for visual tokens that no request is using.
    #[arg(skip)]
    #[serde(default, rename = "visual_cache_mib")]
    #[serde(deserialize_with = "mebibytes::<u32, _, _>")]
    pub visual_cache_bytes: Option<u64>,
    /// The budget for keys, values and recurrent states.
    #[arg(skip)]
    #[serde(default, rename = "kv_cache_mib")]
    #[serde(deserialize_with = "mebibytes::<NonZeroU32, _, _>")]
    pub kv_cache_bytes: Option<u64>,
    /// The most sequences in one step.
    #[arg(skip)]
    #[serde(default, deserialize_with = "count::<NonZeroU32, _, _>")]
    pub max_batch: Option<usize>,
    /// The most tokens of prompts and pictures in one step.
    #[arg(skip)]
    #[serde(default, deserialize_with = "count::<NonZeroU32, _, _>")]
    pub step_tokens: Option<usize>,
}

fn silent() -> Observer {
    Arc::new(|_| {})
}

/// The largest of these that has room for a request of `protocol` is used, or else the smallest.
#[derive(Clone)]
pub struct SmallerModels {
    /// Largest first.
    pub names: Vec<String>,
    pub protocol: Protocol,
}

/// The CPU's defaults, with no disk cache, and in f32 on any processor.
impl Default for Settings {
    fn default() -> Self {
        let table = ConfigTable::defaults(DeviceChoice::Cpu);
        let mut settings = Self::from_table(&table).expect(table::VALID_DEFAULTS);
        settings.protocol.precision = Precision::F32;
        settings
    }
}

impl Settings {
    /// The defaults, with this vision-language model and this embedder.
    pub fn new(model: impl Into<String>, embedder: impl Into<String>) -> Self {
        let mut settings = Self::default();
        settings.set_model(Role::Model, model);
        settings.set_model(Role::Embedder, embedder);
        settings
    }

    /// `table` must lie over the defaults. Keys other than [`Self::keys`] are ignored.
    pub fn from_table(table: &ConfigTable) -> Result<Self, toml::de::Error> {
        let mut settings: Self = table.read()?;
        settings.protocol = table.read()?;
        for &role in Role::ALL {
            settings.set_model(role, table.get::<String>(role.key())?.unwrap_or_default());
        }
        Ok(settings)
    }

    pub fn keys() -> impl Iterator<Item = &'static str> {
        (Role::ALL.iter().map(|role| role.key()))
            .chain(ConfigTable::keys_of::<Protocol>())
            .chain(ConfigTable::keys_of::<Self>())
    }

    pub(crate) fn access(&self) -> Access {
        match self.offline {
            true => Access::Offline,
            false => Access::CacheFirst,
        }
    }

    /// The name of the vision-language model.
    pub fn model(&self) -> &str {
        self.model_name(Role::Model)
    }

    /// The name of the model that has `role`; `None` if there is to be none.
    pub fn model_for(&self, role: Role) -> Option<&str> {
        self.models.get(&role).map(String::as_str)
    }

    /// Like [`Self::model_for`], but a missing model is called `none`.
    pub fn model_name(&self, role: Role) -> &str {
        self.model_for(role).unwrap_or("none")
    }

    /// `none` or an empty name turns the text embedder or a perception model off.
    pub fn set_model(&mut self, role: Role, name: impl Into<String>) {
        let name = name.into();
        let is_none = name.is_empty() || name.eq_ignore_ascii_case("none");
        match is_none && role.can_be_none() {
            true => self.models.remove(&role),
            false => self.models.insert(role, name),
        };
    }
}

//! A model's files, in a folder of the user's or in the Hugging Face cache.

mod hub;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
pub use weights::{Stored, WeightFiles, Weights};

use crate::cache::DiskCache;
use crate::{Digest, Error, Observer, Result};

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_INDEX: &str = "model.safetensors.index.json";
/// Which of these a checkpoint has depends on its family and on the version that saved it.
const OPTIONAL: [&str; 7] = [
    "tokenizer_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    WEIGHTS_INDEX,
];

pub struct Checkpoint {
    /// As the user gave it.
    pub name: String,
    folder: PathBuf,
    origin: Option<hub::Repository>,
}

impl Checkpoint {
    /// Finds `name`, a folder or a Hub id. Only `config.json` is fetched, so that an unsupported
    /// model is refused before its weights are downloaded.
    pub fn locate(name: &str, offline: bool, observer: &Observer) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self {
                name: name.into(),
                folder: name.into(),
                origin: None,
            });
        }
        let (origin, folder) = hub::Repository::open(name, offline, observer)?;
        Ok(Self {
            name: name.into(),
            folder,
            origin: Some(origin),
        })
    }

    /// Downloads what is missing. Weights come last, so a snapshot that has them is complete and
    /// never touches the network again.
    pub fn complete(&self) -> Result<()> {
        let Some(origin) = &self.origin else {
            return Ok(());
        };
        if self.has(TOKENIZER) && self.weight_files()?.iter().all(|file| self.has(file)) {
            return Ok(());
        }
        origin.fetch(TOKENIZER)?;
        OPTIONAL
            .iter()
            .try_for_each(|file| origin.fetch_if_present(file))?;
        self.weight_files()?
            .iter()
            .try_for_each(|file| origin.fetch(file))
    }

    /// Differs between any two checkpoints that could give different results.
    pub fn identity(&self, cache: &DiskCache) -> Result<Digest> {
        if let Some(origin) = &self.origin {
            return Ok(Digest::of(origin.pinned_id()));
        }
        let mut files = self.weight_files()?;
        files.extend(
            [CONFIG, TOKENIZER]
                .iter()
                .chain(&OPTIONAL)
                .filter(|file| self.has(file))
                .map(|file| file.to_string()),
        );
        files.iter().try_fold(Digest::of("folder"), |digest, file| {
            Ok(digest
                .and(file)
                .and(cache.file_digest(&self.path(file)?)?.0))
        })
    }

    pub fn has(&self, file: &str) -> bool {
        self.folder.join(file).is_file()
    }

    /// The path of a file that must exist.
    pub fn path(&self, file: &str) -> Result<PathBuf> {
        if !self.has(file) {
            return Err(self.error(format!(
                "{file} is missing; copy it into the folder, or give the model's Hub id instead"
            )));
        }
        Ok(self.folder.join(file))
    }

    pub fn text(&self, file: &str) -> Result<String> {
        let path = self.path(file)?;
        fs::read_to_string(&path).map_err(|error| Error::file(&path, error))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        serde_json::from_str(&self.text(file)?).map_err(|error| self.unusable(file, error))
    }

    /// `config.json`, with the family's own values for fields that one section leaves out.
    pub fn config_with_defaults<T: DeserializeOwned>(
        &self,
        section: &str,
        defaults: &[(&str, u64)],
    ) -> Result<T> {
        let mut config: serde_json::Value = self.json(CONFIG)?;
        if let Some(fields) = config
            .get_mut(section)
            .and_then(|section| section.as_object_mut())
        {
            for &(name, value) in defaults {
                fields.entry(name).or_insert(value.into());
            }
        }
        serde_json::from_value(config).map_err(|error| self.unusable(CONFIG, error))
    }

    fn unusable(&self, file: &str, error: serde_json::Error) -> Error {
        self.error(format!(
            "cannot use {file}: {error}; compare it with the published one"
        ))
    }

    pub fn json_or_default<T: DeserializeOwned + Default>(&self, file: &str) -> Result<T> {
        if self.has(file) {
            self.json(file)
        } else {
            Ok(T::default())
        }
    }

    /// The image processor's settings, which transformers 5 saves inside the processor's.
    pub fn image_settings<T: DeserializeOwned>(&self) -> Result<T> {
        #[derive(Deserialize)]
        struct Processor<T> {
            image_processor: Option<T>,
        }
        let processor: Option<Processor<T>> = self.json_or_default("processor_config.json")?;
        processor
            .and_then(|processor| processor.image_processor)
            .map_or_else(|| self.json("preprocessor_config.json"), Ok)
    }

    pub fn weights(&self) -> Result<WeightFiles> {
        let paths = self
            .weight_files()?
            .iter()
            .map(|file| self.path(file))
            .collect::<Result<Vec<_>>>()?;
        WeightFiles::open(&self.name, &paths)
    }

    fn weight_files(&self) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        if self.has(WEIGHTS) || !self.has(WEIGHTS_INDEX) {
            return Ok([WEIGHTS.to_string()].into());
        }
        let files: BTreeSet<_> = self
            .json::<Index>(WEIGHTS_INDEX)?
            .weight_map
            .into_values()
            .collect();
        // These names choose where a download is written.
        match files.iter().find(|file| {
            Path::new(file)
                .file_name()
                .is_none_or(|name| name != file.as_str())
        }) {
            Some(file) => Err(self.error(format!(
                "{WEIGHTS_INDEX} names {file:?}, which is not a file beside it"
            ))),
            None => Ok(files),
        }
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::Checkpoint(format!("{}: {message}", self.name))
    }
}

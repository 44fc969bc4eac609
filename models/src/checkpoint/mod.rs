//! A model's files, in a folder of the user's or in the Hugging Face cache.

mod adapter;
mod gguf;
mod hub;
mod lender;
mod matrix;
mod names;
mod open_file;
mod part;
mod pull;
mod quantized;
mod snapshot;
mod table;
mod tensor_files;
mod weight_files;
mod weights;
mod widths;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use adapter::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, Adapter};
use gguf::Gguf;
use lender::Lender;
use parking_lot::Mutex;
use quantized::Scheme;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use snapshot::Snapshot;
use tensor_files::TensorFile;
use weight_files::Source;

use crate::cache::DiskCache;
use crate::types::{Digest, Error, ModelKind, Observer, Result};

pub use adapter::with_adapter;
pub use pull::Pulled;
pub use table::StoredTable;
pub use weight_files::WeightFiles;
pub use weights::Weights;

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
/// What a checkpoint from before `tokenizer.json` has in its place.
pub const VOCABULARY_AND_MERGES: [&str; 2] = ["vocab.json", "merges.txt"];
const WEIGHTS: &str = "model.safetensors";
const PICKLED_WEIGHTS: &str = "pytorch_model.bin";
const WEIGHTS_INDEX: &str = "model.safetensors.index.json";
const PICKLED_INDEX: &str = "pytorch_model.bin.index.json";
/// Which of these a checkpoint has depends on its family and on the version that saved it.
const OPTIONAL: [&str; 8] = [
    "video_preprocessor_config.json",
    "tokenizer_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    WEIGHTS_INDEX,
];
/// What sentence-transformers keeps beside a model. The last two are always there.
const SENTENCE_SETTINGS: [&str; 4] = [
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
    "modules.json",
];
/// These are the base's, even if an adapter's folder has them too.
const NEVER_THE_ADAPTERS: [&str; 2] = [CONFIG, "generation_config.json"];
/// An adapter's file, and a base's that it hides since that would be preferred to it.
const SUPERSEDED: [(&str, &str); 2] = [
    ("chat_template.json", "chat_template.jinja"),
    ("preprocessor_config.json", "processor_config.json"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Offline,
    /// Downloads only what the cache lacks.
    CacheFirst,
    /// Asks the Hub which commit the revision is now.
    Refresh,
}

pub struct Checkpoint {
    /// As the user gave it.
    pub name: String,
    folder: PathBuf,
    origin: Option<hub::Repository>,
    /// Set for a model that is known only by its shape, and has no files.
    published_config: Option<String>,
    /// An adapter that lies elsewhere. Its tokenizer, template and preprocessing cover these.
    adapter: Option<Box<Checkpoint>>,
    /// Set if the weights are llama.cpp's files. They stand for all the others too.
    gguf: Option<Gguf>,
    /// Set by [`Self::complete`] if it lacks files that its base has.
    lender: OnceLock<Lender>,
    /// For opening that base.
    access: Access,
    observer: Observer,
    /// Set by [`Self::pin`].
    snapshot: Option<Mutex<Snapshot>>,
}

impl Checkpoint {
    /// Finds `name`: a folder, a GGUF file, a Hub id, or two of these as [`with_adapter`] joins them. Only
    /// `config.json` and any adapter are fetched, so that an unsupported model is refused before
    /// its weights are downloaded.
    pub fn locate(name: &str, access: Access, observer: &Observer) -> Result<Self> {
        adapter::resolve(name, |name| Self::open(name, access, observer))
    }

    /// As [`Self::locate`], but with the shape that `published` gives for a name, if it gives one.
    pub fn locate_shape(
        name: &str,
        published: fn(&str) -> Option<Self>,
        access: Access,
        observer: &Observer,
    ) -> Result<Self> {
        adapter::resolve(name, |name| {
            published(name).map_or_else(|| Self::open(name, access, observer), Ok)
        })
    }

    fn unopened(name: &str, access: Access, observer: Observer) -> Self {
        Self {
            name: name.into(),
            folder: name.into(),
            origin: None,
            published_config: None,
            adapter: None,
            gguf: None,
            lender: OnceLock::new(),
            access,
            observer,
            snapshot: None,
        }
    }

    fn open(name: &str, access: Access, observer: &Observer) -> Result<Self> {
        let mut checkpoint = Self::unopened(name, access, observer.clone());
        if let Some(found) = gguf::locate(name, access, observer)? {
            (checkpoint.folder, checkpoint.origin) = (found.folder, found.origin);
            checkpoint.gguf = Some(found.gguf);
        } else if !checkpoint.folder.is_dir() {
            let origin = hub::Repository::open(name, access, observer)?;
            checkpoint.folder = origin.folder();
            if access == Access::Refresh || !checkpoint.has_weights() {
                origin.fetch_if_present(ADAPTER_CONFIG)?;
            }
            checkpoint.origin = Some(origin);
        }
        Ok(checkpoint)
    }

    /// A model that is known only by its `config.json`, and has no files.
    pub fn from_config(name: &str, config: &Value) -> Self {
        Self {
            published_config: Some(config.to_string()),
            ..Self::unopened(name, Access::Offline, Arc::new(|_| {}))
        }
    }

    /// Downloads what is missing, and takes from a base what the model never had. Weights come last,
    /// so a snapshot that has them is complete and never touches the network again.
    pub fn complete(
        &self,
        kind: Option<ModelKind>,
        known_base: fn(&Value) -> Option<String>,
    ) -> Result<()> {
        let reads_text = kind.is_none_or(ModelKind::reads_text);
        let is_whole = self.weight_files()?.iter().all(|file| self.has(file));
        if !is_whole || reads_text && !self.has_tokenizer() {
            self.fetch_settings(reads_text)?;
        }
        if let Some(kind) = kind.filter(|_| self.gguf.is_none()) {
            self.borrow_missing(kind, known_base)?;
        }
        match &self.origin {
            Some(origin) if reads_text && !self.has_tokenizer() => origin.fetch(TOKENIZER),
            _ if is_whole => Ok(()),
            _ => self.fetch_weights(),
        }
    }

    fn has_tokenizer(&self) -> bool {
        self.has(TOKENIZER) || VOCABULARY_AND_MERGES.iter().all(|file| self.has(file))
    }

    /// All but the weights.
    fn fetch_settings(&self, reads_text: bool) -> Result<()> {
        let Some(origin) = self.origin.as_ref().filter(|_| self.gguf.is_none()) else {
            return Ok(());
        };
        for files in [&[TOKENIZER][..], &VOCABULARY_AND_MERGES] {
            if reads_text && !self.has_tokenizer() {
                files
                    .iter()
                    .try_for_each(|file| origin.fetch_if_present(file))?;
            }
        }
        OPTIONAL
            .iter()
            .try_for_each(|file| origin.fetch_if_present(file))
    }

    /// A snapshot that transformers downloaded has its weights, and still lacks these.
    pub fn fetch_sentence_settings(&self) -> Result<()> {
        match &self.origin {
            Some(origin) if !self.has_sentence_settings() => {
                (SENTENCE_SETTINGS.iter()).try_for_each(|file| origin.fetch_if_present(file))
            }
            _ => Ok(()),
        }
    }

    fn has_sentence_settings(&self) -> bool {
        SENTENCE_SETTINGS[2..].iter().all(|file| self.has(file))
    }

    pub fn fetch_weights(&self) -> Result<()> {
        let Some(origin) = &self.origin else {
            return Ok(());
        };
        for file in [WEIGHTS, PICKLED_WEIGHTS, PICKLED_INDEX] {
            if !self.has_weights() {
                origin.fetch_if_present(file)?;
            }
        }
        self.weight_files()?
            .iter()
            .try_for_each(|file| origin.fetch(file))
    }

    /// Differs between any two checkpoints that could give different results.
    pub fn identity(&self, cache: &DiskCache) -> Result<Digest> {
        let (start, files) = match &self.origin {
            Some(origin) if self.is_as_published() => return Ok(Digest::of(self.commit(origin))),
            // The commit stands for the base's weights.
            Some(origin) => (self.commit(origin), &self.files()? - &self.weight_files()?),
            None => ("folder".into(), self.files()?),
        };
        let hash = |file: &String| {
            let path = self.path(file)?;
            cache.file_digest(&path).map(|digest| (path, digest))
        };
        let digests: Vec<_> = self.read_unchanged(|| files.iter().map(hash).collect())?;
        let identity = (files.iter().zip(&digests))
            .fold(Digest::of(start), |all, (file, (_, own))| {
                all.and(file).and(own.0)
            });
        self.note_digests(digests.into_iter());
        Ok(identity)
    }

    fn is_as_published(&self) -> bool {
        !self.has_adapter() && self.lender.get().is_none()
    }

    /// With the files that were chosen, if the repository has several GGUF models.
    fn commit(&self, origin: &hub::Repository) -> String {
        match &self.gguf {
            Some(gguf) => format!("{}:{}", origin.pinned_id(), gguf.files.join(",")),
            None => origin.pinned_id(),
        }
    }

    /// [`Self::identity`] in a form that people can look up.
    pub fn revision(&self, cache: &DiskCache) -> Result<String> {
        let digest = || self.identity(cache).map(|it| format!("blake3:{it}"));
        let revision = match &self.origin {
            Some(origin) if self.is_as_published() => self.commit(origin),
            Some(origin) => with_adapter(&self.commit(origin), &digest()?),
            None => digest()?,
        };
        // These files can be run in two ways, and a run's record must tell which it was.
        let config: Value = self.json(CONFIG).unwrap_or_default();
        let says_tied = ([&config, &config["text_config"]].iter())
            .find_map(|section| section["tie_word_embeddings"].as_bool())
            .unwrap_or(true);
        Ok(
            match says_tied && !self.has_adapter() && !self.ties_head(true) {
                true => format!("{revision} with its trained lm_head"),
                false => revision,
            },
        )
    }

    /// The names of all the files that loading reads.
    fn files(&self) -> Result<BTreeSet<String>> {
        let mut files = self.weight_files()?;
        files.extend(
            [CONFIG, TOKENIZER, ADAPTER_CONFIG]
                .iter()
                .chain(&self.adapter_weights())
                .chain(&OPTIONAL)
                .chain((SENTENCE_SETTINGS.iter()).filter(|_| self.has_sentence_settings()))
                .chain(
                    VOCABULARY_AND_MERGES
                        .iter()
                        .filter(|_| !self.has(TOKENIZER)),
                )
                .chain(self.pickled_index().as_ref())
                .filter(|file| self.find(file).is_some())
                .map(|file| file.to_string()),
        );
        Ok(files)
    }

    pub fn has(&self, file: &str) -> bool {
        self.find(file).is_some() || self.gguf.as_ref().is_some_and(|gguf| gguf.has(file))
    }

    fn find(&self, file: &str) -> Option<PathBuf> {
        if let Some(lender) = self.lender.get().filter(|it| it.files.contains(&file)) {
            return lender.base.find(file);
        }
        if let Some(adapter) = &self.adapter {
            let covers = !NEVER_THE_ADAPTERS.contains(&file) && !holds_base_weights(file);
            let hides = |&(own, hidden): &(&str, &str)| file == hidden && adapter.has(own);
            if covers && adapter.has(file) || SUPERSEDED.iter().any(hides) {
                return adapter.find(file);
            }
        }
        let is_own = (self.gguf.as_ref()).is_none_or(|gguf| gguf.files.iter().any(|it| it == file));
        Some(self.folder.join(file))
            .filter(|it| is_own && self.published_config.is_none() && it.is_file())
    }

    /// Whether it has a model's weights, or at least their index.
    fn has_weights(&self) -> bool {
        let files = [WEIGHTS, WEIGHTS_INDEX, PICKLED_WEIGHTS, PICKLED_INDEX];
        self.gguf.is_some() || files.iter().any(|file| self.has(file))
    }

    /// If that is what lists its weights.
    fn pickled_index(&self) -> Option<&'static str> {
        let is_only = !([WEIGHTS, WEIGHTS_INDEX, PICKLED_WEIGHTS].iter()).any(|it| self.has(it));
        Some(PICKLED_INDEX).filter(|index| is_only && self.has(index))
    }

    fn has_adapter(&self) -> bool {
        self.has(ADAPTER_CONFIG) || self.adapter_weights().is_some()
    }

    fn adapter_weights(&self) -> Option<&'static str> {
        ADAPTER_WEIGHTS.into_iter().find(|file| self.has(file))
    }

    fn open_adapter(&self) -> Result<Option<Adapter>> {
        self.has_adapter().then(|| Adapter::open(self)).transpose()
    }

    /// How many of the base's values an adapter changes.
    pub fn adapted_parameters(&self) -> usize {
        (self.open_adapter().ok().flatten()).map_or(0, |adapter| adapter.parameters())
    }

    /// Whether the output matrix will be the table of embeddings, as far as the files that are on
    /// this machine tell. `configured` is what the config says.
    pub fn ties_head(&self, configured: bool) -> bool {
        let changes_either =
            |it: Adapter| (it.changes.iter()).any(|change| names::is_table_or_head(&change.target));
        configured
            && !self
                .open_adapter()
                .is_ok_and(|it| it.is_some_and(changes_either))
            && !self.weights().is_ok_and(|files| files.has_own_head())
    }

    /// The path of a file that must exist.
    pub fn path(&self, file: &str) -> Result<PathBuf> {
        let path = self.find(file).ok_or_else(|| {
            self.error(format!(
                "{file} is missing; copy it into the folder, or give the model's Hub id instead"
            ))
        })?;
        self.check_unchanged(&path)?;
        Ok(path)
    }

    pub fn text(&self, file: &str) -> Result<String> {
        if let Some(config) = self.published_config.as_ref().filter(|_| file == CONFIG) {
            return Ok(config.clone());
        }
        if let Some(gguf) = self
            .gguf
            .as_ref()
            .filter(|it| it.has(file) && self.find(file).is_none())
        {
            return gguf.text(file).map_err(|cause| self.error(cause));
        }
        let path = self.path(file)?;
        fs::read_to_string(&path).map_err(|error| Error::file(&path, error))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        serde_json::from_str(&self.text(file)?).map_err(|error| self.unusable(file, error))
    }

    /// For a family whose published configs have the decoder's fields at the top.
    pub fn config_with_text_section(&self) -> Result<Value> {
        let mut values: serde_json::Map<String, Value> = self.json(CONFIG)?;
        if values.get("text_config").is_none_or(Value::is_null) {
            values.insert("text_config".into(), values.clone().into());
        }
        Ok(values.into())
    }

    /// Reads `values`, which came from `file`. Checkpoints leave out fields that have transformers'
    /// default, so each of `defaults` in turn fills in what is still absent or null.
    pub fn settings<T: DeserializeOwned>(
        &self,
        file: &str,
        mut values: Value,
        defaults: &[Value],
    ) -> Result<T> {
        fn fill(value: &mut Value, default: &Value) {
            match (value, default) {
                (Value::Object(fields), Value::Object(defaults)) => {
                    defaults.iter().for_each(|(name, default)| {
                        fill(fields.entry(name).or_insert(Value::Null), default)
                    });
                }
                (value @ Value::Null, default) => *value = default.clone(),
                _ => {}
            }
        }
        defaults
            .iter()
            .for_each(|default| fill(&mut values, default));
        serde_json::from_value(values).map_err(|error| self.unusable(file, error))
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

    pub fn image_settings<T: DeserializeOwned>(&self, defaults: Value) -> Result<T> {
        self.processor_settings("image_processor", "preprocessor_config.json", defaults)
    }

    /// Checkpoints without settings for video use those for images.
    pub fn video_settings<T: DeserializeOwned>(&self, defaults: Value) -> Result<T> {
        let own = "video_preprocessor_config.json";
        self.processor_settings(
            "video_processor",
            if self.has(own) {
                own
            } else {
                "preprocessor_config.json"
            },
            defaults,
        )
    }

    /// transformers 5 saves these as a section of the processor's file; before, each had its own.
    fn processor_settings<T: DeserializeOwned>(
        &self,
        section: &str,
        own_file: &str,
        defaults: Value,
    ) -> Result<T> {
        let (shared_file, defaults) = ("processor_config.json", [defaults, pixel_defaults()]);
        match self.json_or_default::<Value>(shared_file)?.get(section) {
            Some(values) => self.settings(shared_file, values.clone(), &defaults),
            None => self.settings(own_file, self.json(own_file)?, &defaults),
        }
    }

    pub fn weights(&self) -> Result<WeightFiles> {
        let mut files = if let Some(gguf) = &self.gguf {
            let tensors = gguf
                .tensors(&self.folder, self.origin.is_none())?
                .into_iter();
            WeightFiles::new(
                &self.name,
                tensors.map(|(name, it)| (name, Source::Gguf(it))),
            )
        } else {
            let shards = (self.weight_files()?.iter())
                .map(|file| self.open_tensors(&self.path(file)?))
                .collect::<Result<Vec<_>>>()?;
            WeightFiles::of_shards(&self.name, shards, self.scheme()?.as_ref())?
        };
        if let Some(adapter) = self.open_adapter()? {
            files.adapt(adapter)?;
        }
        Ok(files)
    }

    fn scheme(&self) -> Result<Option<Scheme>> {
        Scheme::of(&self.json(CONFIG)?).map_err(|cause| self.error(cause))
    }

    /// Refuses a kind of quantisation that is not supported. It reads only the config.
    pub fn check_quantization(&self) -> Result<()> {
        self.scheme().map(drop)
    }

    fn open_tensors(&self, path: &Path) -> Result<TensorFile> {
        TensorFile::open(path, self.is_local(path))
    }

    /// Whether the weights are stored in BF16: by their files, or else as the config says.
    pub fn is_bf16(&self, files: Option<&WeightFiles>) -> bool {
        let declared = || {
            let config: Value = self.json(CONFIG).unwrap_or_default();
            [&config, &config["text_config"]]
                .iter()
                .flat_map(|section| [&section["dtype"], &section["torch_dtype"]])
                .any(|dtype| dtype == "bfloat16")
        };
        files.map_or_else(declared, WeightFiles::is_mostly_bf16)
    }

    fn weight_files(&self) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        if let Some(gguf) = &self.gguf {
            return Ok(gguf.files.iter().cloned().collect());
        }
        let index = self.pickled_index().unwrap_or(WEIGHTS_INDEX);
        if self.has(WEIGHTS) || !self.has(index) {
            let pickled = !self.has(WEIGHTS) && self.has(PICKLED_WEIGHTS);
            return Ok([if pickled { PICKLED_WEIGHTS } else { WEIGHTS }.to_string()].into());
        }
        let files = BTreeSet::from_iter(self.json::<Index>(index)?.weight_map.into_values());
        // These names choose where a download is written.
        match files.iter().find(|file| {
            Path::new(file)
                .file_name()
                .is_none_or(|name| name != file.as_str())
        }) {
            Some(file) => Err(self.error(format!(
                "{index} names {file:?}, which is not a file beside it"
            ))),
            None => Ok(files),
        }
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::Checkpoint(format!("{}: {message}", self.name))
    }
}

/// An index can give its shards any names, so these are known by their endings.
fn holds_base_weights(file: &str) -> bool {
    let endings = [".safetensors", ".bin", ".index.json"];
    !ADAPTER_WEIGHTS.contains(&file) && endings.iter().any(|ending| file.ends_with(ending))
}

/// What most processors use for the settings that a checkpoint leaves out.
pub fn pixel_defaults() -> Value {
    let half = [0.5; 3];
    json!({"resample": 3, "do_rescale": true, "rescale_factor": 1.0 / 255.0, "do_normalize": true, "image_mean": half, "image_std": half})
}

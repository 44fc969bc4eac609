//! The files that a fine-tune lacks and takes from its base: its tokenizer, preprocessing, chat
//! template or generation config. Trainers often save the weights and `config.json` alone.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{CONFIG, Checkpoint, TOKENIZER, VOCABULARY_AND_MERGES};
use crate::types::{Event, ModelKind, Result};

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const GENERATION_CONFIG: &str = "generation_config.json";
const MODEL_CARD: &str = "README.md";
const PROCESSOR: [&str; 3] = [
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
];
const TEMPLATE: [&str; 2] = ["chat_template.jinja", "chat_template.json"];

pub struct Lender {
    pub base: Box<Checkpoint>,
    /// These are the base's, whether or not the fine-tune has them.
    pub files: Vec<&'static str>,
}

impl Checkpoint {
    /// If it cannot run as it is, looks for a base that has what it lacks. `known_base` tells the
    /// published model that a config has the shape of.
    pub fn borrow_missing(
        &self,
        kind: ModelKind,
        known_base: fn(&Value) -> Option<String>,
    ) -> Result<()> {
        if !self.missing(kind).is_empty() {
            self.fetch_settings(true)?;
        }
        let missing = self.missing(kind);
        let Some(first) = missing.first().filter(|_| self.lender.get().is_none()) else {
            return Ok(());
        };
        let (config, mut refusal): (Value, _) = (self.json(CONFIG)?, None);
        let is_step = |folder: &PathBuf| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            self.origin.is_none() && name.starts_with("checkpoint")
        };
        let parent = (self.folder.canonicalize().ok().filter(is_step))
            .and_then(|folder| Some(folder.parent()?.to_str()?.to_string()));
        let named = [
            config["_name_or_path"].as_str().map(String::from),
            self.base_on_card(&self.folder),
            parent
                .as_ref()
                .and_then(|it| self.base_on_card(it.as_ref())),
            known_base(&config),
        ];
        // A Hub repository may not point at a folder of this machine.
        let may_be_used = |name: &String| self.origin.is_none() || !Path::new(name).exists();
        for name in parent
            .into_iter()
            .chain(named.into_iter().flatten().filter(may_be_used))
        {
            let opened = Self::open(&name, self.access, &self.observer);
            let base = match opened.and_then(|base| base.fetch_settings(true).map(|()| base)) {
                Ok(base) => base,
                Err(error) => {
                    refusal = Some(error);
                    continue;
                }
            };
            let lacks = base.missing(kind);
            if base.gguf.is_none()
                && is_akin(&config, &base)
                && !missing.iter().any(|file| lacks.contains(file))
            {
                let own = |file: &&str| *file == TOKENIZER_CONFIG && self.has(file);
                let files = Vec::from_iter(missing.iter().copied().filter(|file| !own(file)));
                let taken = Vec::from_iter(files.iter().copied().filter(|file| base.has(file)));
                let note = format!("{} takes {} from {name}.", self.name, taken.join(", "));
                let base = Box::new(base);
                if self.lender.set(Lender { base, files }).is_ok() {
                    (self.observer)(Event::Note(&note));
                }
                return Ok(());
            }
        }
        let reason = match refusal {
            Some(error) => format!("its base cannot be opened ({error})"),
            None => "nothing names a base that has it".into(),
        };
        Err(self.error(format!(
            "{first} is missing, and {reason}; copy it from the model that this was trained from, or name that model as _name_or_path in {CONFIG}"
        )))
    }

    /// Each group of files that a model of this kind cannot run without, and that it lacks.
    fn missing(&self, kind: ModelKind) -> Vec<&'static str> {
        let field = |file, key: &str| self.json::<Value>(file).is_ok_and(|it| !it[key].is_null());
        // A file that cannot be read is reported when it is used, and never replaced.
        let is_damaged = |file| self.has(file) && self.json::<Value>(file).is_err();
        let shows = |file, key| field(file, key) || is_damaged(file);
        let mut missing = Vec::new();
        let has_tables = VOCABULARY_AND_MERGES.iter().all(|file| self.has(file));
        let needs_file = [ModelKind::Vlm, ModelKind::Speech].contains(&kind)
            || kind == ModelKind::Embedder && !has_tables;
        if needs_file && !self.has(TOKENIZER) {
            missing.extend([TOKENIZER, TOKENIZER_CONFIG]);
        }
        let sees = [ModelKind::Vlm, ModelKind::Embedder].contains(&kind);
        if sees && !self.has(PROCESSOR[0]) && !shows(PROCESSOR[1], "image_processor") {
            missing.extend(PROCESSOR);
        }
        let has_template = TEMPLATE.iter().any(|file| self.has(file));
        if kind == ModelKind::Vlm && !has_template && !shows(TOKENIZER_CONFIG, "chat_template") {
            missing.extend(TEMPLATE.iter().chain(&[TOKENIZER_CONFIG]));
        }
        let lacks_stops = kind == ModelKind::Vlm && !self.has(GENERATION_CONFIG);
        if kind == ModelKind::Speech && !shows(GENERATION_CONFIG, "no_timestamps_token_id")
            || lacks_stops && missing.contains(&TOKENIZER)
        {
            missing.push(GENERATION_CONFIG);
        }
        missing
    }

    /// The first `base_model` in the front matter of a model card, which Trainer writes.
    fn base_on_card(&self, folder: &Path) -> Option<String> {
        if let Some(origin) = &self.origin {
            origin.fetch_if_present(MODEL_CARD).ok()?;
        }
        let card = std::fs::read_to_string(folder.join(MODEL_CARD)).ok()?;
        let (front_matter, _) = card.strip_prefix("---")?.split_once("\n---")?;
        let (_, value) = front_matter.split_once("\nbase_model:")?;
        let name = value.split_whitespace().find(|word| *word != "-")?;
        Some(name.trim_matches(['"', '\'', '[', ']', ',']).into())
    }
}

/// Whether the tokens of `base` are those that `config` means. A folder with no config of its own
/// is where a trainer put the files that its checkpoints share.
fn is_akin(config: &Value, base: &Checkpoint) -> bool {
    let Ok(other) = base.json::<Value>(CONFIG) else {
        return !base.has(CONFIG);
    };
    let tokens = |it: &Value| {
        it["text_config"]["vocab_size"]
            .as_u64()
            .or(it["vocab_size"].as_u64())
    };
    let differ = tokens(config)
        .zip(tokens(&other))
        .is_some_and(|(a, b)| a != b);
    config["model_type"] == other["model_type"] && !differ
}

//! `adapter_config.json`: the settings that are applied, and the refusal of all others.

use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::ADAPTER_CONFIG;
use crate::checkpoint::Checkpoint;
use crate::types::{Error, Result};

/// These only choose the layers or guide training, so the stored tensors tell all that they did.
/// Any other option that is on may change the arithmetic, even one that PEFT adds later.
const SHOWN_BY_TENSORS: [&str; 15] = [
    "auto_mapping",
    "corda_config",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    // PEFT turns it off for every layer but GPT-2's.
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "loftq_config",
    "lora_ga_config",
    "modules_to_save",
    "runtime_config",
    "target_modules",
];
/// The others, such as PiSSA, also rewrite the base's weights.
const PLAIN_INITIALISATIONS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

#[derive(Deserialize)]
struct Stored {
    base_model_name_or_path: Option<String>,
    revision: Option<String>,
    r: f64,
    lora_alpha: f64,
    use_rslora: bool,
    rank_pattern: Map<String, Value>,
    alpha_pattern: Map<String, Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// A number that may differ from layer to layer.
pub struct PerModule {
    usual: f64,
    patterns: Vec<(Regex, f64)>,
}

impl PerModule {
    /// As in PEFT, the first pattern that matches the end of the name counts.
    pub fn of(&self, module: &str) -> f64 {
        let mut patterns = self.patterns.iter();
        let found = patterns.find(|(pattern, _)| pattern.is_match(module));
        found.map_or(self.usual, |(_, value)| *value)
    }
}

pub struct Config {
    pub base: Option<String>,
    /// The base's, on the Hub.
    pub revision: Option<String>,
    pub rank: PerModule,
    pub alpha: PerModule,
    pub use_rslora: bool,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let refuse = |key: &str, value: &Value| {
            unsupported(checkpoint, format!("{key} = {value} in {ADAPTER_CONFIG}"))
        };
        let values = Value::Object(checkpoint.json(ADAPTER_CONFIG)?);
        if values["peft_type"] != "LORA" {
            return Err(refuse("peft_type", &values["peft_type"]));
        }
        let start = &values["init_lora_weights"];
        if (start.as_str()).is_some_and(|it| !PLAIN_INITIALISATIONS.contains(&&*it.to_lowercase()))
        {
            return Err(refuse("init_lora_weights", start));
        }
        let defaults = json!({
            "r": 8, "lora_alpha": 8, "use_rslora": false, "rank_pattern": {}, "alpha_pattern": {},
        });
        let stored: Stored = checkpoint.settings(ADAPTER_CONFIG, values, &[defaults])?;
        let mut others = stored.others.iter();
        if let Some((key, value)) =
            others.find(|(key, value)| is_on(value) && !SHOWN_BY_TENSORS.contains(&key.as_str()))
        {
            return Err(refuse(key, value));
        }
        let per_module = |usual: f64, key: &str, patterns: &Map<String, Value>| -> Result<_> {
            let compile = |(pattern, value): (&String, &Value)| {
                let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$")).ok();
                (regex.zip(value.as_f64())).ok_or_else(|| refuse(key, &json!({ pattern: value })))
            };
            let patterns = patterns.iter().map(compile).collect::<Result<_>>()?;
            Ok(PerModule { usual, patterns })
        };
        Ok(Self {
            rank: per_module(stored.r, "rank_pattern", &stored.rank_pattern)?,
            alpha: per_module(stored.lora_alpha, "alpha_pattern", &stored.alpha_pattern)?,
            base: stored.base_model_name_or_path.filter(|it| !it.is_empty()),
            revision: stored.revision,
            use_rslora: stored.use_rslora,
        })
    }
}

/// A number or a text only tunes an option, as `qalora_group_size` does.
fn is_on(value: &Value) -> bool {
    match value {
        Value::Bool(on) => *on,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => false,
    }
}

pub fn unsupported(checkpoint: &Checkpoint, what: String) -> Error {
    checkpoint.error(format!(
        "vlrig applies plain LoRA and rsLoRA, and cannot apply {what}; merge the adapter with PEFT's merge_and_unload, and give the saved model to --model"
    ))
}

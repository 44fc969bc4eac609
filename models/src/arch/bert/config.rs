//! BERT's `config.json`, and the files in which sentence-transformers says what surrounds it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU32;

use candle_transformers::models::bert::{self, HiddenAct};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::KNOWN_TO_WORK;
use crate::checkpoint::{CONFIG, Checkpoint};
use crate::types::{Error, Result};

const MODULES: &str = "modules.json";
const POOLING: &str = "1_Pooling/config.json";

fn unsupported(checkpoint: &Checkpoint, what: impl Display) -> Error {
    checkpoint.error(format!(
        "{what} is not supported; choose another --text-embedder, such as {KNOWN_TO_WORK}"
    ))
}

#[derive(Deserialize)]
struct Config {
    vocab_size: NonZeroU32,
    hidden_size: NonZeroU32,
    num_hidden_layers: NonZeroU32,
    num_attention_heads: NonZeroU32,
    intermediate_size: NonZeroU32,
    max_position_embeddings: NonZeroU32,
    type_vocab_size: NonZeroU32,
    layer_norm_eps: f64,
    hidden_act: String,
    position_embedding_type: String,
    is_decoder: bool,
}

pub fn read(checkpoint: &Checkpoint) -> Result<bert::Config> {
    let defaults = json!({
        "vocab_size": 30_522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
        "intermediate_size": 3072, "max_position_embeddings": 512, "type_vocab_size": 2,
        "layer_norm_eps": 1e-12, "hidden_act": "gelu", "position_embedding_type": "absolute",
        "is_decoder": false,
    });
    let config: Config = checkpoint.settings(CONFIG, checkpoint.json(CONFIG)?, &[defaults])?;
    let refuse = |what: String| Err(unsupported(checkpoint, what));
    let hidden_act = match config.hidden_act.as_str() {
        "gelu" => HiddenAct::Gelu,
        "gelu_new" | "gelu_pytorch_tanh" => HiddenAct::GeluApproximate,
        "relu" => HiddenAct::Relu,
        other => return refuse(format!("hidden_act {other:?}")),
    };
    if config.position_embedding_type != "absolute" {
        let kind = config.position_embedding_type;
        return refuse(format!("position_embedding_type {kind:?}"));
    }
    if config.is_decoder {
        return refuse("is_decoder".into());
    }
    let size = |number: NonZeroU32| number.get() as usize;
    let (hidden, heads) = (size(config.hidden_size), size(config.num_attention_heads));
    if !hidden.is_multiple_of(heads) {
        return refuse(format!("a hidden_size of {hidden} with {heads} heads"));
    }
    Ok(bert::Config {
        vocab_size: size(config.vocab_size),
        hidden_size: hidden,
        num_hidden_layers: size(config.num_hidden_layers),
        num_attention_heads: heads,
        intermediate_size: size(config.intermediate_size),
        max_position_embeddings: size(config.max_position_embeddings),
        type_vocab_size: size(config.type_vocab_size),
        layer_norm_eps: config.layer_norm_eps,
        hidden_act,
        ..bert::Config::default()
    })
}

#[derive(Clone, Copy)]
pub enum Pooling {
    Mean,
    Cls,
}

/// What is done to a text before the encoder, and to its output after.
pub struct Pipeline {
    pub query_prompt: String,
    pub passage_prompt: String,
    pub lower_case: bool,
    /// With the prompt, and the tokens that open and close a text.
    pub max_tokens: usize,
    pub pooling: Pooling,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

/// `sentence_bert_config.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TransformerSettings {
    max_seq_length: Option<f64>,
    do_lower_case: bool,
}

/// `config_sentence_transformers.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ModelSettings {
    prompts: BTreeMap<String, Option<String>>,
    default_prompt_name: Option<String>,
    truncate_dim: Option<usize>,
}

impl Pipeline {
    pub fn read(checkpoint: &Checkpoint, positions: usize) -> Result<Self> {
        check_modules(checkpoint)?;
        let own: TransformerSettings = checkpoint.json_or_default("sentence_bert_config.json")?;
        let tokenizer: Value = checkpoint.json_or_default("tokenizer_config.json")?;
        // A tokenizer without a limit has 1e30, which is no integer.
        let limit = (own.max_seq_length).or(tokenizer["model_max_length"].as_f64());

        let model: ModelSettings =
            checkpoint.json_or_default("config_sentence_transformers.json")?;
        if model.truncate_dim.is_some() {
            return Err(unsupported(checkpoint, "truncate_dim"));
        }
        let prompt = |names: &[&str]| {
            (names.iter().copied())
                .chain(model.default_prompt_name.as_deref())
                .filter_map(|name| model.prompts.get(name)?.clone())
                .find(|prompt| !prompt.is_empty())
                .unwrap_or_default()
        };
        let query_prompt = prompt(&["query"]);
        let passage_prompt = prompt(&["document", "passage", "corpus"]);

        let pooling: Map<String, Value> = checkpoint.json(POOLING)?;
        let has_prompt = !query_prompt.is_empty() || !passage_prompt.is_empty();
        if has_prompt && pooling.get("include_prompt") == Some(&Value::Bool(false)) {
            return Err(unsupported(checkpoint, "pooling without include_prompt"));
        }
        Ok(Self {
            query_prompt,
            passage_prompt,
            lower_case: own.do_lower_case,
            max_tokens: limit.map_or(positions, |limit| positions.min(limit as usize)),
            pooling: match pooling_modes(&pooling).as_slice() {
                [] | ["mean" | "mean_tokens"] => Pooling::Mean,
                ["cls" | "cls_token"] => Pooling::Cls,
                modes => {
                    let what = format!("pooling by {}", modes.join(" and "));
                    return Err(unsupported(checkpoint, what));
                }
            },
        })
    }
}

/// The modules must be the encoder and its pooling. Vectors are normalised whether or not one asks.
fn check_modules(checkpoint: &Checkpoint) -> Result<()> {
    if !checkpoint.has(MODULES) {
        return Err(checkpoint.error(format!(
            "{MODULES} is missing; pull or copy the whole model as sentence-transformers saved it, or choose another --text-embedder, such as {KNOWN_TO_WORK}"
        )));
    }
    let modules: Vec<Module> = checkpoint.json(MODULES)?;
    for (at, Module { path, class }) in modules.iter().enumerate() {
        let name = (class.strip_prefix("sentence_transformers."))
            .and_then(|class| class.rsplit('.').next());
        match (at, name, path.as_str()) {
            (0, Some("Transformer"), "")
            | (1, Some("Pooling"), "1_Pooling")
            | (2, Some("Normalize"), _) => {}
            _ => {
                let what = format!("the module {class} in {path:?}");
                return Err(unsupported(checkpoint, what));
            }
        }
    }
    Ok(())
}

/// Newer checkpoints name their modes, and older ones have a flag for each.
fn pooling_modes(pooling: &Map<String, Value>) -> Vec<&str> {
    match pooling.get("pooling_mode") {
        Some(Value::String(mode)) => vec![mode.as_str()],
        Some(Value::Array(modes)) => modes.iter().filter_map(Value::as_str).collect(),
        _ => (pooling.iter())
            .filter(|(_, is_on)| is_on.as_bool() == Some(true))
            .filter_map(|(key, _)| key.strip_prefix("pooling_mode_"))
            .collect(),
    }
}

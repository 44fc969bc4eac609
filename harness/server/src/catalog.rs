//! The names that a request may give as its model, and the harnesses behind them.
//!
//! A name is only ever looked up in the list made at the start, so none can lead to a file.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use vlrig_models::{Engine, Role};
use vlrig_runtime::{Harness, Model, Runner};

use crate::error::Error;
use crate::response::{ApiError, Result, unix_time};
use crate::settings::Harnesses;

const DIRECT: &str = "direct";
const DEFAULT: &str = "default";
pub const EMBEDDER: &str = "embedder";
/// A harness that has run keeps sandbox processes, and its videos' embeddings on the device.
const MAX_IDLE_BUILT_INS: usize = 4;

#[derive(Clone)]
pub enum Target {
    Direct,
    Harness(String),
}

impl Target {
    pub fn name(&self) -> &str {
        match self {
            Self::Direct => DIRECT,
            Self::Harness(name) => name,
        }
    }
}

struct Entry {
    id: String,
    description: String,
    /// `None` for the embedder.
    target: Option<Target>,
}

pub struct Catalog {
    harnesses: Harnesses,
    engine: Engine,
    created: u64,
    /// The first of two that share a name wins.
    entries: Vec<Entry>,
    /// The one that the settings name, unless that is `direct`.
    chosen: Option<Arc<Runner>>,
    /// The most recently used last.
    built_ins: Mutex<VecDeque<Arc<Runner>>>,
}

impl Catalog {
    pub fn new(harnesses: Harnesses, engine: Engine) -> Result<Self, Error> {
        let settings = engine.settings();
        let chosen = default_runner(&harnesses, &engine)?;
        let entry = |id: &str, description: &str, target| Entry {
            id: id.into(),
            description: description.into(),
            target,
        };
        let harness = |name: &str| Some(Target::Harness(name.into()));
        let bare = "The bare model: the whole conversation and its tools, with no script.";
        let embeds = "Embeds texts and pictures.";

        let own = chosen.as_ref().map(|runner| runner.harness().name());
        let default = format!("The server's harness, {}.", own.unwrap_or(DIRECT));
        let mut entries = vec![
            entry(DEFAULT, &default, own.map_or(Some(Target::Direct), harness)),
            entry(DIRECT, bare, Some(Target::Direct)),
            entry(settings.model(), bare, Some(Target::Direct)),
            entry(EMBEDDER, embeds, None),
            entry(settings.model_name(Role::Embedder), embeds, None),
        ];
        // The engine does not hold a hosted model, so its `direct` is the script of that name.
        if Model::is_hosted(settings.model()) {
            entries.retain(|entry| !matches!(entry.target, Some(Target::Direct)));
        }
        let is_built_in = |name: &&str| name.eq_ignore_ascii_case(&harnesses.default);
        let built_ins = Harness::built_ins();
        if let Some(name) = own.filter(|_| !built_ins.iter().any(|(name, _)| is_built_in(name))) {
            if entries.iter().any(|entry| entry.id == name) {
                return Err(Error::Usage(format!(
                    "the server already has a model named {name:?}; rename {}",
                    harnesses.default
                )));
            }
            entries.insert(1, entry(name, "The server's own harness.", harness(name)));
        }
        for (name, description) in built_ins {
            if entries.iter().all(|entry| entry.id != name)
                && !Harness::load(name)
                    .map_err(anyhow::Error::from)?
                    .is_oracle()
            {
                entries.push(entry(name, description, harness(name)));
            }
        }
        Ok(Self {
            harnesses,
            engine,
            created: unix_time(),
            entries,
            chosen: chosen.map(Arc::new),
            built_ins: Mutex::default(),
        })
    }

    /// Every entry, as `/v1/models` lists it.
    pub fn list(&self) -> Value {
        self.entries
            .iter()
            .map(|entry| self.describe(entry))
            .collect()
    }

    pub fn get(&self, name: &str) -> Result<Value> {
        Ok(self.describe(self.find(name)?))
    }

    fn find(&self, name: &str) -> Result<&Entry> {
        let entry = self.entries.iter().find(|entry| entry.id == name);
        entry.ok_or_else(|| {
            let message = format!(
                "there is no model {name:?}; use {DEFAULT}, {DIRECT}, {EMBEDDER} or another that /v1/models lists"
            );
            ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message).about("model")
        })
    }

    pub fn chat(&self, name: &str) -> Result<Target> {
        self.find(name)?.target.clone().ok_or_else(|| {
            let problem = format!("{name:?} only embeds; use {DEFAULT}, {DIRECT} or a harness");
            ApiError::invalid("model", problem)
        })
    }

    pub fn check_embedder(&self, name: &str) -> Result<()> {
        self.find(name)?.target.as_ref().map_or(Ok(()), |_| {
            let problem = format!("{name:?} does not embed; use {EMBEDDER}");
            Err(ApiError::invalid("model", problem))
        })
    }

    /// `name` comes from a [`Target`]. A built-in is started on its first use.
    pub fn runner(&self, name: &str) -> Result<Arc<Runner>> {
        let is_wanted = |runner: &Arc<Runner>| runner.harness().name() == name;
        if let Some(chosen) = self.chosen.clone().filter(is_wanted) {
            return Ok(chosen);
        }
        let mut started = self.built_ins.lock();
        let position = started.iter().position(is_wanted);
        let runner = match position.and_then(|position| started.remove(position)) {
            Some(runner) => runner,
            None => {
                let runner = (self.harnesses.load)(&self.engine, name, &Default::default());
                Arc::new(runner.map_err(ApiError::internal)?)
            }
        };
        started.push_back(runner.clone());
        let is_idle = |runner: &Arc<Runner>| Arc::strong_count(runner) == 1;
        let idle = started.iter().filter(|runner| is_idle(runner)).count();
        let mut surplus = 0..idle.saturating_sub(MAX_IDLE_BUILT_INS);
        started.retain(|runner| !(is_idle(runner) && surplus.next().is_some()));
        Ok(runner)
    }

    fn describe(&self, entry: &Entry) -> Value {
        let kind = match entry.target {
            Some(Target::Direct) => "model",
            Some(Target::Harness(_)) => "harness",
            None => "embedder",
        };
        json!({
            "id": entry.id,
            "object": "model",
            "created": self.created,
            "owned_by": "vlrig",
            "kind": kind,
            "description": entry.description,
        })
    }
}

/// Started now, so that a mistake in it or in its params stops the server from starting.
fn default_runner(harnesses: &Harnesses, engine: &Engine) -> Result<Option<Runner>, Error> {
    let Harnesses {
        default,
        params,
        load,
    } = harnesses;
    if default.eq_ignore_ascii_case(DIRECT) && !Model::is_hosted(engine.settings().model()) {
        return params.keys().next().map_or(Ok(None), |name| {
            let message =
                format!("a served {DIRECT} takes no params; send {name} with each request");
            Err(Error::Usage(message))
        });
    }
    let runner = load(engine, default, params)?;
    if runner.harness().is_oracle() {
        let message =
            "oracle needs a dataset's evidence, which no request has; serve another harness";
        return Err(Error::Usage(message.into()));
    }
    Ok(Some(runner))
}

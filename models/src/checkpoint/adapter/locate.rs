//! Finds an adapter's base: beside it, by the name in its config, or as the user gives it.

use std::path::Path;

use super::config::Config;
use super::{ADAPTER_CONFIG, ADAPTER_WEIGHTS};
use crate::checkpoint::{
    CONFIG, Checkpoint, OPTIONAL, PICKLED_WEIGHTS, TOKENIZER, WEIGHTS, WEIGHTS_INDEX,
};
use crate::types::Result;

const JOINER: &str = " + ";
const GIVE_BASE: &str = "give the base to --model, and this to --adapter";

/// The name of the model that `adapter` makes of `base`. It serves wherever a model is named, and
/// so keeps the two apart in a memory plan, in a run's record and as a judge.
pub fn with_adapter(base: &str, adapter: &str) -> String {
    format!("{base}{JOINER}{adapter}")
}

/// The model `name`, whose one or two folders `open` finds.
pub fn resolve(name: &str, open: impl Fn(&str) -> Result<Checkpoint>) -> Result<Checkpoint> {
    let given = name.split_once(JOINER);
    let given = given.filter(|_| !Path::new(name).is_dir());
    let adapter = open(given.map_or(name, |(_, adapter)| adapter))?;
    if given.is_none() && !adapter.has_adapter() {
        return Ok(adapter);
    }
    if !adapter.has(ADAPTER_CONFIG) {
        return Err(adapter.error(format!(
            "{ADAPTER_CONFIG} is missing; an adapter needs all that PEFT's save_pretrained writes"
        )));
    }
    let config = Config::read(&adapter)?;
    download(&adapter)?;
    let base = match given {
        Some((base, _)) => open(base)?,
        None if adapter.has_weights() => return Ok(adapter),
        None => named_base(&adapter, config, open)?,
    };
    let is_beside = || base.folder.canonicalize().ok() == adapter.folder.canonicalize().ok();
    if base.has_adapter() && !is_beside() {
        return Err(adapter.error(format!(
            "its base {} holds an adapter too, and only one is applied; give a base without one to --model, and this to --adapter",
            base.name
        )));
    }
    Ok(Checkpoint {
        name: name.into(),
        adapter: Some(Box::new(adapter)),
        ..base
    })
}

fn named_base(
    adapter: &Checkpoint,
    config: Config,
    open: impl Fn(&str) -> Result<Checkpoint>,
) -> Result<Checkpoint> {
    let Some(name) = config.base else {
        return Err(adapter.error(format!("{ADAPTER_CONFIG} names no base; {GIVE_BASE}")));
    };
    let nearby = adapter.folder.join(&name);
    let name = match config.revision {
        _ if Path::new(&name).is_dir() => name,
        _ if nearby.is_dir() => nearby.to_string_lossy().into_owned(),
        Some(revision) => format!("{name}@{revision}"),
        None => name,
    };
    let base = open(&name).map_err(|error| {
        adapter.error(format!(
            "cannot open the base that {ADAPTER_CONFIG} names ({error}); or {GIVE_BASE}"
        ))
    })?;
    let settings = base.json::<serde_json::Value>(CONFIG);
    if settings.is_ok() && base.check_quantization().is_err() {
        return Err(adapter.error(format!(
            "its base {name} is quantised in a way that is not supported; give the BF16 one to --model, and this to --adapter"
        )));
    }
    Ok(base)
}

/// The adapter's weights come last, so a snapshot that has them never touches the network again.
fn download(adapter: &Checkpoint) -> Result<()> {
    let is_whole = || adapter.adapter_weights().is_some();
    let Some(origin) = adapter.origin.as_ref().filter(|_| !is_whole()) else {
        return Ok(());
    };
    for file in OPTIONAL.iter().chain(&[TOKENIZER]) {
        origin.fetch_if_present(file)?;
    }
    for file in [WEIGHTS, PICKLED_WEIGHTS] {
        if adapter.has(CONFIG) && !adapter.has(WEIGHTS_INDEX) && !adapter.has(WEIGHTS) {
            origin.fetch_if_present(file)?;
        }
    }
    for file in ADAPTER_WEIGHTS {
        if !is_whole() {
            origin.fetch_if_present(file)?;
        }
    }
    match is_whole() {
        true => Ok(()),
        false => origin.fetch(ADAPTER_WEIGHTS[0]),
    }
}

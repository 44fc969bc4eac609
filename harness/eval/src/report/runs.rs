//! What the page says of each run as a whole.

use std::path::{self, PathBuf};

use serde_json::{Map, Value, json};

use super::document::Document;
use super::items::trace;
use super::paths::media_key;
use crate::error::Result;
use crate::run::metrics::compare::{adjust, pair};
use crate::run::{Comparison, MediumResult, Resampling, Run, Summary, Tools};

/// Writes the runs' sources and ingests. Returns their descriptions, and why any cannot be compared
/// with the first.
pub fn write(
    runs: &[Run],
    resampling: Resampling,
    document: &mut Document,
) -> Result<(Vec<Value>, Vec<String>)> {
    let mut described = Vec::new();
    for (index, (run, name)) in runs.iter().zip(names(runs)).enumerate() {
        document.block(
            &format!("sources-{index}"),
            &run.sources()?.into_iter().collect::<Vec<_>>(),
        )?;
        let (manifest, media) = (run.manifest(), run.media());
        for (number, medium) in media
            .iter()
            .enumerate()
            .filter(|(_, medium)| medium.cost.is_some())
        {
            document.block(
                &format!("ingest-{index}-{number}"),
                &run.medium_trace(&medium.name)?.map(trace),
            )?;
        }
        let keyed = |medium: &&MediumResult| {
            let mut keyed = json!(medium);
            keyed["key"] = media_key(&medium.name).into();
            keyed
        };
        described.push(json!({
            "name": name,
            "folder": run.folder().to_string_lossy(),
            "vlrig": manifest.vlrig,
            "harness": manifest.harness(),
            "diagnostic": manifest.settings.get("diagnostic") == Some(&json!(true)),
            "dataset": manifest.dataset,
            "canary": run.items().find_map(|(entry, _)| entry.canary.as_ref()),
            "shard": manifest.shard.map(|shard| shard.to_string()),
            "settings": flattened("", &manifest.settings),
            "models": manifest.models,
            "judge": manifest.judge,
            "withheld": manifest.tools.as_ref().and_then(Tools::notice),
            "summary": Summary::of(run),
            "media": Vec::from_iter(media.iter().map(keyed)),
        }));
    }

    let mut uncompared = Vec::new();
    for (run, comparison) in described[1..].iter_mut().zip(comparisons(runs, resampling)) {
        match comparison {
            // The page finds the fixed and broken items from their scores.
            Ok(comparison) => {
                run["comparison"] = json!(Comparison {
                    fixed: Vec::new(),
                    broken: Vec::new(),
                    ..comparison
                })
            }
            Err(error) => {
                run["uncompared"] = json!(error.to_string());
                uncompared.push(error.to_string());
            }
        }
    }
    Ok((described, uncompared))
}

/// One at a time, so that a run with nothing in common costs only its own comparison.
fn comparisons(runs: &[Run], resampling: Resampling) -> Vec<Result<Comparison>> {
    let mut all: Vec<_> = runs[1..]
        .iter()
        .map(|run| pair(&runs[0], run, resampling))
        .collect();
    adjust(all.iter_mut().flatten().collect());
    all
}

/// Each folder's name. Where names repeat, its path as given or, if that is absolute, as much of
/// its end as tells it from the others.
fn names(runs: &[Run]) -> Vec<String> {
    let tail = |run: &Run, length: usize| {
        let whole = path::absolute(run.folder()).unwrap_or_default();
        let names = Vec::from_iter(whole.iter().skip(1));
        PathBuf::from_iter(&names[names.len().saturating_sub(length)..])
    };
    let name = |run: &Run| {
        let is_distinct = |&length: &usize| {
            let mut others = runs.iter().filter(|other| other.folder() != run.folder());
            others.all(|other| tail(other, length) != tail(run, length))
        };
        match (1..=run.folder().iter().count()).find(is_distinct) {
            Some(2..) | None if run.folder().is_relative() => run.folder().to_owned(),
            length => tail(run, length.unwrap_or(1)),
        }
    };
    (runs.iter().map(|run| name(run).display().to_string())).collect()
}

/// As text, since JavaScript would round a large seed.
fn flattened(prefix: &str, settings: &Map<String, Value>) -> Vec<(String, String)> {
    let rows = |(name, value): (&String, &Value)| match value {
        Value::Null => Vec::new(),
        Value::Object(inner) => flattened(&format!("{prefix}{name}."), inner),
        Value::String(text) => vec![(format!("{prefix}{name}"), text.clone())],
        // A param is 5 from its default and 5.0 from a flag.
        other => vec![(
            format!("{prefix}{name}"),
            other.to_string().trim_end_matches(".0").into(),
        )],
    };
    settings.iter().flat_map(rows).collect()
}

//! Prints a finished run or suite, and fails the command if its score cannot be trusted.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use vlrig_eval::{Summary, suite};

use super::{Terminal, scoreboard};

pub fn print(
    summary: &Summary,
    out: &Path,
    timings: Value,
    remedy: &str,
    terminal: &Terminal,
) -> Result<()> {
    let mut object = to_json(summary, out);
    if !timings.is_null() {
        object["timings"] = timings;
    }
    terminal.result(&object, &scoreboard::summary(summary))?;
    check_failures(summary.failed, summary.items, remedy)?;
    check_answered(summary, out)
}

/// The runs of several datasets.
pub fn print_suite(
    runs: &[(PathBuf, Summary)],
    timings: Value,
    remedy: &str,
    terminal: &Terminal,
) -> Result<()> {
    let name = |folder: &Path| folder.file_name().unwrap_or_default().display().to_string();
    let mean = suite::mean_score(runs.iter().map(|(_, summary)| summary));
    let total = |count: fn(&Summary) -> usize| runs.iter().map(|(_, it)| count(it)).sum::<usize>();
    let one = |(folder, summary): &(PathBuf, Summary)| {
        let mut object = to_json(summary, folder);
        object["name"] = name(folder).into();
        object
    };
    let (items, failed) = (total(|it| it.items), total(|it| it.failed));
    let object = json!({
        "items": items,
        "correct": total(|it| it.correct),
        "score": mean,
        "harness_errors": total(|it| it.harness_errors),
        "failed": failed,
        "truncated": total(|it| it.truncated),
        "media_warnings": total(|it| it.media_warnings),
        "datasets": Vec::from_iter(runs.iter().map(one)),
        "timings": timings,
    });
    let named = runs.iter().map(|(folder, summary)| (name(folder), summary));
    terminal.result(
        &object,
        &scoreboard::suite(&named.collect::<Vec<_>>(), mean),
    )?;
    check_failures(failed, items, remedy)?;
    (runs.iter()).try_for_each(|(folder, summary)| check_answered(summary, folder))
}

fn to_json(summary: &Summary, out: &Path) -> Value {
    let mut object = json!(summary);
    object["run"] = json!(out.to_string_lossy());
    object
}

/// Such a run's 0% says nothing of the model.
fn check_answered(summary: &Summary, out: &Path) -> Result<()> {
    if summary.items > 0 && summary.harness_errors == summary.items {
        bail!(
            "every item of {} is a harness error; mend the harness or its settings, and run the command again",
            out.display()
        );
    }
    Ok(())
}

fn check_failures(failed: usize, items: usize, remedy: &str) -> Result<()> {
    if failed > 0 {
        bail!("{failed} of {items} items failed and are not scored; {remedy}");
    }
    Ok(())
}

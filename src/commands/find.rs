//! `vlrig find`: the stretches of a library that match a query, and clips of them.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vlrig_media::{Media, cut_clip};
use vlrig_models::{Channel, Engine, Entry, Match, MediaFile};

use super::args::last_text;
use super::library::Walk;
use crate::config::{Config, UsageError};
use crate::output::moments::Moment;
use crate::output::{OutFolder, Terminal};

/// A passage's times are those of its words, and a clip that is cut there sounds clipped.
const BREATH_SECONDS: f64 = 1.0;
const MAX_NAME_CHARACTERS: usize = 48;

#[derive(Args)]
#[command(override_usage = "vlrig find [OPTIONS] <PATH>... <QUERY>")]
pub struct Arguments {
    /// Videos, sounds, pictures and folders of them, and last what is seen, said or subtitled
    #[arg(required = true, value_name = "QUERY")]
    inputs: Vec<OsString>,
    /// The most results to give
    #[arg(long, value_name = "N", default_value = "10")]
    top: NonZeroUsize,
    /// Cut each result out, as a playable file in this folder
    #[arg(long, value_name = "DIR")]
    clips: Option<PathBuf>,
}

pub fn run(mut arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let started = Instant::now();
    let query = last_text(&mut arguments.inputs, "query")?;
    let paths = Vec::from_iter(arguments.inputs.into_iter().map(PathBuf::from));
    if paths.is_empty() {
        return Err(
            UsageError("give the files or folders to search, and then the query".into()).into(),
        );
    }
    let mut walk = Walk::new(terminal);
    let files = walk.list(&paths)?;
    let engine = config.open_engine([], terminal.observer())?;
    let (files, indexes) = walk.index(&engine, files)?;
    let matches = engine.find_spans(&indexes, &query, arguments.top.get())?;
    if matches.is_empty() {
        terminal.note("Nothing matches better than chance.");
    }
    let clips = match &arguments.clips {
        Some(folder) if !matches.is_empty() => cut(&engine, &files, &matches, folder, &mut walk)?,
        _ => vec![None; matches.len()],
    };

    let (mut results, mut lines) = (Vec::new(), Vec::new());
    for (
        Match {
            index,
            entry,
            score,
        },
        clip,
    ) in matches.into_iter().zip(clips)
    {
        let moment = Moment {
            path: files[index].path.to_string_lossy().into(),
            start: entry.start,
            end: entry.end,
            source: Some(entry.source),
            text: entry.text,
        };
        let mut result = json!(moment);
        (result["time"], result["score"]) = (json!(entry.time), json!(score));
        lines.push(format!("{score:4.1}  {moment}"));
        if let Some(clip) = clip {
            result["clip"] = json!(clip.to_string_lossy());
            lines.push(format!("      {}", clip.display()));
        }
        results.push(result);
    }
    let mut timings = json!(engine.timings());
    timings["total"] = json!(started.elapsed().as_secs_f64());
    let object = json!({
        "results": results,
        "skipped": Vec::from_iter(walk.skipped.iter().map(|path| path.to_string_lossy())),
        "warnings": walk.warnings,
        "timings": timings,
    });
    terminal.result(&object, &lines.join("\n"))
}

/// The clip of each match; `None`, with a warning, where it cannot be cut.
fn cut(
    engine: &Engine,
    files: &[MediaFile],
    matches: &[Match],
    folder: &Path,
    walk: &mut Walk,
) -> Result<Vec<Option<PathBuf>>> {
    let inputs = Vec::from_iter(matches.iter().map(|it| files[it.index].path.clone()));
    let out = OutFolder::open(folder, "--clips", "find", &inputs)?;
    let mut names = HashSet::new();
    let clip = |(path, found): (&PathBuf, &Match)| {
        let base = clip_name(path, &found.entry);
        let mut numbered = (2..).map(|nth| format!("{base}-{nth}"));
        let mut name = base.clone();
        while !names.insert(name.clone()) {
            name = numbered.next()?;
        }
        match cut_one(engine, path, &found.entry, &out.drafts().join(name)) {
            Ok(draft) => Some(folder.join(draft.file_name()?)),
            Err(error) => {
                walk.warn(format!("no clip of {}: {error}", path.display()));
                None
            }
        }
    };
    let clips = inputs.iter().zip(matches).map(clip).collect();
    out.publish(false)?;
    Ok(clips)
}

fn cut_one(engine: &Engine, path: &Path, entry: &Entry, draft: &Path) -> Result<PathBuf> {
    let source = engine.open(path)?;
    if let Media::Picture(_) = source.media() {
        let copy = draft.with_extension(path.extension().unwrap_or_default());
        fs::copy(path, &copy)?;
        return Ok(copy);
    }
    let margin = if entry.source == Channel::Picture {
        0.0
    } else {
        BREATH_SECONDS
    };
    let (start, end) = (
        (entry.start - margin).max(0.0),
        (entry.end + margin).min(source.duration()),
    );
    Ok(cut_clip(source.media(), start, end, draft)?)
}

/// Such as `talk-12m05s-12m19s`, with no dot, since the extension is still to come.
fn clip_name(path: &Path, entry: &Entry) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let stem = String::from_iter(stem.replace('.', "_").chars().take(MAX_NAME_CHARACTERS));
    let time = |seconds: f64| format!("{}m{:02}s", seconds as u64 / 60, seconds as u64 % 60);
    match entry.end > 0.0 {
        true => format!("{stem}-{}-{}", time(entry.start), time(entry.end.ceil())),
        false => stem,
    }
}

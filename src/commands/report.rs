//! `vlrig report`: runs as one web page.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vlrig_eval::ReportOptions;

use super::args::open_runs;
use crate::config::{Config, UsageError};
use crate::output::Terminal;

/// A dataset that has moved has a warning for every file.
const MAX_WARNINGS: usize = 10;

#[derive(Args)]
pub struct Arguments {
    /// The runs to show, each compared with the first; or one search
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The HTML file to write [default: report.html in the first run]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Where the videos and pictures are, if they have moved
    #[arg(long, value_name = "DIR")]
    media: Option<PathBuf>,
    /// The most frames to show, wrong answers first; 0 reads no media
    #[arg(long, value_name = "N", default_value_t = ReportOptions::DEFAULT_THUMBNAILS)]
    thumbnails: usize,
    /// The most items to list, wrong answers first; the scores cover them all
    #[arg(long, value_name = "N", default_value_t = ReportOptions::DEFAULT_ITEMS)]
    items: usize,
}

pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let out = arguments
        .out
        .unwrap_or_else(|| arguments.runs[0].join("report.html"));
    if let Some(search) = arguments
        .runs
        .iter()
        .find(|run| vlrig_search::is_search(run))
    {
        if arguments.runs.len() > 1 {
            let name = search.display();
            return Err(UsageError(format!(
                "{name} is a search, not a run; give it alone, or give the runs under {name}/runs"
            ))
            .into());
        }
        vlrig_search::report(search, &out)?;
        return terminal.result(
            &json!({ "path": out.to_string_lossy() }),
            &out.to_string_lossy(),
        );
    }
    let runs = open_runs(&arguments.runs)?;
    let mut options = ReportOptions::default();
    (options.media, options.thumbnails) = (arguments.media, arguments.thumbnails);
    options.items = arguments.items;
    options.resampling.seed = config.engine.protocol.seed;

    let reading = terminal.counter("Reading media");
    let report = vlrig_eval::report(&runs, &options, &out, &mut |done, total| {
        reading.set(done, total, "")
    })?;
    report
        .warnings
        .iter()
        .take(MAX_WARNINGS)
        .for_each(|warning| terminal.warn(warning));
    if report.warnings.len() > MAX_WARNINGS {
        terminal.warn(&format!(
            "{} more warnings are in the report",
            report.warnings.len() - MAX_WARNINGS
        ));
    }
    if report.thumbnails_left_out > 0 && options.thumbnails > 0 {
        terminal.note(&format!(
            "{} frames have no thumbnail; raise --thumbnails to see them",
            report.thumbnails_left_out
        ));
    }
    if report.items_left_out > 0 {
        terminal.note(&format!(
            "{} items are scored but not listed; raise --items to see them",
            report.items_left_out
        ));
    }
    let mut object = json!(report);
    object["path"] = json!(out.to_string_lossy());
    terminal.result(&object, &out.to_string_lossy())
}

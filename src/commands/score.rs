//! `vlrig score`: a run made of replies that came from anywhere.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vlrig_eval::Progress;

use super::args::RunArgs;
use crate::config::Config;
use crate::output::{Terminal, progress, runs};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: RunArgs,
    /// Rows of `id` and `reply`, a run, another kit's log or a submission. Repeat it, or give a folder, for several
    #[arg(long, value_name = "FILE", required = true)]
    predictions: Vec<PathBuf>,
    /// Where the media are, to tell which are copies of one file [default: beside the dataset]
    #[arg(long, value_name = "DIR")]
    media: Option<PathBuf>,
}

pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let Arguments {
        target,
        predictions,
        media,
    } = arguments;
    let plan = target.plan(target.dataset(), media.as_deref(), config, terminal)?;
    let names = Vec::from_iter(predictions.iter().map(|it| it.display().to_string()));
    let (out, name) = (&target.out, names.join(" or "));
    let mut remedy = format!(
        "{name} has no reply to them; add those, or narrow the questions with --split or --ids"
    );
    let summary = match plan.judge() {
        None => vlrig_eval::rescore_with(&plan, &predictions, out, None, &mut |progress| {
            if let Progress::Warning(warning) = progress {
                terminal.warn(warning);
            }
        })?,
        Some(judge) => {
            remedy = format!("if the judge failed, run the same command again; otherwise {remedy}");
            let engine = config.open_engine([judge], terminal.download_observer())?;
            let mut withheld = HashSet::new();
            let observe = &mut progress::display("Judging", terminal, &mut withheld);
            vlrig_eval::rescore_with(&plan, &predictions, out, Some(&engine), observe)?
        }
    };
    runs::print(&summary, out, json!(null), &remedy, terminal)
}

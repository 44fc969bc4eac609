//! `vlrig score`: a run made of replies that came from anywhere.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::args::RunArgs;
use crate::config::Config;
use crate::output::{Terminal, progress, runs};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: RunArgs,
    /// JSONL of `id` and `reply`, such as another run's items.jsonl
    #[arg(long, value_name = "FILE")]
    predictions: PathBuf,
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
    let (out, name) = (&target.out, predictions.display());
    let mut remedy = format!(
        "{name} has no reply to them; add those, or narrow the questions with --split or --ids"
    );
    let summary = match plan.judge() {
        None => vlrig_eval::rescore(&plan, &predictions, out)?,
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

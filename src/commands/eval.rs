//! `vlrig eval`: a harness's score on one dataset, or a run for each of several.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vlrig_eval::{Manifest, Plan, suite};
use vlrig_runtime::Model;

use super::args::{JobArgs, RunArgs};
use crate::config::Config;
use crate::output::{Terminal, progress, runs};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: RunArgs,
    /// More datasets. With several, each has its run in a folder under --out
    #[arg(value_name = "MORE")]
    more: Vec<PathBuf>,
    #[command(flatten)]
    running: JobArgs,
}

pub fn run(arguments: Arguments, mut config: Config, terminal: &Terminal) -> Result<()> {
    let started = Instant::now();
    let Arguments {
        target,
        more,
        running,
    } = arguments;
    let datasets = std::iter::once(target.dataset());
    let datasets = Vec::from_iter(datasets.chain(more.iter().map(PathBuf::as_path)));
    let folders = match more.is_empty() {
        true => vec![target.out.clone()],
        false => suite::folders(&datasets, &target.out)?,
    };
    // A mistake in the last dataset or its judge must not wait for hours behind the first.
    let media = running.media.as_deref();
    let plans = (datasets.iter()).map(|dataset| target.plan(dataset, media, &config, terminal));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    // A folder that cannot be read is reported when its run starts.
    config.resume(
        folders
            .iter()
            .find_map(|folder| Manifest::read(folder).ok()?),
    );
    let (runner, options) = (
        config.runner(
            plans.iter().filter_map(Plan::judge),
            terminal.download_observer(),
        )?,
        running.options(),
    );
    for judge in plans.iter().filter_map(Plan::judge) {
        Model::named(runner.engine(), judge)?;
    }

    let (mut done, mut withheld) = (Vec::new(), HashSet::new());
    for (plan, folder) in plans.iter().zip(folders) {
        if plans.len() > 1 {
            let (number, count) = (done.len() + 1, plans.len());
            terminal.note(&format!("Run {number} of {count}: {}", folder.display()));
        }
        let observe = &mut progress::display("Answering", terminal, &mut withheld);
        let summary = vlrig_eval::evaluate(plan, &runner, &options, &folder, observe)?;
        done.push((folder, summary));
    }
    let mut timings = json!(runner.engine().timings());
    timings["total"] = json!(started.elapsed().as_secs_f64());
    let remedy = "mend the cause and run the same command again to retry them";
    match &done[..] {
        [(out, summary)] => runs::print(summary, out, timings, remedy, terminal),
        several => runs::print_suite(several, timings, remedy, terminal),
    }
}

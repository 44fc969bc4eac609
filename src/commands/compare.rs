//! `vlrig compare`: whether one run is really better than another.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vlrig_eval::{Resampling, Run};

use super::args::open_runs;
use crate::config::Config;
use crate::output::{Terminal, scoreboard};

#[derive(Args)]
pub struct Arguments {
    /// The baseline
    #[arg(value_name = "RUN_A")]
    baseline: PathBuf,
    /// Each of these is compared with the baseline
    #[arg(required = true, value_name = "RUN_B")]
    others: Vec<PathBuf>,
    /// How often the bootstrap draws
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(100..=1_000_000))]
    resamples: u32,
    /// Draw single questions, as the papers do, and not whole videos or groups
    #[arg(long)]
    no_clusters: bool,
}

pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let mut resampling = Resampling::default();
    resampling.resamples = arguments.resamples as usize;
    resampling.clustered = !arguments.no_clusters;
    resampling.seed = config.engine.protocol.seed;
    let baseline = Run::open(&arguments.baseline)?;
    let comparisons = vlrig_eval::compare(&baseline, &open_runs(&arguments.others)?, resampling)?;

    let mut warnings: Vec<_> = comparisons
        .iter()
        .flat_map(|comparison| &comparison.warnings)
        .collect();
    let mut said = HashSet::new();
    warnings.retain(|&warning| said.insert(warning));
    warnings
        .into_iter()
        .for_each(|warning| terminal.warn(warning));
    let mut object = json!(comparisons[0]);
    object["comparisons"] = json!(comparisons);
    terminal.result(&object, &scoreboard::comparisons(&comparisons))
}

//! `vlrig merge`: one run from its shards.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::args::open_runs;
use crate::output::{Terminal, runs};

#[derive(Args)]
pub struct Arguments {
    /// All the shards of one run
    #[arg(required = true, value_name = "SHARD")]
    shards: Vec<PathBuf>,
    /// The folder for the whole run
    #[arg(long, value_name = "RUN")]
    out: PathBuf,
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let summary = vlrig_eval::merge(&open_runs(&arguments.shards)?, &arguments.out)?;
    runs::print(
        &summary,
        &arguments.out,
        json!(null),
        "run their shards again, then merge again",
        terminal,
    )
}

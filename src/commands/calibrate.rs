//! `vlrig calibrate`: what counts as a high, loud or fast voice in one dataset.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vlrig_eval::{Calibration, calibrate};
use vlrig_models::Engine;

use super::args::DatasetArgs;
use crate::config::{Config, FORMAT_VERSION};
use crate::output::Terminal;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    questions: DatasetArgs,
    /// Where the clips are [default: beside the dataset]
    #[arg(long, value_name = "DIR")]
    media: Option<PathBuf>,
}

/// Prints a config file.
pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let (dataset, selection) = (arguments.questions).read(arguments.media.as_deref(), terminal)?;
    let (folder, engine) = (
        dataset.media_folder(arguments.media.as_deref())?,
        Engine::new(config.engine.clone())?,
    );
    let counter = terminal.counter("Listening");
    let progress = |done, total| counter.set(done, total, "");
    let Calibration {
        clips,
        voices,
        norms,
    } = calibrate(&engine, &dataset, &selection, &folder, progress)?;
    let file = format!(
        "# Fitted on {voices} clips with a voice.\nversion = {FORMAT_VERSION}\n\n[prosody]\n{}",
        toml::to_string(&norms)?
    );
    terminal.result(
        &json!({ "clips": clips, "voices": voices, "prosody": norms }),
        file.trim_end(),
    )
}

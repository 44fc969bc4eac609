//! `vlrig calibrate`: what counts as a high, loud or fast voice in one dataset.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use vlrig_media::ProsodyNorms;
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
    let names: BTreeSet<_> = selection
        .apply(&dataset)?
        .into_iter()
        .flat_map(|(_, question)| question.media)
        .collect();
    let (counter, mut clips) = (terminal.counter("Listening"), Vec::new());
    for name in &names {
        clips.push(engine.prosody(&engine.open(&folder.locate(name)?)?)?);
        counter.set(clips.len(), names.len(), "");
    }
    let (voices, norms) = (
        clips.iter().filter(|clip| clip.voice).count(),
        ProsodyNorms::fit(&clips),
    );
    if norms == ProsodyNorms::default() {
        bail!(
            "{}: {voices} of its {} clips have a voice, too few or too alike to fit on; give at least ten that differ",
            dataset.path.display(),
            clips.len()
        );
    }
    let file = format!(
        "# Fitted on {voices} clips with a voice.\nversion = {FORMAT_VERSION}\n\n[prosody]\n{}",
        toml::to_string(&norms)?
    );
    terminal.result(
        &json!({ "clips": clips.len(), "voices": voices, "prosody": norms }),
        file.trim_end(),
    )
}

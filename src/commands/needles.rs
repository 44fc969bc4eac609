//! `vlrig needles`: a generated benchmark, for trying evaluation and search without a dataset.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use vlrig_eval::needles::{Kind, Level, Recipe};

use crate::config::{Config, UsageError};
use crate::output::Terminal;

#[derive(Args)]
pub struct Arguments {
    /// The folder to write needles.jsonl and the videos to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How many videos to make
    #[arg(long, value_name = "N", default_value_t = Recipe::default().videos)]
    videos: u32,
    /// The length of each video: at least 10 for each question [default: 900, or 180 with --easy]
    #[arg(long, value_name = "S")]
    seconds: Option<u32>,
    /// How many questions to ask about each video
    #[arg(long, value_name = "N", default_value_t = Recipe::default().questions)]
    questions: u32,
    /// The kinds of question to ask, separated by commas [default: all]
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = kinds())]
    kinds: Vec<Kind>,
    /// Make the easy benchmark: a few marked shots amid plain filler
    #[arg(long, conflicts_with = "kinds")]
    easy: bool,
    /// Videos to cut the filler from [default: drawn scenery]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    footage: Vec<PathBuf>,
}

fn kinds() -> impl TypedValueParser<Value = Kind> {
    let named = |name: String| Kind::ALL.into_iter().find(|kind| kind.name() == name);
    PossibleValuesParser::new(Kind::ALL.map(Kind::name))
        .try_map(move |name| named(name).ok_or("is not a kind of question"))
}

pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let mut recipe = match arguments.easy {
        true => Recipe::easy(),
        false => Recipe::default(),
    };
    if !arguments.kinds.is_empty() {
        recipe.level = Level::Hard(arguments.kinds);
    }
    recipe.videos = arguments.videos;
    recipe.seconds = arguments.seconds.unwrap_or(recipe.seconds);
    recipe.questions = arguments.questions;
    recipe.footage = arguments.footage;
    recipe.seed = config.engine.protocol.seed;
    let made = match recipe.generate(&arguments.out, &terminal.observer()) {
        Err(vlrig_eval::Error::Usage(message)) => return Err(UsageError(message).into()),
        result => result?,
    };
    made.warnings.iter().for_each(|text| terminal.warn(text));
    let object = json!({
        "dataset": made.dataset.to_string_lossy(),
        "videos": Vec::from_iter(made.videos.iter().map(|path| path.to_string_lossy())),
        "subtitles": Vec::from_iter(made.subtitles.iter().map(|path| path.to_string_lossy())),
        "questions": recipe.videos * recipe.questions,
        "seconds": recipe.seconds,
        "seed": recipe.seed,
        "warnings": made.warnings,
    });
    terminal.result(&object, &made.dataset.display().to_string())
}

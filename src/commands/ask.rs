//! `vlrig ask`: one question through one harness.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use vlrig_runtime::{Item, Labelling};

use super::args::last_text;
use super::conversation::{Conversation, Stretch};
use crate::config::{Config, UsageError};
use crate::output::Terminal;

/// Options are lettered A to Z.
const MAX_OPTIONS: usize = 26;

#[derive(Args)]
#[command(override_usage = "vlrig ask [OPTIONS] [MEDIA]... <QUESTION>")]
pub struct Arguments {
    /// Any videos, pictures, sounds and folders of them, and last the question
    #[arg(required = true, value_name = "QUESTION")]
    inputs: Vec<OsString>,
    /// A possible answer; give two or more to make the question multiple-choice
    #[arg(
        long = "option",
        value_name = "TEXT",
        allow_negative_numbers = true,
        help_heading = "Multiple choice"
    )]
    options: Vec<String>,
    /// Makes the options labels of this kind, such as sentiment or intent [default: emotion]
    #[arg(long, value_name = "WORD", requires = "options", value_parser = NonEmptyStringValueParser::new(), help_heading = "Multiple choice")]
    noun: Option<String>,
    /// Makes the options labels, of which to name this many, such as 2 or 1-3 [default: 1]
    #[arg(long, value_name = "COUNT", requires = "options", value_parser = label_count, help_heading = "Multiple choice")]
    labels: Option<(usize, usize)>,
    #[command(flatten)]
    stretch: Stretch,
}

fn label_count(text: &str) -> Result<(usize, usize), &'static str> {
    let (fewest, most) = text.split_once(['-', '–']).unwrap_or((text, text));
    match (fewest.trim().parse(), most.trim().parse()) {
        (Ok(fewest), Ok(most)) if (1..=most).contains(&fewest) => Ok((fewest, most)),
        _ => Err("give a number from 1, or a range such as 1-3"),
    }
}

impl Arguments {
    fn labelling(&self) -> Result<Option<Labelling>, UsageError> {
        let (fewest, most) = self.labels.unwrap_or((1, 1));
        let count = self.options.len();
        if self.labels.is_some() && fewest > count {
            return Err(UsageError(format!(
                "--labels asks for at least {fewest} of {count} options; ask for fewer, or give more"
            )));
        }
        Ok(
            (self.noun.is_some() || self.labels.is_some()).then(|| Labelling {
                noun: self.noun.as_deref().unwrap_or("emotion").to_owned(),
                fewest,
                most: most.min(count),
            }),
        )
    }
}

pub fn run(mut arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let started = Instant::now();
    let question = last_text(&mut arguments.inputs, "question")?;
    if arguments.options.len() > MAX_OPTIONS {
        let count = arguments.options.len();
        return Err(UsageError(format!(
            "{count} options are too many; give at most {MAX_OPTIONS}"
        ))
        .into());
    }
    let labelling = arguments.labelling()?;
    let mut item = Item::new(question, arguments.options, Vec::new());
    item.labelling = labelling;
    let paths = Vec::from_iter(arguments.inputs.into_iter().map(PathBuf::from));
    let mut conversation = Conversation::new(&paths, arguments.stretch, config, terminal)?;
    match conversation.ask(item, started)?.error {
        Some(error) => bail!(error),
        None => Ok(()),
    }
}

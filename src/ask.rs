//! `vlrig ask`: one question through one harness.

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use vlrig_models::Engine;
use vlrig_runtime::{Harness, Item, Outcome, Runner, Status, parse_choice};

use crate::UsageError;
use crate::config::Config;
use crate::terminal::{Terminal, clock};

/// Options are lettered A to Z.
const MOST_OPTIONS: usize = 26;

#[derive(Args)]
#[command(override_usage = "vlrig ask [OPTIONS] [MEDIA]... <QUESTION>")]
pub struct Arguments {
    /// Any videos and pictures, and last the question
    #[arg(required = true, value_name = "QUESTION")]
    inputs: Vec<OsString>,
    /// A possible answer; give two or more to make the question multiple-choice
    #[arg(long = "option", value_name = "TEXT", allow_negative_numbers = true)]
    options: Vec<String>,
}

impl Arguments {
    fn question(&mut self) -> Result<String, UsageError> {
        let last = self.inputs.pop().unwrap_or_default();
        if Path::new(&last).is_file() {
            return Err(UsageError(format!(
                "{} is a file, and the question is missing; put it last, in quotes",
                last.display()
            )));
        }
        if self.options.len() > MOST_OPTIONS {
            return Err(UsageError(format!(
                "{} options are too many; give at most {MOST_OPTIONS}",
                self.options.len()
            )));
        }
        let question = last
            .into_string()
            .ok()
            .filter(|question| !question.trim().is_empty());
        question.ok_or_else(|| {
            UsageError("the question is empty or not UTF-8; put it last, in quotes".into())
        })
    }
}

pub fn run(mut arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let started = Instant::now();
    let question = arguments.question()?;
    let mut settings = config.engine.clone();
    settings.observer = terminal.observer();
    let engine = Engine::new(settings)?;
    let harness = Harness::load(&config.harness).map_err(harness_error)?;
    let runner = Runner::new(
        engine.clone(),
        harness,
        &config.params,
        config.limits.clone(),
    )
    .map_err(harness_error)?;
    let media = arguments
        .inputs
        .iter()
        .map(|path| engine.open(Path::new(path)))
        .collect::<Result<_, _>>()?;
    let item = Item::new(question, arguments.options, media);

    let outcome = runner.answer(&item);
    let warnings: Vec<_> = item
        .media
        .iter()
        .flat_map(|source| source.media().warnings())
        .collect();
    // A refused request is logged, and is also the error if the script did not catch it.
    let repeats_error = |line: &str| {
        line.starts_with("RequestError")
            && outcome
                .error
                .as_ref()
                .is_some_and(|error| error.contains(line))
    };
    outcome
        .logs
        .iter()
        .filter(|line| !repeats_error(line))
        .for_each(|line| terminal.note(line));
    warnings.iter().for_each(|warning| terminal.warn(warning));

    let letter = outcome
        .reply
        .as_deref()
        .and_then(|reply| parse_choice(reply, &item.options));
    let answer = if item.options.is_empty() {
        outcome.reply.clone()
    } else {
        letter.map(String::from)
    };
    if answer.is_none() && outcome.status == Status::Ok {
        terminal.warn("the reply chooses none of the options");
    }
    let mut timings = json!(engine.timings());
    timings["script"] = json!(outcome.script_seconds);
    timings["total"] = json!(started.elapsed().as_secs_f64());
    let object = json!({
        "answer": answer,
        "reply": outcome.reply,
        "status": outcome.status,
        "error": outcome.error,
        "details": outcome.details,
        "calls": outcome.calls,
        "embedded": outcome.embedded,
        "logs": outcome.logs,
        "warnings": warnings,
        "timings": timings,
        "harness": config.harness,
        "model": config.engine.model,
        "device": config.engine.device.to_string(),
    });
    terminal.result(&object, &summary(&outcome, letter, &item.options))?;
    match outcome.error {
        Some(error) => bail!(error),
        None => Ok(()),
    }
}

pub fn harness_error(error: vlrig_runtime::Error) -> anyhow::Error {
    if error.is_usage() {
        UsageError(error.to_string()).into()
    } else {
        error.into()
    }
}

/// The answer, then the times of the frames behind it.
fn summary(outcome: &Outcome, letter: Option<char>, options: &[String]) -> String {
    let Some(reply) = &outcome.reply else {
        return String::new();
    };
    let chosen = ('A'..)
        .zip(options)
        .find(|(candidate, _)| Some(*candidate) == letter);
    let mut text = chosen.map_or_else(
        || reply.clone(),
        |(letter, option)| format!("{letter}. {option}"),
    );
    if let Some(call) = outcome
        .calls
        .iter()
        .rfind(|call| !call.frame_times.is_empty())
    {
        let times: Vec<_> = call.frame_times.iter().copied().map(clock).collect();
        text.push_str(&format!("\nFrames: {}", times.join(", ")));
    }
    text
}

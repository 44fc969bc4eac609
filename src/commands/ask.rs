//! `vlrig ask`: one question through one harness.

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use vlrig_runtime::{Details, Item, Labelling, Outcome, Progress, Status, Watch, chosen_options};

use crate::config::{Config, UsageError};
use crate::output::evidence::Rationale;
use crate::output::format::clock;
use crate::output::{Terminal, trajectory};

/// Options are lettered A to Z.
const MAX_OPTIONS: usize = 26;

#[derive(Args)]
#[command(override_usage = "vlrig ask [OPTIONS] [MEDIA]... <QUESTION>")]
pub struct Arguments {
    /// Any videos, pictures and sounds, and last the question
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

    fn question(&mut self) -> Result<String, UsageError> {
        let last = self.inputs.pop().unwrap_or_default();
        if Path::new(&last).is_file() {
            return Err(UsageError(format!(
                "{} is a file, and the question is missing; put it last, in quotes",
                last.display()
            )));
        }
        if self.options.len() > MAX_OPTIONS {
            return Err(UsageError(format!(
                "{} options are too many; give at most {MAX_OPTIONS}",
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
    let labelling = arguments.labelling()?;
    let runner = config.runner([], terminal.observer())?;
    let engine = runner.engine();
    let media = arguments
        .inputs
        .iter()
        .map(|path| engine.open(Path::new(path)))
        .collect::<Result<_, _>>()?;
    let mut item = Item::new(question, arguments.options, media);
    item.labelling = labelling;

    let watch = Watch {
        observer: &|progress| {
            if let Progress::Stepped(step) = progress
                && let Some(line) = trajectory::line(step)
            {
                terminal.note(&line);
            }
        },
        cancellation: None,
    };
    let outcome = runner.answer_watched(&item, &watch);
    let details = Details::of(&outcome.details);
    for line in trajectory::withheld(&details) {
        terminal.note(&line);
    }
    let warnings: Vec<_> = item
        .media
        .iter()
        .flat_map(|source| source.media().warnings())
        .collect();
    // A refused request is logged, and is also the error if the script did not catch it.
    let repeats_error = |line: &str| {
        let refusal = line
            .strip_prefix("RequestError: ")
            .zip(outcome.error.as_ref());
        refusal.is_some_and(|(reason, error)| error.contains(reason))
    };
    outcome
        .trace
        .logs()
        .filter(|line| !repeats_error(line))
        .for_each(|line| terminal.note(line));
    warnings.iter().for_each(|warning| terminal.warn(warning));

    let chosen = chosen_options(outcome.reply.as_deref().unwrap_or_default(), &item);
    let rationale = Rationale::of(details);
    let (answer, labels): (_, Vec<_>) = if item.options.is_empty() {
        (outcome.reply.clone(), rationale.labels.iter().collect())
    } else {
        let letter = chosen.first().map(|(letter, _)| letter.to_string());
        (letter, chosen.iter().map(|(_, option)| *option).collect())
    };
    if answer.is_none() && outcome.status == Status::Ok {
        terminal.warn("the reply chooses none of the options");
    }
    if chosen.is_empty() && outcome.is_truncated() {
        terminal.warn("the reply was cut at the token limit; raise --max-tokens");
    }
    let mut timings = json!(engine.timings());
    timings["script"] = json!(outcome.script_seconds);
    timings["total"] = json!(started.elapsed().as_secs_f64());
    let mut object = json!({
        "answer": answer,
        "labels": labels,
        "reply": outcome.reply,
        "status": outcome.status,
        "error": outcome.error,
        "details": outcome.details,
    });
    let rest = json!({
        "warnings": warnings,
        "timings": timings,
        "harness": config.harness,
        "model": engine.settings().model(),
        "device": config.engine.device.to_string(),
    });
    for part in [json!(outcome.trace), rest] {
        for (key, value) in part.as_object().into_iter().flatten() {
            object[key] = value.clone();
        }
    }
    terminal.result(&object, &summary(&outcome, &chosen, &rationale))?;
    match outcome.error {
        Some(error) => bail!(error),
        None => Ok(()),
    }
}

/// The answer, the times of the frames behind it, and any evidence.
fn summary(outcome: &Outcome, chosen: &[(char, &String)], rationale: &Rationale) -> String {
    let Some(reply) = &outcome.reply else {
        return String::new();
    };
    let named = chosen
        .iter()
        .map(|(letter, option)| format!("{letter}. {option}"));
    let mut text = named
        .reduce(|all, next| format!("{all}, {next}"))
        .unwrap_or_else(|| reply.clone());
    if let Some(call) = outcome
        .trace
        .calls()
        .rfind(|call| !call.frame_times.is_empty())
    {
        let times: Vec<_> = call.frame_times.iter().copied().map(clock).collect();
        text.push_str(&format!("\nFrames: {}", times.join(", ")));
    }
    [vec![text], rationale.paragraphs()].concat().join("\n\n")
}

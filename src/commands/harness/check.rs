//! `vlrig harness check`: loads a harness, and asks it one question whose answer is known.

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use vlrig_eval::{Answer, needles};
use vlrig_runtime::{Runner, parse_choice};

use crate::config::Config;
use crate::output::Terminal;

#[derive(Args)]
pub struct Arguments {
    /// A .js file, a folder that holds harness.js, or a built-in
    path: String,
    /// What the trial question is about; none only loads the harness, and needs no model
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    sample: Sample,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Sample {
    #[default]
    Video,
    Picture,
    None,
}

pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    let engine = config.open_engine([], terminal.observer())?;
    let runner = config.runner_on(&engine, &arguments.path, &config.params)?;

    let files = Vec::from_iter(runner.harness().files().map(|(name, _)| name));
    let params = runner.params().iter();
    let params = Vec::from_iter(params.map(|(name, value)| format!("{name}={value}")));
    let mut lines = vec![
        format!("Loads:   {}", files.join(", ")),
        match params.is_empty() {
            true => "Params:  none".into(),
            false => format!("Params:  {}", params.join(", ")),
        },
    ];
    let mut object = json!({
        "name": runner.harness().name(),
        "files": files,
        "params": runner.params(),
        "trial": null,
    });
    if arguments.sample != Sample::None {
        object["trial"] = trial(&runner, arguments.sample, &mut lines, terminal)?;
    }
    terminal.result(&object, &lines.join("\n"))?;
    match object["trial"]["error"].as_str() {
        Some(error) => bail!("{error}"),
        None => Ok(()),
    }
}

/// A wrong answer is reported and is no failure: it may be the model's.
fn trial(
    runner: &Runner,
    sample: Sample,
    lines: &mut Vec<String>,
    terminal: &Terminal,
) -> Result<Value> {
    // The folder must outlive the question, since frames are decoded only when a model needs them.
    let folder = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?;
    let as_picture = sample == Sample::Picture;
    let (question, item) = needles::sample_item(runner.engine(), as_picture, folder.path())?;
    let outcome = runner.answer(&item);
    outcome.trace.logs().for_each(|line| terminal.note(line));

    let right = question.answer_text();
    lines.push(format!("Asked:   {}", item.question));
    let chosen = (outcome.reply.as_ref()).and_then(|reply| parse_choice(reply, &item.options));
    let correct = chosen.map(Answer::Choice) == Some(question.answer);
    if let Some(reply) = &outcome.reply {
        let verdict = match chosen {
            Some(_) if correct => "which is right".into(),
            Some(letter) => format!("which chooses {letter}; the answer is {right}"),
            None => "which chooses none of the options, and so would score 0".into(),
        };
        lines.push(format!("Replied: {reply:?}, {verdict}"));
        let tokens: usize = outcome.trace.calls().map(|call| call.prompt_tokens).sum();
        lines.push(format!(
            "Calls:   {}, with {tokens} prompt tokens",
            outcome.trace.calls().count()
        ));
    }
    let mut object = json!({
        "question": item.question,
        "options": item.options,
        "answer": chosen,
        "correct": correct,
    });
    if let (Value::Object(object), Value::Object(outcome)) = (&mut object, json!(outcome)) {
        object.extend(outcome);
    }
    Ok(object)
}

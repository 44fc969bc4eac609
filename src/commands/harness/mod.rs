//! `vlrig harness`: reading the built-in harnesses and their API, and starting one's own.

mod check;
mod new;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use vlrig_runtime::{HOST_API_TYPES, Harness};

use crate::config::Config;
use crate::output::Terminal;

#[derive(Subcommand)]
pub enum Command {
    /// List the built-in harnesses
    List,
    /// Print a harness's source
    Show {
        /// A built-in harness, a .js file, or a folder that holds harness.js
        name: String,
    },
    /// Print the host API as TypeScript declarations
    Api,
    /// Start a harness in a new folder, with types for an editor
    New(new::Arguments),
    /// Load a harness, and try it on a sample question
    Check(check::Arguments),
}

pub fn run(command: Command, config: &Config, terminal: &Terminal) -> Result<()> {
    match command {
        Command::New(arguments) => new::run(arguments, terminal),
        Command::Check(arguments) => check::run(arguments, config, terminal),
        Command::List => {
            let built_ins = Harness::built_ins();
            let width = built_ins
                .iter()
                .map(|(name, _)| name.len())
                .max()
                .unwrap_or(0);
            let lines: Vec<_> = built_ins
                .iter()
                .map(|(name, about)| format!("{name:width$}  {about}"))
                .collect();
            let entries: Vec<_> = built_ins
                .iter()
                .map(|(name, about)| json!({"name": name, "description": about}))
                .collect();
            terminal.result(&json!({"harnesses": entries}), &lines.join("\n"))
        }
        Command::Show { name } => {
            let harness = Harness::load(&name)?;
            let files: Vec<_> = harness.files().collect();
            let text = match files[..] {
                [(_, source)] => source.to_string(),
                _ => files
                    .iter()
                    .map(|(file, source)| format!("// {file}\n{source}\n"))
                    .collect(),
            };
            let files: serde_json::Map<_, _> = files
                .iter()
                .map(|(file, source)| (file.to_string(), json!(source)))
                .collect();
            terminal.result(
                &json!({"name": harness.name(), "files": files}),
                text.trim_end(),
            )
        }
        Command::Api => {
            terminal.result(&json!({"types": HOST_API_TYPES}), HOST_API_TYPES.trim_end())
        }
    }
}

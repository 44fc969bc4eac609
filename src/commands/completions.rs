//! `vlrig completions`: a script that teaches a shell the commands and their flags.

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use super::Cli;
use crate::output::Terminal;

#[derive(Args)]
pub struct Arguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments, terminal: &Terminal) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "vlrig", &mut script);
    let script = String::from_utf8(script)?;
    terminal.result(&json!({"script": script}), script.trim_end())
}

//! The command line: parse, call a crate, print.
//!
//! `config` resolves the settings, `commands` calls the crates, and `output` prints what they return.

mod commands;
mod config;
mod output;

use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;

use crate::commands::Cli;
use crate::config::{UsageError, allocator, signals};
use crate::output::{Terminal, logging};

fn main() -> ExitCode {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|argument| argument == vlrig_runtime::SANDBOX_ARGUMENT)
    {
        return vlrig_runtime::sandbox_main();
    }
    allocator::keep_freed_memory();
    signals::handle_as_pid_1();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // A bad value takes one line, as it does in a config file.
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let text = error.to_string();
            eprintln!("{}", text.rsplit_once("\n\n").map_or(&*text, |it| it.0));
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    let terminal = Terminal::new(cli.json);
    logging::start(cli.verbose, &terminal);
    match cli.run(&terminal) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal.error(&format!("{error:#}"));
            ExitCode::from(if is_usage(&error) { 2 } else { 1 })
        }
    }
}

fn is_usage(error: &anyhow::Error) -> bool {
    error.is::<UsageError>()
        || error
            .downcast_ref()
            .is_some_and(vlrig_runtime::Error::is_usage)
        || matches!(error.downcast_ref(), Some(vlrig_eval::Error::Usage(_)))
}

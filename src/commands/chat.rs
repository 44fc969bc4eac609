//! `vlrig chat`: one question after another about the same media.

use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::Args;
use vlrig_runtime::Item;

use super::conversation::{Conversation, Stretch};
use crate::config::Config;
use crate::output::Terminal;

#[derive(Args)]
#[command(
    after_help = "Each line of standard input is a question. /new forgets the conversation, and /quit or Ctrl-D ends it."
)]
pub struct Arguments {
    /// Any videos, pictures, sounds and folders of them
    media: Vec<PathBuf>,
    #[command(flatten)]
    stretch: Stretch,
}

pub fn run(
    Arguments { media, stretch }: Arguments,
    config: &Config,
    terminal: &Terminal,
) -> Result<()> {
    let mut conversation = Conversation::new(&media, stretch, config, terminal)?;
    let (is_typed, mut lines, mut unanswered) = (
        io::stdin().is_terminal(),
        io::stdin().lock().split(b'\n'),
        0,
    );
    if is_typed {
        terminal
            .note("Ask a question. /new forgets the conversation, and /quit or Ctrl-D ends it.");
    }
    loop {
        if is_typed {
            eprint!("> ");
        }
        let Some(line) = lines.next().transpose().context("cannot read a question")? else {
            break;
        };
        match String::from_utf8_lossy(&line)
            .trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
        {
            "" => {}
            "/quit" => break,
            "/new" => conversation.history.clear(),
            question => {
                let item = Item::new(question, Vec::new(), Vec::new());
                if let Some(error) = conversation.ask(item, Instant::now())?.error {
                    terminal.error(&error);
                    unanswered += 1;
                }
            }
        }
    }
    if unanswered > 0 {
        bail!("{unanswered} of the questions were not answered");
    }
    Ok(())
}

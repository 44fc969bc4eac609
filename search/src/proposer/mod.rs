//! Where edits come from. Proposers are asked between evaluations, never while a question is answered.

pub mod chat;
mod command;
pub mod variations;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vlrig_eval::{Error, Result};
use vlrig_providers::Client;

use crate::brief::Brief;
use crate::settings::Settings;
use crate::source::Source;

pub enum Proposer {
    /// Needs no brief, and repairs nothing.
    Variations,
    Command(command::Command),
    Chat(Box<chat::Chat>),
}

/// One request to a proposer and all that came of it. The archive stores it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Exchange {
    pub proposer: String,
    /// Each text that it was given, by its path; a picture is only named.
    pub shown: Vec<(String, String)>,
    /// A model's reply, or the end of a command's output.
    pub said: String,
    pub tokens: u64,
    pub proposals: Vec<Proposal>,
    pub problem: Option<String>,
    /// Why the search should end after this generation.
    pub stop: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Proposal {
    pub name: String,
    pub hypothesis: String,
    /// The leader, if not given.
    pub parent: Option<String>,
    /// These replace the parent's files of the same paths.
    pub files: Source,
    /// Whether the files are a whole harness, which takes nothing from its parent and keeps no scope.
    pub whole: bool,
    /// What was wrong with how it was handed in.
    pub defect: Option<String>,
}

impl Proposer {
    pub fn new(settings: &Settings) -> Result<Self> {
        let timeout = Duration::from_secs(settings.proposer_timeout.get().into());
        Ok(match (&settings.proposer, &settings.proposer_command) {
            (Some(name), _) => Self::Chat(Box::new(chat::Chat {
                name: name.clone(),
                client: Client::from_env(name, timeout).map_err(Error::Usage)?,
                reply_tokens: settings.reply_tokens.get() as usize,
                budget: settings.proposer_budget,
            })),
            (None, Some(line)) => Self::Command(command::Command {
                line: line.clone(),
                timeout,
            }),
            (None, None) => Self::Variations,
        })
    }

    /// An `Err` is for what no later request could get past. `spent` counts the tokens so far.
    pub fn ask(&self, brief: &Brief, spent: u64) -> Result<Exchange> {
        let exchange = match self {
            Self::Variations => Exchange::default(),
            Self::Command(command) => command.ask(brief)?,
            Self::Chat(chat) => chat.ask(brief, spent)?,
        };
        Ok(Exchange {
            shown: brief.texts(),
            ..exchange
        })
    }
}

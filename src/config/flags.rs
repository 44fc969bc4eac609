//! The flags that all commands share, and the settings that the command line itself declares.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde::Deserialize;
use serde_json::Value;
use vlrig_models::{Role, Settings};

/// What the merged tables are read into, and the flags then update. `--help` keeps this order.
#[derive(Args, Deserialize)]
pub struct Declared {
    /// A TOML file of settings, which flags override
    #[arg(long, value_name = "FILE", help_heading = "Configuration")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// A published protocol to take the defaults from: long-video-paper, emotion-paper, intent-paper or agent-paper
    #[arg(long, value_name = "NAME", help_heading = "Configuration")]
    preset: Option<String>,
    /// A PEFT LoRA adapter for --model or, without that, for the base that it names
    #[arg(long, help_heading = "Models", display_order = usize::MAX)]
    pub adapter: Option<String>,
    /// A built-in harness, a .js file, or a folder that holds harness.js
    #[arg(long, help_heading = "Harness")]
    pub harness: String,
    /// A folder of pages and pictures to search in place of the web
    #[arg(long, value_name = "DIR", help_heading = "Harness")]
    pub corpus: Option<PathBuf>,
    #[command(flatten)]
    #[serde(skip)]
    pub engine: Settings,
    /// Neither read nor write the cache on disk
    #[arg(long, action = ArgAction::Set, num_args = 0, default_missing_value = "true")]
    #[arg(help_heading = "Device and cache")]
    pub no_cache: bool,
    /// Set one of the harness's parameters
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    #[arg(help_heading = "Harness")]
    #[serde(skip)]
    pub params: Vec<(String, String)>,
    // These two stay untyped, so that an error in them does not repeat a line that holds a secret.
    #[arg(skip)]
    pub web: BTreeMap<String, Value>,
    #[arg(skip)]
    pub search: BTreeMap<String, Value>,
}

fn name_and_value(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

/// The shared flags as they were given, to be applied once the tables beneath them are read.
pub struct Flags(ArgMatches);

impl Flags {
    pub fn get<T: Clone + Send + Sync + 'static>(&self, key: &str) -> Option<T> {
        self.0.get_one(key).cloned()
    }

    pub fn apply_to(&self, declared: &mut Declared) -> Result<(), clap::Error> {
        for &role in Role::ALL {
            if let Some(name) = self.get::<String>(role.key()) {
                declared.engine.set_model(role, name);
            }
        }
        declared.update_from_arg_matches(&self.0)
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        let models = Role::ALL.iter().map(|role| {
            // clap takes only names that live as long as the program.
            Arg::new(role.key())
                .long(role.flag().leak().trim_start_matches('-'))
                .value_name("MODEL")
                .help(role.help())
                .help_heading("Models")
        });
        // "For update" makes every flag optional.
        (Declared::augment_args_for_update(command).args(models)).mut_args(|flag| flag.global(true))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}

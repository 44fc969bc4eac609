//! Runs harnesses: JavaScript programs that decide what a model sees and is asked.
//!
//! A [`Runner`] answers [`Item`]s with one [`Harness`]. Scripts run on QuickJS in child processes,
//! which hold only handles and can be killed. Every request they make comes back to this process,
//! which checks it against the [`Limits`], passes it to the engine and records it in the
//! [`Outcome`].
//!
//! The children are the running executable, so its `main` must begin like this:
//!
//! ```no_run
//! use std::process::ExitCode;
//!
//! fn main() -> ExitCode {
//!     if std::env::args_os().nth(1).is_some_and(|first| first == vlrig_runtime::SANDBOX_ARGUMENT) {
//!         return vlrig_runtime::sandbox_main();
//!     }
//!     ExitCode::SUCCESS
//! }
//! ```

mod background;
mod chatting;
mod choice;
mod code;
mod cpu_time;
mod diagnostic;
mod embedded;
mod error;
mod handles;
mod harness;
mod hearing;
mod host;
mod item;
mod label_spelling;
mod labels;
mod limits;
mod model;
mod modules;
mod oracle;
mod outcome;
mod params;
mod perception;
mod prompting;
mod prose;
mod protocol;
mod runner;
mod sandbox;
mod steps;
mod supervisor;
mod watch;
mod web;
mod worker;

pub use choice::parse_choice;
pub use error::Error;
pub use harness::Harness;
pub use item::{Item, Labelling};
pub use label_spelling::normal_label;
pub use labels::{lists_labels, parse_labels};
pub use limits::Limits;
pub use model::{Answered, Model};
pub use outcome::{Call, EmbedCount, Heard, Hearing, Outcome, Phase, Status};
pub use perception::Perceived;
pub use runner::{Ingested, Runner};
pub use sandbox::{SANDBOX_ARGUMENT, sandbox_main};
pub use steps::Step;
pub use watch::{Progress, Watch};
pub use web::WebCall;

pub use vlrig_providers as hosted; // TEMP
pub use vlrig_web::{WebSettings, check_web}; // TEMP

/// The documented TypeScript declarations of the module `"vlrig"`.
pub const HOST_API_TYPES: &str = include_str!("../../programs/vlrig.d.ts");

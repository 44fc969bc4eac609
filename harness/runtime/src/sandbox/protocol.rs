//! What the host and a sandbox say to each other, one line of JSON at a time.
//!
//! They take turns. The sandbox opens with [`GREETING`]; the host sends a [`Job`]; the sandbox
//! sends [`Message`]s, each answered before the next, until `Done` or `Stopped`. After `Done` it
//! waits for another job. Each of the host's lines begins with the CPU time that the script has left,
//! and each of the sandbox's with what it has used since. `programs/host/` is the script's side of this.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::program::modules::Modules;

/// Names the version, in case the executable was replaced while the host ran.
pub const GREETING: &str = concat!("vlrig sandbox ", env!("CARGO_PKG_VERSION"));

/// The longest line that a sandbox may send, in bytes.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub modules: Modules,
    /// For `start` in `programs/host/main.js`.
    pub input: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// A call that returns at once. The answer is its result.
    Ask(Request),
    /// Everything that the script is waiting for. The answer has an `Ok` or an `Err` for each.
    Calls(Vec<Request>),
    Done(Value),
    Stopped {
        cause: StopReason,
        stack: String,
    },
}

/// A script's use of a host call.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub name: String,
    /// JSON, which is parsed straight into the type that the name calls for.
    pub args: String,
    /// Where the script made the call.
    pub stack: Option<String>,
}

/// Why a sandbox gave up on its script.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Threw(String),
    UnhandledRejection(String),
    NeverSettles,
    OutOfTime,
    OutOfMemory,
    MessageTooLong,
    ImportRefused {
        importer: String,
        specifier: String,
        reason: String,
    },
}

/// A line of either side, with its newline.
pub fn timed_line(time: Duration, json: &str) -> String {
    format!("{} {json}\n", time.as_micros())
}

pub fn parse_timed_line(line: &str) -> Option<(Duration, &str)> {
    let (micros, json) = line.split_once(' ')?;
    Some((Duration::from_micros(micros.parse().ok()?), json))
}

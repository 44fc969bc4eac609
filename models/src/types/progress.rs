//! How the engine reports slow work and trouble that it can go on from.

use std::sync::Arc;

/// Receives events, on any thread.
pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A task begins with `done == 0` and ends with `done == total`.
    Progress {
        task: &'a str,
        done: u64,
        total: u64,
        unit: Unit,
    },
    Warning(&'a str),
    /// A choice that was made for the user.
    Note(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    Bytes,
    Images,
    /// Of a recording.
    Seconds,
    /// Of setting up a device.
    Stages,
}

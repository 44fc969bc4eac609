//! The script thread's line to the host, and the deadline that arrives on it.

use std::cell::Cell;
use std::io::{self, Write};
use std::process;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use crate::protocol::{self, Cause, Message};

/// Nothing here fails: once the host has gone there is nobody to tell, and the process ends.
pub struct Link {
    lines: Receiver<String>,
    deadline: Cell<Instant>,
}

impl Link {
    pub fn new(lines: Receiver<String>) -> Self {
        Self {
            lines,
            deadline: Cell::new(Instant::now()),
        }
    }

    pub fn send(&self, line: &str) {
        let mut host = io::stdout().lock();
        if writeln!(host, "{line}")
            .and_then(|()| host.flush())
            .is_err()
        {
            process::exit(0);
        }
    }

    pub fn receive(&self) -> String {
        let line = self.lines.recv().unwrap_or_default();
        let Some((time_left, json)) = protocol::parse_timed_line(&line) else {
            process::exit(0)
        };
        self.deadline.set(Instant::now() + time_left);
        json.to_owned()
    }

    pub fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline.get()
    }

    /// Reports why the script cannot go on, and ends the process: no `catch` or `finally` runs.
    pub fn stop(&self, cause: Cause, stack: String) -> ! {
        self.send(&serde_json::json!(Message::Stopped { cause, stack }).to_string());
        process::exit(0)
    }
}

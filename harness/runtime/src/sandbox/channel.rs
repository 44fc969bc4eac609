//! The script thread's line to the host, and the deadline that arrives on it.
//!
//! All times are CPU time. Each line from the host says how much is left, and each line to it how
//! much was used since.

use std::cell::Cell;
use std::io::{self, Write};
use std::process;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use super::cpu_time;
use super::protocol::{self, Message, StopReason};

/// How long a script that is out of time gets to say where it was, before the system ends it.
const GRACE: Duration = Duration::from_millis(250);

/// Nothing here fails: once the host has gone there is nobody to tell, and the process ends.
pub struct Channel {
    lines: Receiver<String>,
    resumed: Cell<Duration>,
    deadline: Cell<Duration>,
}

impl Channel {
    pub fn new(lines: Receiver<String>) -> Self {
        Self {
            lines,
            resumed: Cell::default(),
            deadline: Cell::default(),
        }
    }

    pub fn send(&self, line: &str) {
        let used = cpu_time::of_process().saturating_sub(self.resumed.get());
        let mut host = io::stdout().lock();
        if host
            .write_all(protocol::timed_line(used, line).as_bytes())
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
        self.resumed.set(cpu_time::of_process());
        self.deadline.set(self.resumed.get() + time_left);
        // Some native functions never look at the deadline.
        cpu_time::end_process_after(time_left + GRACE);
        json.to_owned()
    }

    pub fn is_overdue(&self) -> bool {
        cpu_time::of_process() >= self.deadline.get()
    }

    /// Reports why the script cannot go on, and ends the process: no `catch` or `finally` runs.
    pub fn stop(&self, cause: StopReason, stack: String) -> ! {
        self.send(&serde_json::json!(Message::Stopped { cause, stack }).to_string());
        process::exit(0)
    }
}

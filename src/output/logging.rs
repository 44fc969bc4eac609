//! Prints the crates' `tracing` spans and events to standard error, as `-v` and `RUST_LOG` ask.

use std::{env, io};

use tracing_subscriber::filter::{EnvFilter, filter_fn};
use tracing_subscriber::fmt::{self, format::FmtSpan};
use tracing_subscriber::layer::SubscriberExt;

use super::Terminal;

/// Every target in the workspace begins with this.
const OWN_TARGETS: &str = "vlrig";

/// Unless something is asked for, this installs no subscriber, and so every span is disabled.
pub fn start(verbosity: u8, terminal: &Terminal) {
    let mut directives = match verbosity {
        0 => String::new(),
        1 => format!("{OWN_TARGETS}=debug,"),
        _ => format!("{OWN_TARGETS}=trace,"),
    };
    directives += &env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    if directives.is_empty() {
        return;
    }
    let terminal = terminal.clone();
    let lines = fmt::layer()
        .with_writer(move || Notes(terminal.clone()))
        .with_ansi(false)
        .with_target(false)
        .with_timer(fmt::time::uptime())
        .with_span_events(FmtSpan::CLOSE);
    let subscriber = tracing_subscriber::registry()
        .with(lines)
        .with(EnvFilter::new(directives))
        // Other crates log whole URLs and headers, which can hold credentials.
        .with(filter_fn(|site| site.target().starts_with(OWN_TARGETS)));
    _ = tracing::subscriber::set_global_default(subscriber);
}

/// Prints above the progress bars. The subscriber writes each line whole.
struct Notes(Terminal);

impl io::Write for Notes {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.note(String::from_utf8_lossy(line).trim_end());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

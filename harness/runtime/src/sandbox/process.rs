//! A sandbox process, as the host sees it.
//!
//! Starting one loads all of the executable's libraries, which takes far longer than a typical
//! script, so one that has finished its job cleanly is used again.

use std::env;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::SANDBOX_ARGUMENT;
use super::protocol::{self, GREETING, MAX_MESSAGE_BYTES};
use crate::error::Fault;

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A message, and the time before it.
const MAX_LINE_BYTES: usize = MAX_MESSAGE_BYTES + 32;

/// How often a wait for the script looks at its token, since a socket's read cannot be woken.
const POLL: Duration = Duration::from_millis(200);

/// The only variables that a sandbox inherits: without them it might not find its libraries.
const LOADER_VARIABLES: [&str; 3] = [
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "DYLD_FALLBACK_LIBRARY_PATH",
];

/// Dropping it kills the process and waits for it.
pub struct Sandbox {
    child: Child,
    /// The child's standard input and output. A socket pair, as a pipe cannot time out.
    line: BufReader<UnixStream>,
}

/// Why no message came.
pub enum ChannelError {
    Stalled,
    TooLong,
    Closed,
    Cancelled,
}

impl Sandbox {
    pub fn start(heap_bytes: usize) -> Result<Self, Fault> {
        let failed = |problem: &dyn std::fmt::Display| {
            Fault::System(format!("cannot start the script sandbox: {problem}"))
        };
        // Otherwise a `main` that forgot the sandbox would start copies of itself without end.
        if env::args_os()
            .nth(1)
            .is_some_and(|first| first == SANDBOX_ARGUMENT)
        {
            return Err(failed(
                &"main must call sandbox_main when given SANDBOX_ARGUMENT",
            ));
        }
        let mut sandbox = Self::spawn(heap_bytes).map_err(|error| failed(&error))?;
        match sandbox.receive(START_TIMEOUT, &CancellationToken::new()) {
            Ok((_, line)) if line == GREETING => Ok(sandbox),
            _ => Err(failed(&format_args!(
                "it did not report in ({})",
                sandbox.end().1
            ))),
        }
    }

    fn spawn(heap_bytes: usize) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let inherited = LOADER_VARIABLES.map(|name| Some((name, env::var_os(name)?)));
        let child = Command::new(executable())
            .args([SANDBOX_ARGUMENT, &heap_bytes.to_string()])
            .env_clear()
            .envs(inherited.into_iter().flatten())
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::piped())
            .spawn()?;
        Ok(Self {
            child,
            line: BufReader::new(ours),
        })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn send(&mut self, time_left: Duration, json: &str) -> Result<(), ChannelError> {
        let line = protocol::timed_line(time_left, json);
        self.line
            .get_mut()
            .write_all(line.as_bytes())
            .map_err(|_| ChannelError::Closed)
    }

    /// The next message, and the CPU time that the script took for it. `timeout` is spent a poll
    /// at a time, so a pause of the whole command costs at most one.
    pub fn receive(
        &mut self,
        mut timeout: Duration,
        cancellation: &CancellationToken,
    ) -> Result<(Duration, String), ChannelError> {
        let mut line = Vec::new();
        loop {
            timeout = timeout.checked_sub(POLL).ok_or(ChannelError::Stalled)?;
            self.line
                .get_ref()
                .set_read_timeout(Some(POLL))
                .map_err(|_| ChannelError::Closed)?;
            let room = (MAX_LINE_BYTES + 1 - line.len()) as u64;
            match self.line.by_ref().take(room).read_until(b'\n', &mut line) {
                Ok(_) if line.pop_if(|last| *last == b'\n').is_some() => {
                    let line = String::from_utf8_lossy(&line);
                    let (used, json) =
                        protocol::parse_timed_line(&line).ok_or(ChannelError::Closed)?;
                    return Ok((used, json.into()));
                }
                Ok(_) if line.len() > MAX_LINE_BYTES => return Err(ChannelError::TooLong),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
                _ => return Err(ChannelError::Closed),
            }
            if cancellation.is_cancelled() {
                return Err(ChannelError::Cancelled);
            }
        }
    }

    /// Explains a process that went away in the middle of a job. `None` if its time ran out.
    pub fn exit_fault(&mut self) -> Option<Fault> {
        Some(match self.end() {
            (Some(libc::SIGPROF), _) => return None,
            (
                Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE | libc::SIGABRT),
                how,
            ) => Fault::Script(format!("the script crashed its sandbox ({how})")),
            (_, how) => Fault::System(format!(
                "the script's sandbox was ended from outside ({how})"
            )),
        })
    }

    /// Ends the process if it has not ended. Gives the fatal signal and an account in words.
    fn end(&mut self) -> (Option<i32>, String) {
        _ = self.child.kill();
        let status = match self.child.wait() {
            Ok(status) => status,
            Err(error) => return (None, error.to_string()),
        };
        let mut said = String::new();
        if let Some(stderr) = self.child.stderr.take() {
            _ = stderr.take(2000).read_to_string(&mut said);
        }
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let how = if said.is_empty() {
            status.to_string()
        } else {
            format!("{status}: {said}")
        };
        (status.signal(), how)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}

fn executable() -> PathBuf {
    // Linux still has the running image after a rebuild or an upgrade has replaced its file.
    env::current_exe()
        .ok()
        .filter(|path| path.exists())
        .unwrap_or_else(|| "/proc/self/exe".into())
}

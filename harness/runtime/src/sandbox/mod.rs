//! The child process in which scripts run. `process` is the host's handle on one and `protocol` what
//! the two say to each other; the rest runs in the child.
//!
//! There, one thread runs scripts. The main thread only reads from the host, so it sees the line
//! close however the host ends and whatever the script is doing, and then ends the process.

mod bytecode;
mod channel;
pub mod cpu_time;
mod heap;
mod process;
pub mod protocol;
mod rlimits;
mod script;
mod signals;

use std::io::{self, BufRead};
use std::process::ExitCode;
use std::sync::mpsc;
use std::{env, panic, thread};

pub use self::process::{ChannelError, Sandbox};

/// The first argument with which the host starts its own executable as a sandbox.
pub const SANDBOX_ARGUMENT: &str = "__sandbox";

/// The `main` of a sandbox process. It returns when the host has gone.
pub fn sandbox_main() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> io::Result<()> {
    let heap_bytes = env::args_os()
        .nth(2)
        .and_then(|bytes| bytes.to_str()?.parse().ok())
        .ok_or_else(|| io::Error::other("the sandbox is for vlrig's own use"))?;
    signals::leave_to_host();
    rlimits::confine(heap_bytes)?;

    // A script thread that died alone would look to the host like an endless loop.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort();
    }));
    let (sender, lines) = mpsc::channel();
    thread::Builder::new()
        .name("script".into())
        .stack_size(script::THREAD_STACK)
        .spawn(move || script::run_jobs(lines, heap_bytes))?;

    for line in io::stdin().lock().lines() {
        if sender.send(line?).is_err() {
            break;
        }
    }
    Ok(())
}

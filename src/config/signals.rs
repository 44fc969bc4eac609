//! What Ctrl-C and SIGTERM do.
//!
//! They end every command but `serve` at once, with no tidying: whatever is stored survives a kill
//! at any point, and each child exits when its line to this process closes.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

static ASKED_TO_STOP: AtomicBool = AtomicBool::new(false);

extern "C" fn exit(signal: libc::c_int) {
    // SAFETY: `_exit` may be called in a signal's handler. The status is the one a shell reports.
    unsafe { libc::_exit(128 + signal) }
}

/// The first process of a container gets only those signals that it has a handler for.
pub fn handle_as_pid_1() {
    if std::process::id() != 1 {
        return;
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let handler = exit as extern "C" fn(libc::c_int) as libc::sighandler_t;
        // SAFETY: the handler only exits, which is safe in any thread at any moment.
        unsafe { libc::signal(signal, handler) };
    }
}

extern "C" fn record(_signal: libc::c_int) {
    ASKED_TO_STOP.store(true, Ordering::Relaxed);
}

/// Has Ctrl-C, SIGTERM and a closed terminal only set [`is_caught`], for an orderly stop.
pub fn catch() {
    let handler = record as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: the handler only stores to an atomic, which is safe in any thread at any moment.
    unsafe {
        libc::signal(libc::SIGINT, handler);
        libc::signal(libc::SIGTERM, handler);
        // Under `nohup` it is ignored, and must stay so.
        if libc::signal(libc::SIGHUP, handler) == libc::SIG_IGN {
            libc::signal(libc::SIGHUP, libc::SIG_IGN);
        }
    }
}

pub fn is_caught() -> bool {
    ASKED_TO_STOP.load(Ordering::Relaxed)
}

/// Ends the process without its exit handlers, which would tear down CUDA's driver and libav under
/// a thread that is still using them.
pub fn exit_now() -> ! {
    // SAFETY: `_exit` takes no pointers and does not return.
    unsafe { libc::_exit(0) }
}

//! Turns Ctrl-C, SIGTERM and a closed terminal into an orderly stop.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

static ASKED_TO_STOP: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_signal: libc::c_int) {
    ASKED_TO_STOP.store(true, Ordering::Relaxed);
}

pub fn catch() {
    let handler = note as extern "C" fn(libc::c_int) as libc::sighandler_t;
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

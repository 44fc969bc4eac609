//! Ctrl-C ends the process at once, with no handler and no tidying: whatever is stored survives a
//! kill at any point, and each child exits when its line to this process closes.
#![allow(unsafe_code)]

extern "C" fn exit(signal: libc::c_int) {
    // SAFETY: `_exit` may be called in a signal's handler. The status is the one a shell reports.
    unsafe { libc::_exit(128 + signal) }
}

/// The first process of a container gets only those signals that it has a handler for.
pub fn obey_as_first_process() {
    if std::process::id() != 1 {
        return;
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let handler = exit as extern "C" fn(libc::c_int) as libc::sighandler_t;
        // SAFETY: the handler only exits, which is safe in any thread at any moment.
        unsafe { libc::signal(signal, handler) };
    }
}

//! The signals that a sandbox leaves to its host.
#![allow(unsafe_code)]

/// A terminal or a service manager signals the sandboxes along with the host. If one ended first,
/// its question would fail before the host had cancelled it. It ends with the host anyway.
pub fn leave_to_host() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

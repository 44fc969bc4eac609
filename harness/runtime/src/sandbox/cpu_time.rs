//! Time on a processor, which neither other work nor a pause adds to.
#![allow(unsafe_code)]

use std::time::Duration;

pub fn of_process() -> Duration {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn of_thread() -> Duration {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a valid `timespec` that outlives the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Has the system end this process with `SIGPROF` once it has used `time` more.
pub fn end_process_after(time: Duration) {
    let timeval = |time: Duration| libc::timeval {
        tv_sec: time.as_secs() as _,
        tv_usec: time.subsec_micros() as _,
    };
    let timer = libc::itimerval {
        it_interval: timeval(Duration::ZERO),
        it_value: timeval(time),
    };
    // SAFETY: `timer` is a valid `itimerval` that outlives the call, and the old value may be null.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}

//! Time on a processor, which neither other work nor a pause adds to.
#![allow(unsafe_code)]

use std::sync::LazyLock;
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

/// Has the system end this process with `SIGPROF` once [`of_process`] has grown by `time`.
pub fn end_process_after(time: Duration) {
    // `setitimer` counts by sampling, and on a busy machine would end a script too early.
    static TIMER: LazyLock<Option<usize>> = LazyLock::new(|| {
        let mut timer = std::ptr::null_mut();
        // SAFETY: a `sigevent` is plain data, and both pointers outlive the call.
        let status = unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGPROF);
            libc::timer_create(libc::CLOCK_PROCESS_CPUTIME_ID, &mut event, &mut timer)
        };
        (status == 0).then_some(timer as usize)
    });
    let timespec = |time: Duration| libc::timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos() as _,
    };
    let setting = libc::itimerspec {
        it_interval: timespec(Duration::ZERO),
        it_value: timespec(time),
    };
    // Without a timer, the host still gives up a sandbox that stays silent.
    if let Some(timer) = *TIMER {
        // SAFETY: the timer is never deleted, `setting` outlives the call, and the old one may be null.
        unsafe { libc::timer_settime(timer as _, 0, &setting, std::ptr::null_mut()) };
    }
}

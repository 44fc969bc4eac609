//! Tunes glibc's allocator.
#![allow(unsafe_code)]

/// Keeps freed tensors' memory for the next ones. By default blocks of this size go back to the
/// kernel at once, and every layer then pays for their page faults again.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only set the allocator's thresholds; the first to the most that it accepts.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
    }
}

/// Has threads share their arenas, unless the user has chosen a number. To be called before the
/// threads start.
///
/// By default there are up to eight arenas a core, and each keeps the most that it ever held. Where
/// any thread may get any request, memory then creeps up until each has met the largest.
pub fn share_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        /// Few enough that running threads seldom meet at an arena's lock.
        const CORES_PER_ARENA: usize = 4;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let arenas = cores.div_ceil(CORES_PER_ARENA) as libc::c_int;
        // SAFETY: this only limits how many more arenas are made.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
    }
}

/// Gives the kernel what is free, so that one large request does not set a server's size for good.
/// It does so at most ten times a second, as the next tensors pay for those pages again.
pub fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::time::Instant;

        use parking_lot::Mutex;

        static LAST: Mutex<Option<Instant>> = Mutex::new(None);
        if let Some(mut last) = LAST.try_lock()
            && last.is_none_or(|last| last.elapsed().as_millis() >= 100)
        {
            // SAFETY: this touches only free memory, under the allocator's own locks.
            unsafe { libc::malloc_trim(0) };
            *last = Some(Instant::now());
        }
    }
}

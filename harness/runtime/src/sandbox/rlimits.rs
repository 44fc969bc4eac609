//! Limits from the operating system, which hold even if QuickJS's own do not.
#![allow(unsafe_code)]

use std::io;

/// Address space for the script's stack, the allocator's arenas and messages in transit.
const HEADROOM: u64 = 512 << 20;

/// Gives up, for good, core dumps, new files and sockets, and most of the address space.
pub fn confine(heap_bytes: usize) -> io::Result<()> {
    if let Some(mapped) = mapped_bytes() {
        // Twice the heap, as growing a block may hold the old and the new one at once.
        let heap = (heap_bytes as u64).saturating_mul(2);
        lower(libc::RLIMIT_AS, (mapped + HEADROOM).saturating_add(heap))?;
    }
    lower(libc::RLIMIT_CORE, 0)?;
    lower(libc::RLIMIT_FSIZE, 0)?;
    lower(libc::RLIMIT_NOFILE, 0)
}

/// What the executable and its libraries take, which is gigabytes with CUDA. Known on Linux only.
fn mapped_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let size = status
        .lines()
        .find_map(|line| line.strip_prefix("VmSize:"))?;
    Some(size.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
}

#[cfg(target_env = "gnu")]
type Resource = libc::__rlimit_resource_t;
#[cfg(not(target_env = "gnu"))]
type Resource = libc::c_int;

/// Lowers a limit to `max`, unless it is lower already, as it may be under a cluster's scheduler.
fn lower(resource: Resource, max: u64) -> io::Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is a valid `rlimit` that outlives the call.
    if unsafe { libc::getrlimit(resource, &mut limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let max = limit.rlim_cur.min(max);
    let limit = libc::rlimit {
        rlim_cur: max,
        rlim_max: max,
    };
    // SAFETY: as above.
    if unsafe { libc::setrlimit(resource, &limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

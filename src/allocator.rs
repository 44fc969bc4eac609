//! Keeps freed tensors' memory for the next ones.
//!
//! By default glibc returns blocks of this size to the kernel at once, and every layer then pays
//! for their page faults again.
#![allow(unsafe_code)]

pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only set the allocator's thresholds; the first to the most that it accepts.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
    }
}

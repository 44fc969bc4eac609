//! Makes `--threads` reach the threads that candle starts for itself.
#![allow(unsafe_code)]

/// candle runs large elementwise operations on a pool of its own, with a thread for each core unless
/// this variable says otherwise. To be called before any thread starts.
pub fn limit_candle(threads: usize) {
    // SAFETY: the process has one thread, so no C library is reading the environment.
    unsafe { std::env::set_var("CANDLE_NUM_THREADS", threads.to_string()) };
}

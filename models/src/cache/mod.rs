//! Stores keyed by content and bounded in bytes.

mod disk;
mod memory;

pub use disk::DiskCache;
pub use memory::MemoryCache;

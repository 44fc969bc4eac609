//! Stores keyed by content and bounded in bytes.

mod disk;
mod memory;
mod upkeep;

pub use disk::{DiskCache, Kind};
pub use memory::MemoryCache;
pub use upkeep::{CacheUsage, cache_usage, trim_cache};

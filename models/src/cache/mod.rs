//! Stores keyed by content and bounded in bytes.

mod disk;
mod large;
mod media;
mod memory;
mod upkeep;

pub use disk::{CacheKind, DiskCache};
pub use media::MediaStore;
pub use memory::MemoryCache;
pub use upkeep::{CacheUsage, cache_usage, trim_cache};

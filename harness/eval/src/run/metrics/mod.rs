//! What is computed from stored runs: one run's summary, and paired comparisons.

mod caveats;
pub(crate) mod compare;
mod pooled;
mod spans;
mod summary;
mod units;

pub use compare::{Comparison, Resampling, compare};
pub use summary::{CostSummary, EvidenceSummary, Share, Summary, Tasks};

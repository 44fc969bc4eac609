//! The engine against transformers, and against itself under batching and caching.

mod batching;
mod caches;
mod parity;
mod replies;
mod support;

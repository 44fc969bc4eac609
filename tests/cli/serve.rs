//! `vlrig serve`, on a free port of loopback.

mod access;
mod client;
mod direct;
mod embeddings;
mod harnesses;
mod kits;
mod lifecycle;
mod limits;
mod media;
mod page;
pub mod rig;

//! Tests through the binary, on tiny random checkpoints unless a test says otherwise.

mod ask;
mod config;
mod frames;
mod harnesses;
mod hub;
mod sandbox;
mod script;
mod support;

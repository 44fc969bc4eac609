//! Tests through the binary, on tiny random checkpoints unless a test says otherwise.

mod ask;
mod config;
mod frames;
mod hub;
mod support;

//! Tests through the binary, on tiny random checkpoints unless a test says otherwise.

mod ask;
mod cache;
mod calibrate;
mod config;
mod emotion;
mod eval;
mod frames;
mod generation;
mod harnesses;
mod hub;
mod long_video;
mod mock;
mod needles;
mod offline;
mod report;
mod sandbox;
mod script;
mod search;
mod sheets;
mod support;
mod transcribe;

//! The engine against transformers, and against itself under batching and caching.

mod adapters;
mod batching;
mod caches;
mod conversations;
mod depth;
#[path = "../../../kernels/tests/kernels/emulator.rs"]
mod emulator;
mod gpu;
mod memory;
mod owlv2;
mod paddle_ocr;
mod parity;
mod quantized;
mod replies;
mod sam;
mod sam3;
mod scene;
mod sentences;
mod sources;
mod speech;
mod streaming;
mod support;
mod tool_schemas;

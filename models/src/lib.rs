//! Checkpoints, preprocessing, architectures and the engine that runs them.
//!
//! An [`Engine`] owns one device, a vision-language model and an embedder. Callers describe work
//! with handles ([`Image`], [`Embeddings`]); pixels are decoded and weights are loaded only when a
//! cache cannot answer.

mod arch;
mod cache;
mod checkpoint;
mod engine;
mod nn;
mod registry;
mod text;
mod types;

pub use cache::{CacheUsage, cache_usage, trim_cache};
pub use checkpoint::{Pulled, pull, with_adapter};
pub use engine::{
    DeviceChoice, DeviceInfo, Embeddings, Engine, Grant, MemoryPlan, Pulse, Refusal, Settings,
    SmallerModels, Ticket, TokenCount, Workload, Writing, plan_memory,
};
pub use types::{
    CameraView, Cue, Delta, DepthMap, DepthScale, Digest, Error, Event, Finish, Generation,
    GroundOptions, Image, Intrinsics, Mapping, Mask, Motion, Object, Objects, Observer, Palette,
    Part, PixelBox, Pose, Request, Result, Role, Sampling, Scores, Segment, Source, SpeechOptions,
    Tiles, Timings, Tool, ToolCall, ToolChoice, Trajectory, Transcript, Turn, Unit, Usage, Word,
};

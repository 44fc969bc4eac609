//! The thread that owns the device, and what runs on it.
//!
//! `plan` divides the device's memory among the models, and `model_pool` its time. Each model has a
//! runner that batches its jobs: `vlm` for a vision-language model, `speech_runner` for a speech
//! model, and `network_runner` for any model that answers in one pass. Tokenising, decoding media
//! and the disk cache are left to the callers' threads.

mod cancellation;
mod device;
mod heartbeat;
mod model_handle;
mod model_pool;
mod network;
mod network_runner;
mod plan;
mod sampling;
mod scheduler;
mod settings;
mod speech_runner;
mod vlm;
mod worker;

pub use cancellation::wait_for;
pub use device::DeviceInfo;
pub use heartbeat::Pulse;
pub use model_handle::ModelHandle;
pub use network::{Network, unbatch};
pub use plan::{Grant, MemoryPlan, Planner, Refusal, plan_memory};
pub use scheduler::Outline;
pub use settings::{ConfigTable, DeviceChoice, Protocol, Settings, SmallerModels};
pub use speech_runner::{SpeechRunner, SpeechSequence, Window};
pub use vlm::{Finished, Generating, Reply, SequenceRequest, SequenceTask, Submission, Vlm};
pub use worker::{JobQueue, Message, Pending, ResultSender, Worker, pending};

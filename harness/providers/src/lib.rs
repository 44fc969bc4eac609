//! Clients for hosted models, over OpenAI's Chat Completions and Responses, and Anthropic's Messages.
//!
//! - [`Client`] sends one [`Message`] and waits for its [`Completion`], as a search's proposer needs.
//! - [`HostedModel`] stands in for a local model: it takes the engine's requests, several at a time.
//! - [`http`] and [`Semaphore`] are what these share with the web tools.
//!
//! Both clients retry a busy server, adapt a request to one that rejects it, and give a model that
//! reasons room to do so. Whatever a server sends is stripped of credentials before it leaves this
//! crate, so callers may print and archive every reply and every error.

#![warn(missing_docs)]

mod adapt;
mod backoff;
mod client;
mod conversation;
mod effort;
mod endpoint;
mod error;
pub mod http;
mod model;
mod rejection;
mod semaphore;
mod signatures;
mod wire;

pub use client::Client;
pub use endpoint::address;
pub use error::{Failure, Refusal};
pub use model::{HostedModel, PendingReply, Reply};
pub use semaphore::{Permit, Semaphore};
pub use signatures::Signatures;
pub use wire::{Completion, Ending, Message, Part};

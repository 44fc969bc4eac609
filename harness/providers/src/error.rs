//! Why a hosted model gave no reply.

use vlrig_models::Error;

/// A request that failed, after any retries.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// Names the server, the problem and the remedy.
    pub message: String,
    /// No later request can work either, until the user acts.
    pub permanent: bool,
    /// Present if the server works, and finds fault with this request.
    pub refusal: Option<Refusal>,
}

/// What is wrong with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is longer than the model's context.
    Overflow,
    /// The server does not take the schema of its reply or of a tool.
    Schema,
    /// A content filter blocked it, or the model declined.
    Content,
}

/// What the user can do, where that depends on what the model is used for.
#[derive(Clone, Copy)]
pub struct Remedies {
    pub timed_out: &'static str,
    pub too_long: &'static str,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            _ if failure.permanent => Self::Checkpoint(failure.message),
            _ if failure.refusal.is_some() => Self::Request(failure.message),
            _ => Self::Service(failure.message),
        }
    }
}

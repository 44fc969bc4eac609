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
    /// The server works, and finds fault with this request.
    pub refused: bool,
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
            _ if failure.refused => Self::Request(failure.message),
            _ => Self::Service(failure.message),
        }
    }
}

//! The ways in which a call can fail.

use std::fmt::Display;
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is one line that names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request cannot be served as it stands, and would fail again.
    #[error("{0}")]
    Request(String),
    /// A model is missing, unsupported or damaged.
    #[error("{0}")]
    Checkpoint(String),
    #[error("{0}")]
    Device(String),
    /// An allocation on the device failed. The engine has tried again before a caller sees this.
    #[error(
        "the GPU ran out of memory, even for this request alone; stop other programs that use it, or lower --frames"
    )]
    OutOfMemory,
    /// A hosted model's service is down.
    #[error("{0}")]
    Service(String),
    #[error("{0}")]
    File(String),
    /// The caller's `CancellationToken` was cancelled.
    #[error("the request was cancelled")]
    Cancelled,
    #[error(transparent)]
    Media(#[from] vlrig_media::Error),
}

impl Error {
    /// Whether the caller is at fault, as opposed to a file, a device or a service.
    pub fn is_request_fault(&self) -> bool {
        matches!(self, Self::Request(_))
    }

    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File(format!("{}: {cause}", path.display()))
    }

    /// `role` is what the model serves as, such as "embedder".
    pub(crate) fn not_numbers(role: &str) -> Self {
        Self::Device(format!(
            "the {role} gave values that are not numbers; check its weights, or try --device cpu"
        ))
    }

    pub(crate) fn damaged(path: &Path, cause: impl Display) -> Self {
        Self::Checkpoint(format!(
            "{}: {cause}; download or copy the file again",
            path.display()
        ))
    }
}

/// Some libraries' errors go on with a backtrace or a dump of their state.
pub(crate) fn first_line(error: &impl Display) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        if vlrig_kernels::is_out_of_memory(&error) {
            return Self::OutOfMemory;
        }
        Self::Device(format!("a tensor operation failed: {}", first_line(&error)))
    }
}

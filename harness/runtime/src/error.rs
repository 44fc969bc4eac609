//! Why a harness could not be set up, and why a script's run ended early.

/// Why a harness could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A bare name that is neither a built-in's nor a folder's.
    #[error("{0}")]
    UnknownName(String),
    /// A path that does not lead to a readable harness.
    #[error("{0}")]
    Load(String),
    /// The folder of a new harness cannot be written.
    #[error("{0}")]
    Scaffold(String),
    /// The caller gave a param that the harness does not declare, or a value that it does not allow.
    #[error("{0}")]
    Param(String),
    /// The harness does not compile, fails while loading or has wrong exports.
    #[error("{0}")]
    Script(String),
    /// The sandbox process could not be run.
    #[error("{0}")]
    Sandbox(String),
}

impl Error {
    /// Whether the caller asked for something that does not exist, such as a misspelt param.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::UnknownName(_) | Self::Param(_))
    }
}

/// Why a script's run ended early.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// The script's doing; it would happen again.
    Script(String),
    /// The harness cannot work under these settings, and other settings would mend it.
    Settings(String),
    /// A device, a file or the operating system; never held against the script.
    System(String),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Script(message) | Fault::Settings(message) => Self::Script(message),
            Fault::System(message) => Self::Sandbox(message),
        }
    }
}

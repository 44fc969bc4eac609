//! Why an evaluation could not go on.

use std::fmt::Display;
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is one line that names the file, the value and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A dataset, a list of ids or a file of replies cannot be understood.
    #[error("{0}")]
    Input(String),
    /// The arguments ask for something that cannot be done.
    #[error("{0}")]
    Usage(String),
    /// A run's folder is in use, damaged, or holds another run.
    #[error("{0}")]
    Run(String),
    /// Reading or writing failed.
    #[error("{0}")]
    File(String),
    #[error(transparent)]
    Engine(#[from] vlrig_models::Error),
}

impl Error {
    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File(format!("{}: {cause}", path.display()))
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        Self::Usage(format!("cannot start a thread: {error}; lower --jobs"))
    }
}

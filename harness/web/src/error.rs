//! Why a search or a visit has no result.

/// The variants differ in who can mend the failure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model can mend it with another query or URL.
    #[error("{0}")]
    Refused(String),
    /// A service or a file failed, and may work later.
    #[error("{0}")]
    Failed(String),
    /// The key, the credit, the corpus or the settings, which later calls share.
    #[error("{0}")]
    Unusable(String),
    /// The engine could not decode or embed a picture or a query, or the call was cancelled.
    #[error(transparent)]
    Engine(#[from] vlrig_models::Error),
}

impl Error {
    pub(crate) const CANCELLED: Self = Self::Engine(vlrig_models::Error::Cancelled);
}

//! The error that ends a command with status 2.

/// A mistake in the arguments or the configuration, which exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

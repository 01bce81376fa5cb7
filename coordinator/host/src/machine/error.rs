//! Why a step on the host failed.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The host's present state does not allow the step. The message includes the remedy.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

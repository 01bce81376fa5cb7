//! Why work on a snapshot failed.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was typed is wrong or unclear. The words include the remedy.
    #[error("{0}")]
    Usage(String),
    /// The bytes were read, and are not a sound database. The words are a clause, such as "page 7 is zeroed".
    #[error("{0}")]
    Damaged(String),
    /// It says nothing about the snapshot: a disk or a server failed.
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn damaged(why: impl Into<String>) -> Self {
        Self::Damaged(why.into())
    }

    /// For an error in reading. age and the decompressors report bytes that fail their own checks as bad data.
    pub(crate) fn unreadable(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
                Self::Damaged(format!("it is damaged ({error})"))
            }
            _ => anyhow::Error::new(error).context("cannot read it").into(),
        }
    }
}

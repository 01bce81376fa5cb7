//! Why work on a snapshot failed.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's input is wrong or ambiguous. The message includes the remedy.
    #[error("{0}")]
    Usage(String),
    /// The bytes were read, but are not a sound database. The message is a clause, such as "page 7 is zeroed".
    #[error("{0}")]
    Damaged(String),
    /// The log cannot give what was asked for. The message is whole, and includes the remedy.
    #[error("{0}")]
    Refused(String),
    /// A disk or a server failed. This says nothing about whether the snapshot is sound.
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn damaged(why: impl Into<String>) -> Self {
        Self::Damaged(why.into())
    }

    /// Classifies a read error. age and the decompressors report bytes that fail their checks as invalid data.
    pub(crate) fn unreadable(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
                Self::Damaged(format!("it is damaged ({error})"))
            }
            _ => anyhow::Error::new(error).context("cannot read it").into(),
        }
    }
}

//! Why one of muster's keys cannot be read.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// Holds the parser's error message.
    Corrupt(String),
    UnknownVersion(u32),
    UnknownKey,
    BindsTwice,
    /// etcd's own authentication refused the read.
    Denied,
    TooLarge,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Corrupt(error) => write!(f, "it is corrupt: {error}"),
            Self::UnknownVersion(version) => {
                write!(f, "it has format version {version}, and this muster reads versions 1 and 2")
            }
            Self::UnknownKey => write!(f, "this version of muster does not know the key"),
            Self::BindsTwice => write!(f, "it binds a member that another record binds"),
            Self::Denied => write!(f, "etcd's own authentication says permission denied"),
            Self::TooLarge => write!(f, "the keys there hold more than 4 MiB"),
        }
    }
}

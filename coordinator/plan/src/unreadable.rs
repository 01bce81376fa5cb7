//! Why one of muster's keys cannot be read.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// With the parser's words.
    Corrupt(String),
    UnknownVersion(u32),
    UnknownKey,
    BindsTwice,
    /// By etcd's own authentication.
    Denied,
    TooLarge,
}

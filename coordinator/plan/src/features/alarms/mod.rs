//! etcd's alarms: what status says of them, and the two calls that a person can ask for to end or to avoid one.

pub(crate) mod findings;
mod requests;

pub use requests::{compaction, disarming};

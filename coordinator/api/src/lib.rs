//! Converts the planner's values to API messages, for the coordinator and for `status --direct`. Internal: not a stable
//! API.
#![doc(hidden)]

pub mod refusal;
pub mod space;
mod status;
mod target;
pub mod wire;

pub use status::{Part, judge, of_etcd, stale, steady};
pub use target::Target;

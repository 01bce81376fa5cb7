//! muster's etcd client, and the probes that feed [`muster_plan::belief`]. Internal: not a stable API.
#![doc(hidden)]

mod client;
mod door;
pub mod fence;
mod flags;
mod page;
mod probe;
mod prober;
mod snapshot;
mod space;
mod survey;
mod witness;

pub use client::{Client, Condition, Error};
pub use flags::EtcdTls;
pub use prober::Prober;
pub use snapshot::{Currency, Snapshot};
pub use survey::{Seen, Sight, look};

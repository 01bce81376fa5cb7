//! What muster believes about etcd: which cluster is ours, which members are alive, and whether it was restored.
//!
//! Readings go in at `intake`, one at a time, each with its own times. They overlap and may disagree. `tests/belief`
//! steps through them in the same way. `conclusions` has what comes out.

mod conclusions;
mod disk;
mod followed;
mod hashes;
mod identity;
mod intake;
mod keyspace;
mod learners;
mod lease;
mod life;
mod moved;
mod page;
mod peer_traffic;
mod reading;
mod readings;
mod restore;
mod state;
mod steadiness;
mod vitals;
mod watched;

pub use hashes::{HashRequest, HashRound};
pub use intake::News;
pub use page::{Histogram, Page};
pub use reading::{Answer, Content, Entry, Failure, Handshake, Keys, Reading, TrafficSample};
pub(crate) use restore::looks_restored;
pub use state::{Belief, Hints, NodeAddresses};

//! muster's etcd client, and the probes that feed [`muster_plan::belief`]. Internal: not a stable API.
#![doc(hidden)]

mod certificates;
mod changes;
mod client;
pub mod fence;
mod flags;
mod handshake;
mod hashes;
mod objects;
mod page;
mod peer_traffic;
mod probe;
mod prober;
mod snapshot;
mod space;
mod survey;
mod unrecorded;

pub use certificates::own_expiries;
pub use changes::{Changes, Event, Events, Overview, Position};
pub use client::{Client, Condition, Error};
pub use flags::EtcdTls;
pub use hashes::has_diverged;
pub use objects::Stored;
pub use page::parse as parse_page;
pub use prober::Prober;
pub use snapshot::{Currency, Snapshot};
pub use space::SweepOwner;
pub use survey::{Seen, Sight, look};

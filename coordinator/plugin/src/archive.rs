//! Where snapshots are kept, and in what form. Nothing here needs a cluster.

mod bucket;
mod catalogue;
mod checksum;
mod folder;
mod open;
mod place;
mod seal;
mod shelf;
mod sidecar;

pub use catalogue::{Entry, Pick, list, pick, prune};
pub use open::unpack;
pub use place::Place;
pub use seal::{Recipients, pack};
pub use shelf::Shelf;
pub use sidecar::Sidecar;

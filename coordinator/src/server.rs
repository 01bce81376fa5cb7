//! Everything that the coordinator serves.

mod accept;
mod admission;
mod agents;
mod cluster;
mod enrolment;
mod forward;
mod http;
mod layers;
mod meter;
mod open_calls;
mod requests;
mod routes;
mod shared;
mod snapshots;
mod thread;
mod unrecorded;

pub use shared::{Shared, Trust};
pub use thread::Thread;

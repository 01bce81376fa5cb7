//! What `recover` and `rejoin` both do on a kubeadm host.

mod data;
mod distribution;
mod journal;
mod machine;
mod manifest;
mod pods;
mod report;
mod survey;

pub use data::Data;
pub use machine::Machine;
pub use pods::{Program, processes};
pub use report::{Report, poll};
pub use survey::{Scout, internal_addresses};

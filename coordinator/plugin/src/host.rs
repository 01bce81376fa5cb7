//! What `recover` and `rejoin` both do on a kubeadm host.

mod data;
mod distribution;
mod journal;
mod machine;
mod manifest;
mod pods;
mod report;
mod running;
mod survey;

pub use data::Data;
pub use distribution::Purpose;
pub use machine::Machine;
pub use pods::Program;
pub use report::{Report, poll};
pub use running::{own_etcd, processes};
pub use survey::{Scout, internal_addresses};

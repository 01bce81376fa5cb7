//! The host: reading it, and taking the steps that change it.

mod discovery;
mod disk;
mod distribution;
mod error;
mod folders;
mod host;
mod keys;
mod kubeconfigs;
mod manifest;
mod member;
mod pods;
mod programs;
mod restore;
mod running;

pub use discovery::Discovery;
pub use distribution::Purpose;
pub use error::{Error, Result};
pub use folders::Folders;
pub use host::Machine;
pub use keys::{Gathered, Lacking, gather_keys, is_blank};
pub use kubeconfigs::Kubeconfigs;
pub use manifest::Etcd;
pub use member::MemberFolder;
pub use programs::Programs;
pub use restore::{Source, restore, snapshot_data};

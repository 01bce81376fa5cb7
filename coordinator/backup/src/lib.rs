//! Snapshots of etcd, and the folders and buckets that keep them. Internal: not a stable API.
//!
//! Nothing here needs a cluster, and nothing here prints.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod aws;
mod bolt;
mod bucket;
pub mod catalogue;
mod checksum;
mod compression;
mod database;
mod encryption;
mod error;
mod folder;
mod listing;
mod member;
pub mod object;
mod open;
mod pack;
mod place;
mod progress;
pub mod prune;
pub mod room;
mod sidecar;
mod storage;
pub mod wal;

pub use catalogue::{Entry, Pick};
pub use database::Contents;
pub use encryption::Recipients;
pub use error::{Error, Result};
pub use open::{Checked, check};
pub use pack::{Packed, pack};
pub use place::Place;
pub use progress::Progress;
pub use sidecar::Sidecar;
pub use storage::{Storage, Stored};

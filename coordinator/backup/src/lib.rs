//! Snapshots of etcd, its change log, and the folders and buckets that keep them. Internal: not a stable API.
//!
//! Nothing here needs a cluster, and nothing here prints.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod aws;
mod backup;
mod bolt;
mod bucket;
pub mod catalogue;
mod checksum;
mod compression;
mod database;
mod encryption;
mod error;
mod fold;
mod folder;
pub mod keys;
pub mod latest;
mod listing;
pub mod log;
mod member;
mod moment;
pub mod object;
mod open;
mod outgoing;
mod pack;
mod place;
mod progress;
pub mod proof;
pub mod prune;
pub mod room;
mod row;
mod rows;
mod sidecar;
mod span;
mod storage;
mod stretch;
pub mod wal;

pub use backup::{Backup, Choice, Replay};
pub use bucket::is_denied;
pub use catalogue::{Entry, Pick};
pub use database::Contents;
pub use encryption::{IDENTITY_IS_NEEDED, Identities, Recipients};
pub use error::{Error, Result};
pub use moment::{At, Moment, format_time};
pub use open::{Checked, check};
pub use pack::receive;
pub use place::Place;
pub use progress::Progress;
pub use row::KeyValue;
pub use sidecar::{Proof, Sidecar};
pub use span::Span;
pub use storage::{LOG_FOLDER, Storage, Stored};
pub use stretch::{Period, Stretch, Trust, Write, Writes};

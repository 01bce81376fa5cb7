//! Kubernetes objects in a backup of etcd: their versions, their deletions, the room that they take, and the plan that
//! brings deleted ones back. Internal: not a stable API.
//!
//! It goes by keys and metadata, so it needs no schemas. Nothing here needs a cluster, and nothing here prints. The
//! functions that read a backup block for seconds, so give them a thread of their own.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod deletions;
mod history;
pub mod key;
mod selection;
mod source;
mod stored;
mod summary;
mod types;
pub mod undelete;
mod usage;
mod versions;

pub use deletions::{Deletion, Fate};
pub use history::{History, Offer, Question};
pub use key::Key;
pub use selection::{Selection, Target};
pub use source::{Coverage, Extent, Source};
pub use summary::Summary;
pub use usage::{Share, Usage};
pub use versions::{Change, Version};

//! The change log: every change that etcd has made since a base snapshot. `docs/backup.md` gives its format.
//!
//! A timeline is one unbroken recording. It is a row of numbered frames, cut into files, and each frame holds changes.

mod frame;
mod reader;
mod record;
mod segment;
mod unpack;
mod writer;

pub use frame::{Frame, Frames, Header, MAGIC};
pub use reader::Log;
pub use record::{Change, Lease, Record};
pub use segment::{Extent, Segment, list};
pub use writer::Writer;

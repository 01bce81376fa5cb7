//! What muster's agent and coordinator share. Internal: not a stable API.
#![doc(hidden)]

pub mod address;
pub mod identity;
pub mod limits;
pub mod lineage;
pub mod names;
pub mod report;
pub mod text;
pub mod time;
pub mod used;

#[cfg(feature = "io")]
pub mod calls;
#[cfg(feature = "io")]
pub mod clock;
#[cfg(feature = "io")]
pub mod enrol;
#[cfg(feature = "io")]
pub mod files;
#[cfg(feature = "io")]
pub mod flags;
#[cfg(feature = "io")]
pub mod http;
#[cfg(feature = "io")]
pub mod launch;
#[cfg(feature = "io")]
pub mod log;
#[cfg(feature = "io")]
pub mod pod;
#[cfg(feature = "io")]
pub mod retry;
#[cfg(feature = "io")]
pub mod shutdown;
#[cfg(feature = "io")]
pub mod tls;
#[cfg(feature = "io")]
mod wire;
#[cfg(feature = "io")]
pub mod yaml;

pub use names::VERSION;
pub use text::Invalid;

//! The time as a value, so that code which decides need not read a clock.

use std::time::Duration;

/// A reading of this process's monotonic clock. It means nothing to another process, so it is never stored.
pub type Time = Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    pub time: Time,
    /// Seconds since the Unix epoch, for what is stored.
    pub unix: u64,
}

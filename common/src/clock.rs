//! The two clocks. Deadlines use the monotonic one, and the wall clock is for what is stored or signed.

use std::{sync::LazyLock, time::SystemTime};

use tokio::time::Instant;

use crate::time::{Now, Time};

/// Read from the real clock, so that it does not depend on which test's paused runtime asks first.
static START: LazyLock<Instant> = LazyLock::new(|| std::time::Instant::now().into());

pub fn time() -> Time {
    START.elapsed()
}

pub fn instant(time: Time) -> Instant {
    *START + time
}

/// Seconds since the Unix epoch.
pub fn unix_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

pub fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

pub fn now() -> Now {
    Now { time: time(), unix: unix_now() }
}

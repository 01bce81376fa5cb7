//! Shows another thread that the loop is still turning.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use muster_common::clock;

/// The loop never waits on a call, so only a bug or a blocked log can hold it up this long.
const STUCK_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Pulse(Arc<AtomicU64>);

impl Pulse {
    pub fn beat(&self) {
        self.0.store(clock::time().as_secs(), Ordering::Relaxed);
    }

    pub fn is_stuck(&self) -> bool {
        clock::time() > Duration::from_secs(self.0.load(Ordering::Relaxed)) + STUCK_AFTER
    }
}

//! Whether what a watch has shown is still current.

use std::time::Duration;

use muster_common::{clock, time::Time};

pub struct Currency {
    /// Since when the watch has been stale, and why. `None` while it is current.
    stale: Option<(Time, String)>,
    has_been_current: bool,
}

impl Default for Currency {
    fn default() -> Self {
        Self { stale: Some((Time::ZERO, "kube-apiserver has not listed them yet".to_owned())), has_been_current: false }
    }
}

impl Currency {
    pub fn regain(&mut self) {
        (self.stale, self.has_been_current) = (None, true);
    }

    pub fn has_been_current(&self) -> bool {
        self.has_been_current
    }

    pub fn lose(&mut self, why: String) {
        self.stale = Some((self.stale.as_ref().map_or_else(clock::time, |(since, _)| *since), why));
    }

    pub fn why_stale(&self) -> Option<&str> {
        self.stale.as_ref().map(|(_, why)| why.as_str())
    }

    pub fn age(&self) -> Duration {
        self.stale.as_ref().map_or(Duration::ZERO, |(since, _)| clock::time().saturating_sub(*since))
    }
}

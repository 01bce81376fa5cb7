//! Whether what a watch has shown is still current.

use std::time::Duration;

use muster_common::{clock, time::Time};

/// Since when it has been stale, and why.
pub struct Currency(Option<(Time, String)>);

impl Default for Currency {
    fn default() -> Self {
        Self(Some((Time::ZERO, "kube-apiserver has not listed them yet".to_owned())))
    }
}

impl Currency {
    pub fn regain(&mut self) {
        self.0 = None;
    }

    pub fn lose(&mut self, why: String) {
        self.0 = Some((self.0.as_ref().map_or_else(clock::time, |(since, _)| *since), why));
    }

    pub fn why_stale(&self) -> Option<&str> {
        self.0.as_ref().map(|(_, why)| why.as_str())
    }

    pub fn age(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |(since, _)| clock::time().saturating_sub(*since))
    }
}

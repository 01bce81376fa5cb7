//! The figures that muster takes from a member's metrics page.

use std::{collections::BTreeMap, time::Duration};

use muster_common::names::MemberId;

use crate::model::store::Revision;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub quota: Option<u64>,
    /// These two are in Unix seconds, by the member's own clock.
    pub started_at: Option<u64>,
    pub served_at: Option<u64>,
    pub compacted_to: Option<Revision>,
    /// Whether it has a connection with each peer. A peer that it has never had one with is not listed.
    pub active_peers: BTreeMap<MemberId, bool>,
    pub fsync: Histogram,
    pub commit: Histogram,
    pub leader_changes: u64,
    pub open_snapshots: u64,
}

/// How many operations took no longer than each bound, since the process started. The last bound is `Duration::MAX`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram(pub BTreeMap<Duration, u64>);

impl Histogram {
    pub(super) fn count(&self) -> u64 {
        self.0.values().next_back().copied().unwrap_or(0)
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        let before = |bound: &Duration| earlier.0.get(bound).copied().unwrap_or(0);
        Self(self.0.iter().map(|(bound, count)| (*bound, count.saturating_sub(before(bound)))).collect())
    }

    /// How many operations certainly took longer than this.
    pub(super) fn slower_than(&self, bound: Duration) -> u64 {
        self.0.range(bound..).next().map_or(0, |(_, within)| self.count().saturating_sub(*within))
    }

    /// The 99th percentile, interpolated within its bucket as Prometheus does.
    pub(super) fn p99(&self) -> Option<Duration> {
        let (rank, mut lower) = (self.count() as f64 * 0.99, (Duration::ZERO, 0));
        for (&bound, &count) in self.0.iter().filter(|_| self.count() > 0) {
            if bound == Duration::MAX {
                return Some(lower.0);
            } else if count as f64 >= rank {
                let share = (rank - lower.1 as f64) / (count as f64 - lower.1 as f64);
                return Some(lower.0 + Duration::try_from_secs_f64((bound - lower.0).as_secs_f64() * share).ok()?);
            }
            lower = (bound, count);
        }
        None
    }
}

//! Uses muster's Lease to prove which etcd is ours. The etcd behind the Kubernetes API holds that Lease, at the version
//! that the API last showed.
//!
//! IDs and a quorum prove nothing, since a wiped member and a split-off copy have those too.

use std::{collections::VecDeque, time::Duration};

use muster_common::time::Time;

use super::reading::Answer;
use crate::model::store::Revision;

/// How many Lease versions to remember. A probe may be this many renewals late.
const KEPT: usize = 16;
/// The Lease counts as live for this long after a renewal: two renewal periods.
const LIVE_FOR: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default)]
pub(super) struct LeaseLog {
    /// Each version that the API has shown, and when it first did. Oldest first.
    versions: VecDeque<(Revision, Time)>,
    /// Some etcd has been seen to hold the Lease's key. With a custom `--etcd-prefix` the key is never found, so until
    /// this is set, a missing key proves nothing.
    pub is_in_etcd: bool,
}

/// What the Lease shows about one linearizable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Proof {
    Ours,
    NotOurs,
    /// This etcd has a version that the API has yet to show: a very recent renewal, or another cluster's own Lease.
    Ahead(Revision),
    /// This etcd has no Lease that muster can see. `is_behind` means that its whole store is older than the Lease.
    Absent {
        is_behind: bool,
    },
    /// The API has shown no Lease.
    Unavailable,
}

impl LeaseLog {
    /// Records the version that the API shows. Returns whether earlier proofs may now be wrong.
    pub fn saw(&mut self, version: Option<Revision>, now: Time) -> bool {
        let last = self.versions.back().map(|&(last, _)| last);
        // After a restore, forget the older versions. They would prove the members that were left behind to be ours.
        let starts_afresh = version < last || (last.is_none() && version.is_some());
        if starts_afresh {
            self.versions.clear();
        }
        self.versions.extend(version.filter(|_| version != last).map(|version| (version, now)));
        self.versions.drain(..self.versions.len().saturating_sub(KEPT));
        starts_afresh
    }

    pub fn proof(&self, answer: &Answer, started: Time) -> Proof {
        let Some(expected) = self.shown_by(started) else { return Proof::Unavailable };
        match answer.lease {
            Some(0) if self.is_in_etcd => Proof::NotOurs,
            Some(0) | None => Proof::Absent { is_behind: answer.revision > 0 && answer.revision < expected },
            Some(read) if read < expected => Proof::NotOurs,
            Some(read) if self.versions.iter().any(|&(shown, _)| shown == read) => Proof::Ours,
            Some(read) => Proof::Ahead(read),
        }
    }

    /// Whether the API has shown a new version since `time`, and even that one is older than `version`.
    pub fn has_since_fallen_short(&self, version: Revision, time: Time) -> bool {
        self.versions.back().is_some_and(|&(last, at)| at > time && last < version)
    }

    /// When the API last accepted a write of the Lease. Its etcd must have had quorum then.
    pub fn renewed_at(&self) -> Option<Time> {
        self.versions.back().filter(|_| self.versions.len() > 1).map(|&(_, at)| at)
    }

    pub fn is_live(&self, now: Time) -> bool {
        self.renewed_at().is_some_and(|at| now <= at + LIVE_FOR)
    }

    fn shown_by(&self, time: Time) -> Option<Revision> {
        self.versions.iter().rev().find(|&&(_, at)| at <= time).map(|&(version, _)| version)
    }
}

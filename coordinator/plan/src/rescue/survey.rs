//! What a host sees of etcd.

use std::collections::{BTreeMap, BTreeSet};

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
};

use crate::cluster::{Alarm, Member};

/// What a recovery adds to the revision. It is more than any cluster writes between a snapshot and its restore.
pub(super) const BUMP: i64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    pub own: Sight,
    pub others: BTreeMap<Endpoint, Sight>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Nothing takes a connection.
    Shut,
    /// Something does, and then fails in these words. So does an etcd that has restarted and found no quorum.
    Mute(String),
    Seen(Seen),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub revision: i64,
    pub size: u64,
    pub has_quorum: bool,
    /// It has been shown to hold nothing of a Kubernetes cluster, as after a wipe.
    pub is_empty: bool,
    pub alarms: BTreeSet<Alarm>,
    pub members: Vec<Member>,
}

impl Sight {
    /// What it says, if it has any of the cluster's data.
    pub fn survivor(&self) -> Option<&Seen> {
        match self {
            Self::Seen(seen) if !seen.is_empty => Some(seen),
            _ => None,
        }
    }

    pub fn working(&self) -> Option<&Seen> {
        self.survivor().filter(|seen| seen.has_quorum)
    }
}

impl Survey {
    pub fn survivors(&self) -> impl Iterator<Item = (&Endpoint, &Seen)> {
        self.others.iter().filter_map(|(endpoint, sight)| Some((endpoint, sight.survivor()?)))
    }

    pub fn working(&self) -> impl Iterator<Item = (&Endpoint, &Seen)> {
        self.survivors().filter(|(_, seen)| seen.has_quorum)
    }
}

impl Seen {
    /// Only a recovery puts one cluster so far ahead of another on the same hosts.
    pub(super) fn replaces(&self, other: &Self) -> bool {
        self.cluster != other.cluster && self.revision.saturating_sub(other.revision) > BUMP / 2
    }
}

//! All that a host can find out: what is on its own disk, and what each etcd in its reach says of itself.
//!
//! The coordinator follows one cluster. Here there may be several, such as a recovered one and the old members that have
//! come back, so each endpoint is taken on its own.

use std::collections::{BTreeMap, BTreeSet};

use muster_common::{
    address::Endpoint,
    lineage::Lineage,
    names::{ClusterId, MemberId},
};
use muster_etcd::{Seen, Sight};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    pub files: Files,
    pub own: Sight,
    pub others: BTreeMap<Endpoint, Sight>,
    /// The members at this host's peer URL. `None` unless the coordinator has been asked since the last step.
    pub listed: Option<Vec<Listed>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files {
    /// The programs whose manifests a run has moved out of the kubelet's sight, and nobody has replaced.
    pub parked: BTreeSet<Program>,
    pub is_any_started: bool,
    /// What etcd would start from.
    pub data: Option<Data>,
    /// What the journal's run has moved away.
    pub set_aside: Option<Data>,
}

/// A member's folder, or a snapshot, as far as it can be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Data {
    pub cluster: Option<ClusterId>,
    pub member: Option<MemberId>,
    pub member_ids: BTreeSet<MemberId>,
    pub peer_urls: BTreeSet<Endpoint>,
    /// The database's revision. The log may hold later writes.
    pub revision: i64,
    pub committed_index: u64,
    /// Whether the log has requests that the database lacks.
    pub is_log_ahead: bool,
    /// Whether this is a one-member cluster with no Kubernetes data, as after a wipe.
    pub is_empty: bool,
    pub damage: Option<Damage>,
    /// The latest lineage in the data. It may describe an earlier cluster: see `own_lineage`.
    pub lineage: Option<Lineage>,
}

/// `why` is a clause, and `database` is that file's path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Damage {
    pub is_in_log: bool,
    pub why: String,
    pub database: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub id: MemberId,
    pub is_learner: bool,
    pub has_started: bool,
    /// Whether the member is healthy and its data has not diverged.
    pub is_sound: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Program {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Survey {
    pub fn survivors(&self) -> impl Iterator<Item = (&Endpoint, &Seen)> {
        self.others.iter().filter_map(|(endpoint, sight)| Some((endpoint, sight.survivor()?)))
    }

    pub fn working(&self) -> impl Iterator<Item = (&Endpoint, &Seen)> {
        self.survivors().filter(|(_, seen)| seen.has_quorum)
    }

    pub(super) fn is_own_empty(&self) -> bool {
        matches!(&self.own, Sight::Seen(own) if own.is_empty)
    }
}

impl Data {
    /// The lineage, but only if it describes this cluster and was not carried over from an earlier one.
    pub fn own_lineage(&self) -> Option<&Lineage> {
        self.lineage.as_ref().filter(|lineage| Some(lineage.cluster_id) == self.cluster)
    }
}

impl Files {
    /// Whether `recover` made this data, it has had no write, and etcd is parked. If so, giving it up loses nothing.
    pub fn has_unused_recovery(&self) -> bool {
        let is_as_made = |data: &Data| {
            let is_at_first_revision =
                data.own_lineage().is_some_and(|lineage| data.revision <= lineage.first_revision);
            is_at_first_revision && data.damage.is_none() && !data.is_log_ahead
        };
        self.parked.contains(&Program::Etcd) && self.data.as_ref().is_some_and(is_as_made)
    }
}

impl Program {
    /// In stopping order, clients first. All must restart, because each caches etcd's data and none notices a restore.
    pub const ALL: [Self; 4] = [Self::Scheduler, Self::ControllerManager, Self::ApiServer, Self::Etcd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }
}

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
    /// The members at this host's peer URL. Absent unless the coordinator has been asked since the last step.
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
    /// Of its database. Its log may go further.
    pub revision: i64,
    pub committed_index: u64,
    /// Its log has requests that its database lacks.
    pub is_log_ahead: bool,
    /// It is a cluster of one with nothing of Kubernetes in it, as after a wipe.
    pub is_empty: bool,
    pub damage: Option<Damage>,
    /// The last one in it, which may be of an earlier cluster.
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
    /// It is healthy, and its data has not diverged.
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
    /// Only if `recover` made this very cluster.
    pub fn own_lineage(&self) -> Option<&Lineage> {
        self.lineage.as_ref().filter(|lineage| Some(lineage.cluster_id) == self.cluster)
    }
}

impl Files {
    /// `recover` made the data, it has taken no write, and it cannot take one now. Nothing is lost if it is given up.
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
    /// All of them cache what etcd held, and none notices a restore. The clients come first.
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

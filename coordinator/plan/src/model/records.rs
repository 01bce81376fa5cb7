//! What muster remembers, in the form that it works with. `store` has the form that is written to etcd.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use muster_common::{
    names::{ClusterId, MemberId, MemberName, NodeName, NodeUid},
    report::Report,
};

use super::Epoch;
use crate::gate::Ledger;

/// etcd allows 128 operations in a transaction, and all the records must fit in one.
pub(crate) const MOST_NODES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Records {
    pub cluster: ClusterRecord,
    pub nodes: BTreeMap<NodeUid, NodeRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClusterRecord {
    pub cluster_id: Option<ClusterId>,
    pub epoch: Epoch,
    pub voters: BTreeSet<MemberId>,
    /// Higher counts of voters that the cluster has had lately, and the last second at which it had each.
    pub peaks: BTreeMap<usize, u64>,
    /// The cluster has had three voters or more, and nobody has said that it is meant to be smaller.
    pub had_three_voters: bool,
    pub ledger: Ledger,
    /// etcd's raft index when this was written. Restoring a snapshot starts that count again.
    pub raft_index: u64,
    /// The name of the enforce period in which this was written.
    pub enforce_period: Option<String>,
    /// Members that were kept in etcd when their Nodes were deleted. Each is listed until it has a Node again.
    pub kept: BTreeMap<MemberId, Kept>,
    /// Learners that were once voters. Upgrading etcd to 3.6 can turn a voter back into a learner.
    pub demoted: BTreeSet<MemberId>,
    /// Learners that a person has kept, and that the timer leaves alone.
    pub spared: BTreeSet<MemberId>,
    pub snapshots: Snapshots,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Snapshots {
    /// The last snapshot that a schedule saved.
    pub last: Option<Saved>,
    /// A snapshot that a person has saved since. Status shows it, but it does not hide a schedule that has stopped.
    pub one_off: Option<Saved>,
    /// When `--snapshot-max-age` was first seen to be set.
    pub expected_since: Option<u64>,
}

/// A snapshot that has been checked and stored, as reported by whoever saved it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Saved {
    /// When it was saved, by the coordinator's clock, since that clock also judges its age.
    pub saved_at: u64,
    pub revision: i64,
    pub size: u64,
    pub place: String,
    /// Set if the snapshot is on that node's own disk.
    pub node: Option<NodeName>,
    /// Tells the Node from a replacement, which often has the same name but not the disk.
    pub node_uid: Option<NodeUid>,
    /// The machine whose folder holds the snapshot. It need not be a Node.
    pub host: Option<String>,
}

/// What a person needs in order to get a Node back as it was.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kept {
    pub node: NodeName,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeRecord {
    pub node: NodeName,
    /// The last epoch in which the Node was seen undeleted. Its deletion counts as a request made in that epoch.
    pub epoch: Epoch,
    pub report: Option<Report>,
    pub binding: Option<Binding>,
    /// Another Node that listed the member's address while the member lived there, and so is the same machine.
    pub alias: Option<NodeUid>,
    /// The Node had `keep-member`. It is recorded so that it still counts if the Node vanishes while muster is not
    /// looking.
    pub keep: bool,
    /// The `remove` annotation now on the Node was refused or cancelled, and is being taken off.
    pub annotation_void: bool,
    /// The install (the guard template's UID) whose guard Pod has been seen on the Node.
    pub guarded_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    pub cluster_id: ClusterId,
    pub member_id: MemberId,
    pub name: MemberName,
    pub peer_urls: Vec<String>,
    pub address: IpAddr,
}

impl NodeRecord {
    pub fn new(node: NodeName) -> Self {
        Self {
            node,
            epoch: Epoch::default(),
            report: None,
            binding: None,
            alias: None,
            keep: false,
            annotation_void: false,
            guarded_by: None,
        }
    }

    pub fn member_id(&self) -> Option<MemberId> {
        self.binding.as_ref().map(|binding| binding.member_id)
    }

    pub fn is_empty(&self) -> bool {
        self.report.is_none() && self.binding.is_none() && !self.annotation_void
    }
}

impl Records {
    /// The record of the Node that a member is bound to.
    pub fn holder(&self, id: MemberId) -> Option<(&NodeUid, &NodeRecord)> {
        self.nodes.iter().find(|(_, record)| record.member_id() == Some(id))
    }

    /// The name of the Node that a member is bound to.
    pub(crate) fn node_of(&self, id: MemberId) -> Option<&NodeName> {
        self.holder(id).map(|(_, record)| &record.node)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.cluster.ledger
    }

    pub(crate) fn binding(&self, uid: &NodeUid) -> Option<&Binding> {
        self.nodes.get(uid)?.binding.as_ref()
    }
}

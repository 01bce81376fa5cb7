//! Version 1 of the records.
//!
//! The first release reads these too, and drops any field that it does not know. So a field may be added only if it is
//! optional, and if every decision that has been made on it is also written in the older fields: a change from an
//! earlier epoch has the hold `Restored`.
//! Anything else, a new variant included, needs a new version.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use muster_common::{
    names::{ClusterId, MemberId, MemberName, NodeName, NodeUid},
    report,
};
use serde::{Deserialize, Serialize};

use crate::{
    change::{self, Change, Epoch, Kind},
    hold,
    ledger::Ledger,
    node, quorum,
    records::{self, ClusterRecord, NodeRecord},
};

pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cluster {
    version: u32,
    cluster_id: Option<ClusterId>,
    voters: BTreeSet<MemberId>,
    peaks: BTreeMap<usize, u64>,
    removals: BTreeMap<MemberId, Removal>,
    history: Vec<Past>,
    #[serde(default, skip_serializing_if = "is_default")]
    raft_index: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    stint: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    kept: BTreeMap<MemberId, Kept>,
    #[serde(default, skip_serializing_if = "is_default")]
    epoch: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Node {
    version: u32,
    node: NodeName,
    report: Option<Report>,
    binding: Option<Binding>,
    keep: bool,
    annotation_void: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    alias: Option<NodeUid>,
    #[serde(default, skip_serializing_if = "is_default")]
    epoch: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Removal {
    member_name: String,
    node: Option<NodeRef>,
    trigger: Trigger,
    requester: Option<String>,
    asked_at: u64,
    holds: Vec<Approval>,
    intent: Option<Quorum>,
    #[serde(default, skip_serializing_if = "is_default")]
    was_silent: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    epoch: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Past {
    member_id: MemberId,
    finished_at: u64,
    served: BTreeSet<IpAddr>,
    removal: Removal,
}

#[derive(Serialize, Deserialize)]
struct Report {
    role: Role,
    member: Option<Claim>,
    addresses: BTreeSet<IpAddr>,
}

/// Defines a stored type that has the same shape as a working one today, and the conversions both ways. They name every
/// field and variant, so the build fails here if the working type changes.
macro_rules! twin {
    ($(#[$meta:meta])* struct $name:ident = $module:ident { $($field:ident: $type:ty),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        $(#[$meta])*
        struct $name { $($field: $type),* }

        impl From<$module::$name> for $name {
            fn from($module::$name { $($field),* }: $module::$name) -> Self { Self { $($field),* } }
        }

        impl From<$name> for $module::$name {
            fn from($name { $($field),* }: $name) -> Self { Self { $($field),* } }
        }
    };
    ($(#[$meta:meta])* enum $name:ident = $module:ident { $($variant:ident $({ $($(#[$on_field:meta])* $field:ident: $type:ty),* })?),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        $(#[$meta])*
        enum $name { $($variant $({ $($(#[$on_field])* $field: $type),* })?),* }

        impl From<$module::$name> for $name {
            fn from(working: $module::$name) -> Self {
                match working { $($module::$name::$variant $({ $($field),* })? => Self::$variant $({ $($field),* })?),* }
            }
        }

        impl From<$name> for $module::$name {
            fn from(stored: $name) -> Self {
                match stored { $($name::$variant $({ $($field),* })? => Self::$variant $({ $($field),* })?),* }
            }
        }
    };
}

twin!(struct NodeRef = node { name: NodeName, uid: NodeUid });
twin!(struct Quorum = quorum { voters: usize, healthy: usize });
twin!(#[derive(PartialEq)] struct Kept = records { node: NodeName, labels: BTreeMap<String, String> });
twin!(struct Claim = report { name: MemberName, address: IpAddr });
twin!(enum Trigger = change { NodeDeleted, NodeVanished, Annotation, Request, Outside });
twin! {
    #[serde(rename_all = "kebab-case")]
    enum Role = report { Unknown, ControlPlane, EtcdOnly, Worker }
}
twin! {
    #[serde(rename_all = "camelCase")]
    struct Binding = records {
        cluster_id: ClusterId,
        member_id: MemberId,
        name: MemberName,
        peer_urls: Vec<String>,
        address: IpAddr,
    }
}
twin! {
    #[serde(tag = "reason")]
    enum Approval = hold {
        MassDeletion { staying: usize, peak: usize },
        MinVoters { staying: usize, minimum: usize },
        MemberAlive { #[serde(rename = "cameBack", default, skip_serializing_if = "is_default")] came_back: bool },
        OtherNode { node: NodeName },
        Restored,
    }
}

impl From<&ClusterRecord> for Cluster {
    fn from(record: &ClusterRecord) -> Self {
        let ClusterRecord { cluster_id, epoch, voters, peaks, ledger, raft_index, stint, kept } = record.clone();
        let past = |past: &change::Past| Past {
            member_id: past.member,
            finished_at: past.finished_at,
            served: past.served.clone(),
            removal: (&past.change).into(),
        };
        Self {
            version: VERSION,
            cluster_id,
            voters,
            peaks,
            removals: ledger.pending().iter().map(|(&member, change)| (member, change.into())).collect(),
            history: ledger.history().iter().map(past).collect(),
            raft_index,
            stint,
            kept: kept.into_iter().map(|(member, kept)| (member, kept.into())).collect(),
            epoch: epoch.0,
        }
    }
}

impl From<Cluster> for ClusterRecord {
    fn from(stored: Cluster) -> Self {
        let past = |Past { member_id, finished_at, served, removal }: Past| change::Past {
            member: member_id,
            finished_at,
            served,
            change: removal.into(),
        };
        let pending = stored.removals.into_iter().map(|(member, removal)| (member, removal.into()));
        Self {
            cluster_id: stored.cluster_id,
            epoch: Epoch(stored.epoch),
            voters: stored.voters,
            peaks: stored.peaks,
            raft_index: stored.raft_index,
            stint: stored.stint,
            kept: stored.kept.into_iter().map(|(member, kept)| (member, kept.into())).collect(),
            ledger: Ledger::new(pending.collect(), stored.history.into_iter().map(past).collect()),
        }
    }
}

impl From<&Change> for Removal {
    fn from(change: &Change) -> Self {
        // This version's readers take every change for a removal, so no other kind may ever be written in it.
        let Change {
            kind: Kind::Removal,
            member_name,
            node,
            trigger,
            requester,
            asked_at,
            epoch,
            holds,
            was_silent,
            intent,
        } = change.clone();
        Self {
            member_name,
            node: node.map(Into::into),
            trigger: trigger.into(),
            requester,
            asked_at,
            holds: holds.into_iter().map(Into::into).collect(),
            intent: intent.map(Into::into),
            was_silent,
            epoch: epoch.0,
        }
    }
}

impl From<Removal> for Change {
    fn from(stored: Removal) -> Self {
        Self {
            kind: Kind::Removal,
            member_name: stored.member_name,
            node: stored.node.map(Into::into),
            trigger: stored.trigger.into(),
            requester: stored.requester,
            asked_at: stored.asked_at,
            epoch: Epoch(stored.epoch),
            holds: stored.holds.into_iter().map(Into::into).collect(),
            was_silent: stored.was_silent,
            intent: stored.intent.map(Into::into),
        }
    }
}

impl From<&NodeRecord> for Node {
    fn from(record: &NodeRecord) -> Self {
        let NodeRecord { node, epoch, report, binding, alias, keep, annotation_void } = record.clone();
        let report = report.map(|report::Report { role, member, addresses }| Report {
            role: role.into(),
            member: member.map(Into::into),
            addresses,
        });
        let binding = binding.map(Into::into);
        Self { version: VERSION, node, report, binding, keep, annotation_void, alias, epoch: epoch.0 }
    }
}

impl From<Node> for NodeRecord {
    fn from(stored: Node) -> Self {
        let report = stored.report.map(|Report { role, member, addresses }| report::Report {
            role: role.into(),
            member: member.map(Into::into),
            addresses,
        });
        Self {
            node: stored.node,
            epoch: Epoch(stored.epoch),
            report,
            binding: stored.binding.map(Into::into),
            alias: stored.alias,
            keep: stored.keep,
            annotation_void: stored.annotation_void,
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

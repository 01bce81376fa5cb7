//! The records as they are stored, and their conversions to and from the working types.
//!
//! | Record | Written as | Also read |
//! |---|---|---|
//! | The cluster's | Version 2 | Version 1, which has the same fields or fewer |
//! | A Node's | Version 1 | |
//!
//! A new field must be optional, because records that are already stored lack it. Anything that changes the meaning of
//! an existing field needs a new version.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use muster_common::{
    names::{ClusterId, MemberId, MemberName, NodeName, NodeUid},
    report,
};
use serde::{Deserialize, Serialize};

use super::other::Other;
use crate::{
    gate::Ledger,
    model::{self, Change, ClusterRecord, Epoch, Kind, NodeRecord, Snapshots},
};

pub(super) const CLUSTER_VERSION: u32 = 2;
pub(super) const NODE_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cluster {
    version: u32,
    cluster_id: Option<ClusterId>,
    voters: BTreeSet<MemberId>,
    peaks: BTreeMap<usize, u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    had_three_voters: bool,
    removals: BTreeMap<MemberId, Removal>,
    history: Vec<Past>,
    #[serde(default, skip_serializing_if = "is_default")]
    raft_index: u64,
    #[serde(rename = "stint", default, skip_serializing_if = "is_default")]
    enforce_period: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    kept: BTreeMap<MemberId, Kept>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    changes: BTreeMap<MemberId, Other<Removal>>,
    /// Keyed by position in the whole history, which includes the removals.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    past_changes: BTreeMap<usize, Other<Past>>,
    #[serde(default, skip_serializing_if = "is_default")]
    demoted: BTreeSet<MemberId>,
    #[serde(default, skip_serializing_if = "is_default")]
    spared: BTreeSet<MemberId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_snapshot: Option<Saved>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    one_off_snapshot: Option<Saved>,
    #[serde(default, skip_serializing_if = "is_default")]
    snapshots_expected_since: Option<u64>,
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
    guarded_by: Option<String>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sizes: Option<Sizes>,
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

/// Defines a stored type that has the same shape as a working one today, and the conversions both ways. The conversions
/// name every field and variant, so the build fails here if the working type changes.
macro_rules! twin {
    ($(#[$meta:meta])* struct $name:ident = $module:ident { $($(#[$on_field:meta])* $field:ident: $type:ty),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        $(#[$meta])*
        struct $name { $($(#[$on_field])* $field: $type),* }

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

twin!(struct NodeRef = model { name: NodeName, uid: NodeUid });
twin!(struct Quorum = model { voters: usize, healthy: usize });
twin!(#[derive(PartialEq)] struct Kept = model { node: NodeName, labels: BTreeMap<String, String> });
twin! {
    #[serde(rename_all = "camelCase")]
    struct Sizes = model {
        before: u64,
        after: Option<u64>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        disk_was_full: bool
    }
}
twin!(struct Claim = report { name: MemberName, address: IpAddr });
twin!(enum Trigger = model { NodeDeleted, NodeVanished, Annotation, Request, Timer, Outside });
twin! {
    #[serde(rename_all = "kebab-case")]
    enum Role = report { Unknown, ControlPlane, EtcdOnly, Worker }
}
twin! {
    #[serde(rename_all = "camelCase")]
    struct Binding = model {
        cluster_id: ClusterId,
        member_id: MemberId,
        name: MemberName,
        peer_urls: Vec<String>,
        address: IpAddr,
    }
}
twin! {
    #[serde(rename_all = "camelCase")]
    struct Saved = model {
        saved_at: u64,
        revision: i64,
        size: u64,
        place: String,
        node: Option<NodeName>,
        #[serde(default, skip_serializing_if = "is_default")]
        node_uid: Option<NodeUid>,
        #[serde(default, skip_serializing_if = "is_default")]
        host: Option<String>,
    }
}
twin! {
    #[serde(tag = "reason")]
    enum Approval = model {
        MassDeletion { staying: usize, peak: usize },
        MinVoters { staying: usize, minimum: usize },
        MemberAlive { #[serde(rename = "cameBack", default, skip_serializing_if = "is_default")] came_back: bool },
        OtherNode { node: NodeName },
        Restored,
    }
}

impl From<&ClusterRecord> for Cluster {
    fn from(record: &ClusterRecord) -> Self {
        let ClusterRecord {
            cluster_id,
            epoch,
            voters,
            peaks,
            had_three_voters,
            ledger,
            raft_index,
            enforce_period,
            kept,
            demoted,
            spared,
            snapshots,
        } = record.clone();
        let pending = || ledger.pending().iter();
        let changes: BTreeMap<MemberId, Other<Removal>> =
            pending().filter_map(|(&id, change)| Some((id, Other::new(&change.kind, change.into())?))).collect();
        let removals = pending().filter(|(_, change)| change.kind == Kind::Removal);
        let past_removals = ledger.history().iter().filter(|past| past.change.kind == Kind::Removal);
        let history = ledger.history().iter().enumerate();
        let past_changes = history.filter_map(|(at, past)| Some((at, Other::new(&past.change.kind, past.into())?)));
        Self {
            version: CLUSTER_VERSION,
            cluster_id,
            voters,
            peaks,
            had_three_voters,
            removals: removals.map(|(&member, change)| (member, change.into())).collect(),
            history: past_removals.map(Into::into).collect(),
            raft_index,
            enforce_period,
            kept: kept.into_iter().map(|(member, kept)| (member, kept.into())).collect(),
            changes,
            past_changes: past_changes.collect(),
            demoted,
            spared,
            last_snapshot: snapshots.last.map(Into::into),
            one_off_snapshot: snapshots.one_off.map(Into::into),
            snapshots_expected_since: snapshots.expected_since,
            epoch: epoch.0,
        }
    }
}

impl From<Cluster> for ClusterRecord {
    fn from(stored: Cluster) -> Self {
        let removals = stored.removals.into_iter().map(|(member, removal)| (member, removal.into()));
        let changes = stored.changes.into_iter().map(|(member, other)| {
            let (kind, fields) = other.into_parts();
            (member, Change { kind, ..fields.into() })
        });
        let mut history: Vec<model::Past> = stored.history.into_iter().map(Into::into).collect();
        for (at, other) in stored.past_changes {
            let (kind, fields) = other.into_parts();
            let mut past = model::Past::from(fields);
            past.change.kind = kind;
            history.insert(at.min(history.len()), past);
        }
        Self {
            cluster_id: stored.cluster_id,
            epoch: Epoch(stored.epoch),
            voters: stored.voters,
            peaks: stored.peaks,
            had_three_voters: stored.had_three_voters,
            raft_index: stored.raft_index,
            enforce_period: stored.enforce_period,
            kept: stored.kept.into_iter().map(|(member, kept)| (member, kept.into())).collect(),
            demoted: stored.demoted,
            spared: stored.spared,
            snapshots: Snapshots {
                last: stored.last_snapshot.map(Into::into),
                one_off: stored.one_off_snapshot.map(Into::into),
                expected_since: stored.snapshots_expected_since,
            },
            ledger: Ledger::new(changes.chain(removals).collect(), history),
        }
    }
}

impl From<&model::Past> for Past {
    fn from(model::Past { member, finished_at, served, change }: &model::Past) -> Self {
        Self { member_id: *member, finished_at: *finished_at, served: served.clone(), removal: change.into() }
    }
}

impl From<Past> for model::Past {
    fn from(Past { member_id, finished_at, served, removal }: Past) -> Self {
        Self { member: member_id, finished_at, served, change: removal.into() }
    }
}

/// The kind is left out. It is implied by the field that holds the change, or stored beside it in `Other`.
impl From<&Change> for Removal {
    fn from(change: &Change) -> Self {
        let Change {
            kind: _,
            member_name,
            node,
            trigger,
            requester,
            asked_at,
            epoch,
            holds,
            was_silent,
            intent,
            sizes,
        } = change.clone();
        Self {
            member_name,
            node: node.map(Into::into),
            trigger: trigger.into(),
            requester,
            asked_at,
            holds: holds.into_iter().map(Into::into).collect(),
            intent: intent.map(Into::into),
            sizes: sizes.map(Into::into),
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
            sizes: stored.sizes.map(Into::into),
        }
    }
}

impl From<&NodeRecord> for Node {
    fn from(record: &NodeRecord) -> Self {
        let NodeRecord { node, epoch, report, binding, alias, keep, annotation_void, guarded_by } = record.clone();
        let report = report.map(|report::Report { role, member, addresses, unseen: _ }| Report {
            role: role.into(),
            member: member.map(Into::into),
            addresses,
        });
        let binding = binding.map(Into::into);
        Self { version: NODE_VERSION, node, report, binding, keep, annotation_void, alias, guarded_by, epoch: epoch.0 }
    }
}

impl From<Node> for NodeRecord {
    fn from(stored: Node) -> Self {
        let report = stored.report.map(|Report { role, member, addresses }| report::Report {
            role: role.into(),
            member: member.map(Into::into),
            addresses,
            unseen: None,
        });
        Self {
            node: stored.node,
            epoch: Epoch(stored.epoch),
            report,
            binding: stored.binding.map(Into::into),
            alias: stored.alias,
            keep: stored.keep,
            annotation_void: stored.annotation_void,
            guarded_by: stored.guarded_by,
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

//! Actions, their faults and their notices in words.

use std::fmt;

use strum::IntoStaticStr;

use super::who::who;
use crate::{
    action::{Action, Fault, Notice, Unbinding},
    change::{Kind, Past},
    hold::Hold,
    node::{Marks, NodeRef},
    progress::Pending,
    space::Sizes,
};

/// A Kubernetes Event about a Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub node: NodeRef,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

/// Named as Kubernetes names an Event's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
pub enum Severity {
    Normal,
    Warning,
}

impl Event {
    /// Nothing if the member has no Node.
    pub fn of_hold(pending: &Pending, hold: &Hold) -> Option<Self> {
        let (member, remedy) =
            (pending.member, hold.remedy(&pending.subject, !pending.may_have_been_sent).on_one_line());
        let (reason, stays) = match pending.change.kind {
            Kind::Removal | Kind::LearnerRemoval => ("RemovalHeld", "stays"),
            Kind::Promotion => ("PromotionHeld", "stays a learner"),
            Kind::AddressUpdate { .. } => ("AddressUpdateHeld", "keeps its peer URL"),
            Kind::Defragmentation => ("DefragmentationHeld", "is not defragmented yet"),
            Kind::LearnerAddition { .. } => ("AdditionHeld", "is not added yet"),
        };
        let message = format!("{}: {} {stays}: {hold}. {remedy}", hold.reason(), who(member));
        Some(Self { node: pending.change.node.clone()?, severity: Severity::Warning, reason, message })
    }

    /// Nothing if it is about no Node.
    pub fn of_notice(notice: &Notice) -> Option<Self> {
        use Severity::{Normal, Warning};
        let (node, severity, reason, message) = match notice {
            Notice::Bound { node, member, name, adopted } => {
                let how = if *adopted { "by its role label and address" } else { "as its agent reports" };
                (node, Normal, "MemberBound", format!("Bound to etcd member {member} ({name}), {how}"))
            }
            Notice::Unbound { node, member, why } => {
                (node, Normal, "MemberUnbound", format!("No longer bound to etcd member {member}: {why}"))
            }
            Notice::LastVoterRefused { node, member } => {
                let message = format!("Member {member} is the last voter. Add another member, then ask again");
                (node.as_ref()?, Warning, "RemovalRefused", message)
            }
            Notice::StaleAnnotation { node, member } => {
                let message = format!(
                    "The remove annotation is older than the binding to member {member}, so it is dropped. \
                     If that member should go, ask again"
                );
                (node, Warning, "RemovalRefused", message)
            }
            Notice::RequestLapsed { node, member } => {
                let message = format!(
                    "The request for member {member} dates from before muster stopped enforcing, so it is void. If it still stands, ask again"
                );
                (node.as_ref()?, Warning, "RemovalRefused", message)
            }
            Notice::Dropped { member, change } => {
                let message = format!(
                    "The {} of {} is dropped, as the member, its Node or etcd has changed since it was \
                     asked for. If it still stands, ask again",
                    change.kind,
                    who(*member)
                );
                (change.node.as_ref()?, Warning, "ChangeDropped", message)
            }
            Notice::Restored => return None,
            Notice::Closed(Past { member, change, .. }) => {
                let (reason, done) = match &change.kind {
                    Kind::Removal | Kind::LearnerRemoval => ("MemberRemoved", "removed".to_owned()),
                    Kind::Promotion => ("MemberPromoted", "promoted".to_owned()),
                    Kind::AddressUpdate { peer_url } => ("AddressUpdated", format!("given the peer URL {peer_url}")),
                    Kind::LearnerAddition { peer_url } => ("LearnerAdded", format!("added as a learner at {peer_url}")),
                    Kind::Defragmentation => match change.sizes? {
                        sizes @ Sizes { after: Some(_), .. } => ("MemberDefragmented", sizes.to_string()),
                        sizes => ("DefragmentationFailed", sizes.to_string()),
                    },
                };
                let severity = if change.has_failed() { Warning } else { Normal };
                let (name, trigger): (&str, &str) = (&change.member_name, change.trigger.into());
                let by = change.requester.as_ref().map(|requester| format!(" by {requester}")).unwrap_or_default();
                let message = format!("etcd member {member} ({name}) has been {done} (trigger: {trigger}{by})");
                (change.node.as_ref()?, severity, reason, message)
            }
        };
        Some(Self { node: node.clone(), severity, reason, message })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Removal | Self::LearnerRemoval => "removal",
            Self::Promotion => "promotion",
            Self::AddressUpdate { .. } => "address update",
            Self::Defragmentation => "defragmentation",
            Self::LearnerAddition { .. } => "addition",
        })
    }
}

impl fmt::Display for Unbinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoLongerMatches => "the record no longer matches etcd",
            Self::ReportsAnother => "the node now reports another member",
            Self::HandedOver => "another Node reports the live member as its own",
            Self::KeepAnnotation => "the Node has the keep-member annotation",
            Self::VanishedButAlive => "the Node vanished, but the member still answers",
            Self::VanishedUnwatched => "the Node vanished while muster was not enforcing",
            Self::Kept => "an operator chose to keep the member",
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overtaken => "something changed since it was planned",
            Self::NoMemberWithQuorum => "no member has quorum",
            Self::Denied => "etcdserver: permission denied",
            Self::StillRunning => "it is still running",
            Self::Outside(words) => words,
        })
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record(_) => write!(f, "update the records"),
            Self::Put { list, value, .. } => write!(f, "set {list} to {}", value.trim_end()),
            Self::Patch { node, from, to, .. } => {
                write!(f, "patch Node {}: {}", node.name, differences(from, to).join(", "))
            }
            Self::ConfirmGone { node } => write!(f, "confirm that Node {} is gone", node.name),
            Self::ConfirmNodes(_) => write!(f, "confirm which Nodes are being deleted"),
            Self::Guard(action) => action.fmt(f),
            Self::Probe { .. } => write!(f, "probe etcd"),
            Self::MoveLeader { from, to } => write!(f, "move etcd's leadership from {from} to {to}"),
            Self::Send { kind, member, .. } => match kind {
                Kind::Removal => write!(f, "remove member {member}"),
                Kind::LearnerRemoval => write!(f, "remove the stalled learner {member}"),
                Kind::Defragmentation => write!(f, "defragment member {member}"),
                Kind::LearnerAddition { peer_url } => write!(f, "add a learner at {peer_url}"),
                Kind::Promotion => write!(f, "promote member {member}"),
                Kind::AddressUpdate { peer_url } => write!(f, "give member {member} the peer URL {peer_url}"),
            },
        }
    }
}

fn differences(from: &Marks, to: &Marks) -> Vec<String> {
    let fields = [
        ("etcd", &from.etcd, &to.etcd),
        ("control-plane", &from.control_plane, &to.control_plane),
        ("master", &from.master, &to.master),
        ("node-name", &from.name, &to.name),
        ("node-address", &from.address, &to.address),
        ("remove", &from.remove, &to.remove),
        ("removed-node-name", &from.removed, &to.removed),
    ];
    let finalizer = if to.finalizer { "add finalizer" } else { "drop finalizer" };
    fields
        .into_iter()
        .filter(|(_, from, to)| from != to)
        .map(|(name, _, to)| to.as_ref().map_or(format!("drop {name}"), |value| format!("{name}={value}")))
        .chain((from.finalizer != to.finalizer).then(|| finalizer.to_owned()))
        .collect()
}

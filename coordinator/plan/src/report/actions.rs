//! The text that describes actions and their faults.

use std::fmt;

use crate::model::{Action, Fault, Kind, Marks, Unbinding};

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
            Self::DiskFull => "its disk is full",
            Self::SnapshotOpen => "a snapshot is being read from it, which has to end first",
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

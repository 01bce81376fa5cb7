//! Findings in words.

use std::{fmt, net::SocketAddr};

use muster_common::{address::Endpoint, names::NodeName, report::Claim};

use super::remedy::{Command, Remedy};
use crate::{
    change::Subject,
    cluster::{Member, Stranger},
    finding::{Doubt, Finding},
    store::Unreadable,
};

const USUAL_PEER_PORT: u16 = 2380;

impl Finding {
    pub fn remedy(&self) -> Remedy {
        match self {
            Self::NoQuorum => Remedy::for_lost_quorum(),
            Self::Alarm { alarm, .. } => Remedy::for_alarm(alarm),
            Self::UnreadableRecord { key, .. } => Remedy::for_unreadable(key),
            Self::OtherCluster { .. } => {
                Remedy::say("Check --etcd-endpoints, and stop members left from before a restore.")
            }
            Self::Orphan { member, .. } => Remedy::say(if member.has_started() {
                "If it is in use, run an agent on its node. If it is not:"
            } else {
                "If a node is joining, wait. If the join failed:"
            })
            .run(Command::Remove(Subject::Member(member.id))),
            Self::AddressDrift { address, member, .. } => Remedy::say("If the move is meant (check the port):")
                .run(Command::UpdatePeerUrl(member.id, Endpoint::https(SocketAddr::new(*address, USUAL_PEER_PORT)))),
            Self::Conflict { node, holder, .. } => {
                Remedy::say(format!("Correct the agent on {node}. If {holder} was renamed, this moves the member:"))
                    .run(Command::DeleteNode(holder.clone()))
            }
            Self::NotMember { node, .. } => {
                Remedy::say("Join it again, or if it has gone for good:").run(Command::DeleteNode(node.clone()))
            }
            Self::Unbound { doubt: Doubt::SeveralMembers, .. } => Remedy::say("Remove the stale ones by ID."),
            Self::Unbound { node, doubt: Doubt::NotItsAddress, .. } => {
                Remedy::say("If the report is true:").run(Command::LabelAsEtcd(node.clone()))
            }
            Self::LeftoverFinalizer { .. } => Remedy::say("Go back to enforce mode, or:").run(Command::Release),
            Self::DistributionRemoves => Remedy::say("Check before you delete a Node:").run(Command::CheckAnyNode),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoQuorum => write!(f, "no member answers a linearizable read"),
            Self::Alarm { member, alarm } => write!(f, "{} has raised {alarm}", label(member)),
            Self::UnreadableRecord { key, problem } => write!(f, "all removals are held, because of {key}: {problem}"),
            Self::OtherCluster { endpoint, stranger } => write!(f, "{endpoint} belongs to {stranger}, and is ignored"),
            Self::Orphan { member, likely_node } => {
                let kind = if member.learner { "learner" } else { "voter" };
                let state = if member.has_started() { "is bound to no Node" } else { "has never started" };
                write!(f, "{}, a {kind} at {}, {state}", label(member), member.peer_urls.join(", "))?;
                likely_node.iter().try_for_each(|node| write!(f, "; its Node may be {node}"))
            }
            Self::AddressDrift { node, address, member } => {
                write!(
                    f,
                    "Node {node} is at {address}, but etcd has {} at {}",
                    label(member),
                    member.peer_urls.join(", ")
                )
            }
            Self::Conflict { node, claim, holder, .. } => {
                write!(f, "{}, which is bound to Node {holder}", reports(node, claim))
            }
            Self::NotMember { node, claim: Some(claim), .. } => {
                write!(f, "{}, which is not an etcd member", reports(node, claim))
            }
            Self::NotMember { node, claim: None, .. } => {
                write!(f, "Node {node} has the etcd label, but is not an etcd member")
            }
            Self::Unbound { node, claim, doubt } => {
                let doubt = match doubt {
                    Doubt::SeveralMembers => "and several members match",
                    Doubt::NotItsAddress => "but has no role label and is not the one Node that lists that address",
                };
                write!(f, "{}, {doubt}", reports(node, claim))
            }
            Self::LeftoverFinalizer { nodes } => {
                let names = nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(", ");
                write!(f, "muster's finalizer is still on {names}; in observe mode deleting such a Node hangs")
            }
            Self::DistributionRemoves => f.write_str(
                "k3s or RKE2 removes a member by itself when its Node is deleted, and muster's holds cannot stop it",
            ),
        }
    }
}

impl fmt::Display for Stranger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherCluster(id) => write!(f, "another cluster, {id}"),
            Self::SplitOffCopy => write!(f, "a split-off copy of this cluster"),
        }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Corrupt(error) => write!(f, "it is corrupt: {error}"),
            Self::UnknownVersion(version) => {
                write!(f, "it has format version {version}, and this muster reads version 1")
            }
            Self::UnknownKey => write!(f, "this version of muster does not know the key"),
            Self::BindsTwice => write!(f, "it binds a member that another record binds"),
        }
    }
}

fn label(member: &Member) -> String {
    if member.has_started() {
        format!("member {} ({})", member.id, member.name)
    } else {
        format!("member {}", member.id)
    }
}

fn reports(node: &NodeName, claim: &Claim) -> String {
    format!("Node {node} reports {} at {}", claim.name, claim.address)
}

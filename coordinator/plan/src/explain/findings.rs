//! Findings in words.

use std::fmt;

use humantime::format_duration;
use muster_common::{names::NodeName, report::Claim};

use super::space;
use crate::{
    cluster::{Member, Outage, Sign, Silence, Stranger},
    finding::{Doubt, Finding},
    store::Unreadable,
    world::OtherInstall,
};

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoQuorum(Outage::OutOfReach) => {
                write!(f, "no member answers muster, though etcd shows signs of life")
            }
            Self::NoQuorum(_) => write!(f, "no member answers a linearizable read"),
            Self::NoAnswer(Silence::SpeaksTls) => write!(f, "etcd runs, and gives muster no answer"),
            Self::NoAnswer(Silence::Complete) => {
                write!(f, "etcd is down there, or has restarted and waits for quorum, and serves nobody until then")
            }
            Self::Diverged { member } => {
                write!(
                    f,
                    "{} follows the same leader as the others, but its data has diverged from theirs",
                    label(member)
                )
            }
            Self::SplitBrain { old, parted_at, writes, doubt } => {
                write!(f, "{old}, has quorum too, and its kube-apiservers serve it. ")?;
                write!(f, "Since the two parted at revision {parted_at}, ")?;
                write!(
                    f,
                    "it has taken {} writes, and this one {writes}",
                    old.revision.saturating_sub(*parted_at).max(0)
                )?;
                doubt.iter().try_for_each(|doubt| write!(f, ". It has not been fenced, because {doubt}"))
            }
            Self::OldClusterFenced { old, .. } => write!(f, "{old}, is fenced: it refuses its kube-apiservers"),
            Self::OtherInstall(OtherInstall { namespace, leads: true }) => {
                write!(
                    f,
                    "the muster in the namespace {namespace} was here first, so this one changes nothing while it runs"
                )
            }
            Self::OtherInstall(OtherInstall { namespace, leads: false }) => {
                write!(f, "a second muster runs in the namespace {namespace}, and stands down for this one")
            }
            Self::MaybeWiped => {
                write!(f, "this etcd has one member and none of muster's records, as a wiped member would")
            }
            Self::Alarm { member, alarm, obstacle, .. } => {
                match member {
                    Some(member) => write!(f, "{} has raised {alarm}", label(member))?,
                    None => write!(f, "etcd has the alarm {alarm}, and it names no present member")?,
                }
                obstacle.iter().try_for_each(|obstacle| write!(f, "; {obstacle}"))
            }
            Self::LowSpace { member, others, .. } => {
                write!(f, "{} is at {}", label(member), member.details.space)?;
                if *others > 0 { write!(f, "; {} members in all are low", others + 1) } else { Ok(()) }
            }
            Self::KnownFault { version, .. } => write!(f, "in etcd {version}, {}", space::flaws_of(version)),
            Self::UnreadableRecord { key, problem } => write!(f, "all removals are held, because of {key}: {problem}"),
            Self::OtherCluster { endpoint, stranger } => write!(f, "{endpoint} belongs to {stranger}, and is ignored"),
            Self::Learner { node, member, learner, .. } => {
                write!(f, "{}, the learner of Node {node}, {learner}", label(member))
            }
            Self::TooFewVoters { voters, expected, is_by_flag: true, .. } => {
                write!(f, "the voters number {voters}, and --expected-voters is {expected}")
            }
            Self::TooFewVoters { voters, expected, .. } => {
                write!(f, "the voters number {voters}, and this cluster has had {expected} or more")
            }
            Self::AnnotationIgnored { node, .. } => {
                write!(f, "Node {node} has the remove annotation, which is ignored without --remove-annotation=true")
            }
            Self::Orphan { member, likely_node, learner, .. } => {
                let kind = if member.learner { "learner" } else { "voter" };
                let state = match (learner, member.has_started()) {
                    (Some(learner), true) => format!("is bound to no Node, and {learner}"),
                    (Some(learner), false) => learner.to_string(),
                    (None, true) => "is bound to no Node".to_owned(),
                    (None, false) => "has never started".to_owned(),
                };
                write!(f, "{}, a {kind} at {}, {state}", label(member), member.peer_urls.join(", "))?;
                likely_node.iter().try_for_each(|node| write!(f, "; its Node may be {node}"))
            }
            Self::AddressDrift { node, address, member, .. } => {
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
            Self::OutOfSight { node, why, .. } => write!(f, "the agent on {node} cannot see etcd's settings: {why}"),
            Self::DrainsBlocked(absentees) if absentees.is_empty() => {
                write!(f, "drains of the voters' Nodes are blocked, because two voters can spare none")
            }
            Self::DrainsBlocked(absentees) => {
                let reasons: Vec<String> = absentees.iter().map(ToString::to_string).collect();
                write!(f, "drains of the other voters' Nodes are blocked, because {}", reasons.join(", and "))
            }
            Self::GuardLifted => write!(f, "the drain guard is switched off, so nothing stops a drain"),
            Self::GuardMissing => {
                write!(f, "muster cannot see the drain guard's budget, template or Pods, so a drain may not be stopped")
            }
            Self::Unguarded(nodes) => {
                let names = nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(", ");
                write!(f, "nothing stops a drain of {names}, where no guard Pod runs")
            }
            Self::LeftoverFinalizer { nodes } => {
                let names = nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(", ");
                write!(f, "muster's finalizer is still on {names}; in observe mode deleting such a Node hangs")
            }
            Self::NoSnapshot => write!(f, "muster knows of no snapshot from the schedule yet"),
            Self::SnapshotOverdue { limit, is_first: true } => {
                write!(
                    f,
                    "no snapshot has ever been saved on a schedule, and one was due within {}",
                    format_duration(*limit)
                )
            }
            Self::SnapshotOverdue { limit, .. } => {
                write!(
                    f,
                    "no snapshot has been saved on a schedule within --snapshot-max-age, which is {}",
                    format_duration(*limit)
                )
            }
            Self::SnapshotStranded { node } => {
                write!(f, "the last scheduled snapshot lies only on {node}, which has gone")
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
            Self::Wiped { member } => write!(f, "an empty cluster of one: member {member} has lost its data"),
            Self::Diverged { member } => write!(f, "member {member}, whose data has diverged"),
            Self::MaybeRestored => write!(f, "an etcd that the API has not yet shown to be its own"),
        }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Corrupt(error) => write!(f, "it is corrupt: {error}"),
            Self::UnknownVersion(version) => {
                write!(f, "it has format version {version}, and this muster reads versions 1 and 2")
            }
            Self::UnknownKey => write!(f, "this version of muster does not know the key"),
            Self::BindsTwice => write!(f, "it binds a member that another record binds"),
            Self::Denied => write!(f, "etcd's own authentication says permission denied"),
            Self::TooLarge => write!(f, "the keys there hold more than 4 MiB"),
        }
    }
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Leads => "it leads etcd",
            Self::HeardByLeader => "etcd's leader hears from it",
            Self::SpeaksTls => "it speaks TLS",
            Self::Agent => "its agent is connected",
        })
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

//! Holds and steps in words.

use std::fmt;

use super::remedy::{Command, Remedy};
use crate::{
    change::{Kind, Subject},
    cluster::Alarm,
    hold::{Approval, Hold, Safety},
    progress::{Pending, Step},
    quorum::Quorum,
};

impl Hold {
    /// The figures behind it. Their names are part of the API.
    pub fn numbers(&self) -> Vec<(&'static str, usize)> {
        match *self {
            Self::Safety(Safety::QuorumRisk(quorum)) => {
                vec![("voters", quorum.voters), ("healthy", quorum.healthy), ("needed", quorum.needed())]
            }
            Self::Approval(Approval::MassDeletion { staying, peak }) => vec![("staying", staying), ("peak", peak)],
            Self::Approval(Approval::MinVoters { staying, minimum }) => {
                vec![("staying", staying), ("minimum", minimum)]
            }
            _ => Vec::new(),
        }
    }

    pub fn remedy(&self, subject: &Subject) -> Remedy {
        let or_cancel = |first: Remedy| first.then("To cancel:").run(Command::Keep(subject.clone()));
        let or_decide = |first: Remedy| or_cancel(first.then("To approve:").run(Command::Remove(subject.clone())));
        match self {
            Self::Safety(safety) => match safety {
                Safety::QuorumRisk(_) => {
                    or_cancel(Remedy::say("Bring the unhealthy voters back, or remove them first."))
                }
                Safety::NoQuorum => Remedy::for_lost_quorum(),
                Safety::Corrupt => Remedy::for_alarm(&Alarm::Corrupt),
                Safety::NoSpace => Remedy::for_alarm(&Alarm::NoSpace),
                Safety::LastApiServer { .. } => or_cancel(Remedy::say("Start another kube-apiserver first.")),
                Safety::UnreadableRecord { key } => Remedy::for_unreadable(key),
            },
            Self::Approval(Approval::OtherNode { node }) => or_decide(
                Remedy::say(
                    "If you know that it is, give it a role label and an agent that reports the member's name.",
                )
                .then("The member moves to it once it answers:")
                .run(Command::LabelAsEtcd(node.clone())),
            ),
            Self::Approval(_) => or_decide(Remedy::default()),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Safety(safety) => safety.fmt(f),
            Self::Approval(approval) => approval.fmt(f),
        }
    }
}

impl fmt::Display for Safety {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::QuorumRisk(Quorum { voters: 0, .. }) => write!(f, "no voter would remain"),
            Self::QuorumRisk(quorum @ Quorum { voters, healthy }) => {
                let needed = quorum.needed();
                write!(f, "only {healthy} of the {voters} remaining voters would be healthy, and etcd needs {needed}")
            }
            Self::NoQuorum => write!(f, "etcd has no quorum"),
            Self::Corrupt => write!(f, "etcd has a corruption alarm"),
            Self::NoSpace => write!(f, "etcd is out of space, so the removal cannot be recorded"),
            Self::LastApiServer { address } => write!(f, "its Node serves the only ready API address, {address}"),
            Self::UnreadableRecord { key } => write!(f, "the record {key} cannot be read"),
        }
    }
}

impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MassDeletion { staying, peak } => {
                write!(f, "only {staying} of the {peak} voters of the last 10 minutes would stay")
            }
            Self::MinVoters { staying, minimum } => {
                write!(f, "the voters would number {staying}, and --min-voters is {minimum}")
            }
            Self::MemberAlive => write!(f, "the member still answered, and --hold-live-members is set"),
            Self::OtherNode { node } => write!(f, "Node {node} may be the same machine, and still need the member"),
            Self::Restored => {
                write!(f, "the deletion dates from before etcd was restored, or muster's cluster record was lost")
            }
        }
    }
}

impl Pending {
    /// What is happening now.
    pub fn doing(&self) -> String {
        let doing = match &self.step {
            Step::Held => "held",
            Step::ConfirmingNode => "checking the Node",
            Step::Probing { .. } => "probing etcd",
            Step::AwaitingSilence { .. } => "waiting to be sure that the member is dead",
            Step::AwaitingBatch { .. } => "waiting in case more Nodes are being deleted",
            Step::Queued => "waiting for another removal",
            Step::Retrying { fault, .. } => return format!("retrying after: {fault}"),
            Step::MovingLeader => "moving etcd's leadership",
            Step::Sending => match self.change.kind {
                Kind::Removal => "removing the member",
            },
            Step::UpdatingNode => "updating the Node",
        };
        doing.to_owned()
    }
}

//! The text of approval holds, and the advice that is printed around a removal.

use std::fmt;

use muster_common::names::NodeName;

use crate::model::{Approval, Choices, Command, Remedy, Subject};

impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MassDeletion { staying, peak } => {
                write!(f, "only {staying} of the {peak} voters of the last 10 minutes would stay")
            }
            Self::MinVoters { staying, minimum } => {
                write!(f, "the voters would number {staying}, and --min-voters is {minimum}")
            }
            Self::MemberAlive { came_back: true } => write!(f, "the member is alive, and may only have been rebooting"),
            Self::MemberAlive { .. } => write!(f, "the member was still alive, and --hold-live-members is set"),
            Self::OtherNode { node } => write!(f, "Node {node} may be the same machine, and still need the member"),
            Self::Restored => {
                write!(f, "the deletion dates from before etcd was restored, or muster's cluster record was lost")
            }
        }
    }
}

impl Approval {
    pub(crate) fn remedy(&self, choices: Choices) -> Remedy {
        match self {
            Self::MassDeletion { .. } => Remedy::say("To keep every member that is waiting to go:")
                .run(Command::KeepAll)
                .then("To approve this one:")
                .run(Command::Remove(choices.subject.clone())),
            Self::OtherNode { node } => choices.or_decide(
                Remedy::say(
                    "If you know that it is, give it a role label and an agent that reports the member's name.",
                )
                .then("The member moves to it once it answers:")
                .run(Command::LabelAsEtcd(node.clone())),
            ),
            _ => choices.or_decide(Remedy::default()),
        }
    }
}

impl Remedy {
    pub(crate) fn for_short_silence(subject: Subject) -> Self {
        let machine = subject.node().map_or("Its machine".to_owned(), ToString::to_string);
        Self::say(format!("{machine} may only be rebooting."))
            .then("If you know that it has gone for good, this removes its member at once:")
            .run(Command::Remove(subject))
    }

    pub fn for_batch(subjects: impl IntoIterator<Item = Subject>) -> Self {
        let keep = Self::say("To keep them all:").run(Command::KeepAll).then("Or approve each one that should go:");
        subjects.into_iter().map(Command::Remove).fold(keep, Self::run)
    }

    pub fn for_released_node(node: Option<NodeName>) -> Self {
        Self::say("To get the Node back, restart the kubelet (or k3s or RKE2) on its machine:")
            .run(Command::RestartKubelet)
            .then("On kubeadm, restore its role label and taint there too:")
            .run(Command::MarkControlPlane(node))
    }

    pub fn for_nothing_to_keep(node: Option<NodeName>) -> Self {
        Self::say("Deleting its Node would still remove it, unless you first run:").run(Command::AnnotateKeep(node))
    }

    pub fn for_standing_request(subject: Subject) -> Self {
        Self::say("It goes ahead when it can. To cancel it:").run(Command::Keep(subject))
    }
}

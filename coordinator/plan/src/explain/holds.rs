//! Holds and steps in words.

use std::fmt;

use super::{
    remedy::{Command, Remedy},
    who::who,
};
use crate::{
    change::{Kind, Subject},
    cluster::{Alarm, Outage},
    hold::{Approval, Hold, Missing, Safety, Unsteady},
    learning::NEAR,
    policy::Mode,
    progress::{Pending, Step},
    quorum::{Effect, Quorum},
};

impl Hold {
    /// The figures behind it. Their names are part of the API.
    pub fn numbers(&self) -> Vec<(&'static str, usize)> {
        match *self {
            Self::Safety(Safety::QuorumRisk { quorum, .. }) => {
                vec![("voters", quorum.voters), ("healthy", quorum.healthy), ("needed", quorum.needed())]
            }
            Self::Approval(Approval::MassDeletion { staying, peak }) => vec![("staying", staying), ("peak", peak)],
            Self::Approval(Approval::MinVoters { staying, minimum }) => {
                vec![("staying", staying), ("minimum", minimum)]
            }
            Self::Safety(Safety::NotCaughtUp { behind: Some(behind) }) => {
                vec![("behind", behind.try_into().unwrap_or(usize::MAX))]
            }
            _ => Vec::new(),
        }
    }

    /// `may_cancel` is false once etcd may have been sent the change.
    pub fn remedy(&self, subject: &Subject, may_cancel: bool) -> Remedy {
        let or_cancel = |first: Remedy| match may_cancel {
            true => first.then("To cancel:").run(Command::Keep(subject.clone())),
            false => first,
        };
        let or_decide = |first: Remedy| or_cancel(first.then("To approve:").run(Command::Remove(subject.clone())));
        match self {
            Self::Safety(safety) => match safety {
                &Safety::QuorumRisk { effect, quorum, unsteady, out_of_reach, drained } => {
                    or_cancel(Remedy::say(match quorum {
                        Quorum { voters: 2, .. } if effect == Effect::Moves => {
                            "Neither of two voters can be spared: see \"Change a node's address\" in muster's docs/runbooks.md."
                        }
                        Quorum { voters: 0, .. } => "Add another member first.",
                        Quorum { voters: ..=2, .. } if effect == Effect::Pauses => {
                            "So few voters can spare none: etcd would be down until the machine is back."
                        }
                        _ if quorum.healthy + unsteady >= quorum.needed() => "The hold ends if they stay healthy.",
                        _ if quorum.healthy + unsteady + drained >= quorum.needed() => {
                            "Finish the work on the drained Nodes, and uncordon them."
                        }
                        _ if out_of_reach > 0 => "Mend muster's path to the voters that are out of reach.",
                        _ if effect == Effect::Pauses => "Bring the unhealthy voters back, or stop fewer at once.",
                        _ => "Bring the unhealthy voters back, or remove them first.",
                    }))
                }
                Safety::NoQuorum(outage) => Remedy::for_outage(*outage),
                Safety::Corrupt => Remedy::say("See the finding Alarm, which says whose data is in doubt."),
                Safety::NoSpace { is_also_corrupt } => Remedy::for_alarm(&Alarm::NoSpace, true, *is_also_corrupt),
                Safety::LastApiServer { .. } => {
                    or_cancel(Remedy::say("Start another kube-apiserver first, or if that address floats, move it."))
                }
                Safety::UnreadableRecord { key, problem } => Remedy::for_unreadable(key, problem),
                Safety::NotCaughtUp { .. } => {
                    or_cancel(Remedy::say("Wait for it. If it gets no nearer, read its log, and check the peer port."))
                }
                Safety::NotAtAddress { .. } => or_cancel(Remedy::say(
                    "It must listen there, with a certificate for it: see \"Change a node's address\" in muster's docs/runbooks.md.",
                )),
                &Safety::NotSteady { member, state } => match state {
                    Unsteady::FailedLately => or_cancel(Remedy::say("The hold ends if it stays healthy.")),
                    Unsteady::NotAnswering => {
                        or_cancel(Remedy::say("It may be defragmenting already. If not, see its error in status."))
                    }
                    Unsteady::Down { blocks_removal: false } => Remedy::say("Bring it back, or remove it first."),
                    Unsteady::Down { blocks_removal: true } => {
                        Remedy::say("Bring it back. muster cannot record a removal now, so if it has gone for good:")
                            .run(Command::RemoveByHand(member))
                    }
                },
                Safety::OtherLearner { .. } => {
                    Remedy::say("Let that join finish. If it has failed, `kubectl muster status` says what to do.")
                }
                Safety::NoAccess => or_cancel(Remedy::for_denial()),
                Safety::Unconfirmed(Missing::Life) => or_decide(Remedy::say("Find out on the machine itself.")),
                Safety::Unconfirmed(Missing::FreshProbes) => {
                    or_cancel(Remedy::say("See the members' errors in status."))
                }
                Safety::Unconfirmed(Missing::EndOf(_)) => or_cancel(Remedy::say("It goes ahead after that one.")),
                Safety::Unconfirmed(Missing::Nodes) => Remedy::say("Mend muster's connection to kube-apiserver."),
            },
            Self::Approval(Approval::MassDeletion { .. }) => Remedy::say("To keep every member that is waiting to go:")
                .run(Command::KeepAll)
                .then("To approve this one:")
                .run(Command::Remove(subject.clone())),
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
            Self::QuorumRisk { quorum: Quorum { voters: 0, .. }, .. } => write!(f, "no voter would remain"),
            Self::QuorumRisk { effect, quorum: quorum @ Quorum { voters, healthy }, unsteady, drained, .. } => {
                let needed = quorum.needed();
                let state = if *unsteady > 0 { "steady" } else { "healthy" };
                let (remaining, without) = match effect {
                    Effect::Leaves => (" remaining", ""),
                    Effect::Joins | Effect::Listens => ("", ""),
                    Effect::Pauses | Effect::Moves => ("", " without it"),
                };
                write!(
                    f,
                    "only {healthy} of the {voters}{remaining} voters would be {state}{without}, and etcd needs {needed}"
                )?;
                if *drained > 0 {
                    write!(f, "; {drained} more may be switched off, having been drained")?;
                }
                if *unsteady > 0 { write!(f, "; {unsteady} more failed too lately to be relied on") } else { Ok(()) }
            }
            Self::NoQuorum(Outage::OutOfReach) => write!(f, "muster cannot reach etcd's quorum"),
            Self::NoQuorum(_) => write!(f, "etcd has no quorum"),
            Self::NotCaughtUp { behind: None } => write!(f, "the learner does not answer"),
            Self::NotCaughtUp { behind: Some(..=NEAR) } => {
                write!(f, "the learner is not getting the leader's new entries")
            }
            Self::NotCaughtUp { behind: Some(_) } => write!(f, "the learner is over {NEAR} entries behind the leader"),
            Self::NotAtAddress { address } => write!(f, "the member does not answer at {address} with its own IDs"),
            Self::NotSteady { member, state } => {
                let state = match state {
                    Unsteady::FailedLately => "failed too lately to be relied on",
                    Unsteady::NotAnswering => "serves muster no read",
                    Unsteady::Down { .. } => "is down",
                };
                write!(f, "voter {member} {state}, and defragmenting needs them all")
            }
            Self::OtherLearner { member: Some(member) } => {
                write!(f, "etcd takes one learner at a time, and has {member}")
            }
            Self::OtherLearner { member: None } => {
                write!(f, "etcd takes one learner at a time, and another has been asked for")
            }
            Self::NoAccess => write!(f, "etcd's own authentication says permission denied"),
            Self::Unconfirmed(Missing::Life) => write!(f, "nothing shows whether the member is alive or dead"),
            Self::Unconfirmed(Missing::FreshProbes) => write!(f, "the members do not answer in time for a last check"),
            Self::Unconfirmed(Missing::Nodes) => write!(f, "the API does not confirm which Nodes are being deleted"),
            Self::Unconfirmed(Missing::EndOf(other)) => write!(f, "the change to {} has to end first", who(*other)),
            Self::Corrupt => write!(f, "etcd has a corruption alarm"),
            Self::NoSpace { .. } => write!(f, "etcd is out of space, so the change cannot be recorded"),
            Self::LastApiServer { address } => write!(f, "its Node serves the only ready API address, {address}"),
            Self::UnreadableRecord { key, problem } => write!(f, "{key} cannot be read: {problem}"),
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
            Self::MemberAlive { came_back: true } => write!(f, "the member is alive, and may only have been rebooting"),
            Self::MemberAlive { .. } => write!(f, "the member was still alive, and --hold-live-members is set"),
            Self::OtherNode { node } => write!(f, "Node {node} may be the same machine, and still need the member"),
            Self::Restored => {
                write!(f, "the deletion dates from before etcd was restored, or muster's cluster record was lost")
            }
        }
    }
}

impl Pending {
    /// What a person can do about a wait that is not a hold. Outside enforce mode those commands are refused.
    pub fn remedy(&self, mode: Mode) -> Option<Remedy> {
        let can_be_ended = matches!(self.step, Step::AwaitingSilence { .. }) && mode == Mode::Enforce;
        can_be_ended.then(|| {
            let remove = Remedy::for_short_silence(self.subject.clone());
            remove.then("To keep the member:").run(Command::Keep(self.subject.clone()))
        })
    }

    /// What is happening now.
    pub fn doing(&self) -> String {
        match (&self.fault, &self.step) {
            (Some(fault), Step::Defragmenting) => return format!("making sure that it has ended, after: {fault}"),
            (Some(fault), _) => return format!("retrying after: {fault}"),
            (None, _) => {}
        }
        let doing = match &self.step {
            Step::Held => "held",
            Step::ConfirmingNode => "checking the Node",
            Step::Probing { .. } => "probing etcd",
            Step::AwaitingSilence { .. } => "waiting to be sure that the member is dead",
            Step::AwaitingBatch { .. } | Step::ConfirmingBatch { .. } => "waiting in case more Nodes are being deleted",
            Step::Outlasting { .. } => "no longer wanted; waiting in case an earlier call still lands",
            Step::Defragmenting => "defragmenting",
            Step::Queued | Step::AwaitingTurn => "waiting for another change",
            Step::Retrying { .. } => "retrying",
            Step::MovingLeader => "moving etcd's leadership",
            Step::Sending => match self.change.kind {
                Kind::Removal | Kind::LearnerRemoval => "removing the member",
                Kind::LearnerAddition { .. } => "adding the learner",
                Kind::Promotion => "promoting the learner",
                Kind::AddressUpdate { .. } => "updating the peer URL",
                Kind::Defragmentation => "defragmenting",
            },
            Step::UpdatingNode => "updating the Node",
        };
        doing.to_owned()
    }
}

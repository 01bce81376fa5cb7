//! The text of safety holds, and the remedy for each.

use std::fmt;

use bytesize::ByteSize;

use crate::model::{Choices, Effect, Missing, NEAR, Outage, Quorum, Remedy, Safety, Shortage, Unsteady, who};

impl fmt::Display for Safety {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::QuorumRisk { quorum: Quorum { voters: 0, .. }, .. } => write!(f, "no voter would remain"),
            Self::QuorumRisk {
                effect,
                quorum: quorum @ Quorum { voters, healthy },
                unsteady,
                drained,
                lacks_links,
                ..
            } => {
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
                if *lacks_links {
                    write!(f, "; some of the others cannot reach each other")?;
                }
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
                    Unsteady::Down { .. } => "is down or has diverged",
                };
                write!(f, "voter {member} {state}, and defragmenting needs them all")
            }
            Self::OtherLearner { member: Some(member) } => {
                write!(f, "etcd takes one learner at a time, and has {member}")
            }
            Self::OtherLearner { member: None } => {
                write!(f, "etcd takes one learner at a time, and another has been asked for")
            }
            Self::NoRoom(shortage) => shortage.fmt(f),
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

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (member, free, needed) = (self.member, ByteSize(self.free), ByteSize(self.needed));
        write!(f, "the disk of member {member} has {free} free, and defragmenting it needs {needed}")
    }
}

impl Safety {
    pub(crate) fn remedy(&self, choices: Choices) -> Remedy {
        let or_cancel = |sentence: &str| choices.or_cancel(Remedy::say(sentence));
        match self {
            Self::QuorumRisk { lacks_links: true, .. } => or_cancel("See the finding NoPeerLink, and mend that first."),
            &Self::QuorumRisk { effect, quorum, unsteady, out_of_reach, drained, .. } => or_cancel(match quorum {
                Quorum { voters: 2, .. } if effect == Effect::Moves => {
                    "Neither of two voters can be spared, so both must be steady, and the other must have lost this one \
                     at its old address."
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
            }),
            Self::NoQuorum(outage) => Remedy::for_outage(*outage),
            Self::Corrupt => Remedy::say("See the finding Alarm, which says whose data is in doubt."),
            Self::NoSpace { is_also_corrupt: true } => Remedy::for_no_space_under_corrupt(),
            Self::NoSpace { .. } => Remedy::say("See the finding Alarm, which says how to make room."),
            Self::LastApiServer { .. } => {
                or_cancel("Start another kube-apiserver first, or if that address floats, move it.")
            }
            Self::UnreadableRecord { key, problem } => Remedy::for_unreadable(key, problem),
            Self::NotCaughtUp { .. } => {
                or_cancel("Wait for it. If it gets no nearer, read its log, and check the peer port.")
            }
            Self::NotAtAddress { .. } => or_cancel(
                "It must listen there, with a certificate for it: see \"Change a node's address\" in muster's \
                 docs/runbooks.md.",
            ),
            &Self::NotSteady { member, state } => match state {
                Unsteady::FailedLately => or_cancel("The hold ends if it stays healthy."),
                Unsteady::NotAnswering => {
                    or_cancel("It may be defragmenting already. If not, see its error in status.")
                }
                Unsteady::Down { blocks_recovery: None } => Remedy::say("Bring it back, or remove it first."),
                Unsteady::Down { blocks_recovery: Some(way) } => Remedy::for_voter_in_the_way(member, way),
            },
            Self::NoRoom(_) => or_cancel("Free that much on the disk with its data."),
            Self::OtherLearner { .. } => {
                Remedy::say("Let that join finish. If it has failed, `kubectl muster status` says what to do.")
            }
            Self::NoAccess => choices.or_cancel(Remedy::for_denial()),
            Self::Unconfirmed(Missing::Life) => choices.or_decide(Remedy::say("Find out on the machine itself.")),
            Self::Unconfirmed(Missing::FreshProbes) => or_cancel("See the members' errors in status."),
            Self::Unconfirmed(Missing::EndOf(_)) => or_cancel("It goes ahead after that one."),
            Self::Unconfirmed(Missing::Nodes) => Remedy::say("Mend muster's connection to kube-apiserver."),
        }
    }
}

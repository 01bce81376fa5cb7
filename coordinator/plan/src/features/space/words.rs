//! The text of a sweep's steps and obstacles, and their remedies.

use std::fmt;

use super::sweep::{Obstacle, SweepStep};
use crate::model::{Command, Mode, ROOM_PERCENT, Remedy, SweepCall};

/// What to do when live data fills the quota.
pub(super) fn with_less_data(lead_in: Remedy, mode: Mode) -> Remedy {
    let less = "Delete objects that are not needed, or raise --quota-backend-bytes on one member after another. Then:";
    with_defrag(lead_in.run(Command::Top).then(less), mode)
}

/// Adds the right `defrag` command. Outside enforce mode the coordinator refuses, so that is `--direct`.
pub(super) fn with_defrag(lead_in: Remedy, mode: Mode) -> Remedy {
    match mode {
        Mode::Enforce => lead_in.run(Command::Defrag),
        Mode::Observe | Mode::Release => lead_in.then("(as root on a control-plane host)").run(Command::DefragDirect),
    }
}

impl Obstacle {
    pub fn remedy(&self, mode: Mode) -> Remedy {
        match self {
            Self::LiveData { .. } => with_less_data(Remedy::say("See what fills it:"), mode),
            Self::FullLearner(member) => {
                let remove = Remedy::say("Its node can join again afterwards. muster cannot record a removal now, so:");
                with_defrag(remove.run(Command::RemoveByHand(*member)), mode)
            }
            Self::UnknownQuota(_) => Remedy::say("If every member's size is well under its --quota-backend-bytes:")
                .run(Command::DisarmAlarms),
            Self::NotAskedFor(_) => with_defrag(Remedy::say("To do them all:"), mode),
            Self::Failed(_) => with_defrag(
                Remedy::say("Read etcd's log, and check that each disk has room for a second copy of the data. Then:"),
                mode,
            ),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LiveData { member, space } => write!(
                f,
                "live data fills the quota: compacted and defragmented, member {member} is at {space}, \
                 and the alarm stays above {ROOM_PERCENT}%"
            ),
            Self::FullLearner(member) => {
                write!(f, "the learner {member} is full, and etcd cannot defragment a learner")
            }
            Self::UnknownQuota(member) => write!(f, "member {member} does not say what its quota is"),
            Self::NotAskedFor(member) => write!(f, "member {member} is full too"),
            Self::Failed(fault) => write!(f, "etcd keeps failing: {fault}"),
        }
    }
}

impl fmt::Display for SweepCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compact { member, revision } => write!(f, "compact member {member} to revision {revision}"),
            Self::Defragment(member) => write!(f, "defragment member {member}"),
            Self::Disarm { owner, .. } => write!(f, "disarm the NOSPACE alarm of member {owner}"),
        }
    }
}

impl fmt::Display for SweepStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(call) | Self::Calling(call) => match call {
                SweepCall::Compact { member, .. } => write!(f, "compacting member {member}"),
                SweepCall::Defragment(member) => write!(f, "defragmenting member {member}"),
                SweepCall::Disarm { .. } => write!(f, "disarming NOSPACE"),
            },
            Self::Probing { .. } => write!(f, "probing etcd"),
            Self::Held(_) => write!(f, "held"),
            Self::Stuck(obstacle) => obstacle.fmt(f),
            Self::Done => write!(f, "done"),
        }
    }
}

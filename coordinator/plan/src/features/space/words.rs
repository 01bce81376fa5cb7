//! The text of a sweep's steps and obstacles, and their remedies.

use std::fmt;

use super::sweep::{Obstacle, SweepStep};
use crate::model::{Command, ROOM_PERCENT, Remedy, SweepCall, Way};

/// What to do when live data fills the quota.
pub(super) fn with_less_data(lead_in: Remedy, way: Way) -> Remedy {
    let less = "Delete objects that are not needed, or raise --quota-backend-bytes on one member after another. Then:";
    lead_in.run(Command::Top).then(less).run(Command::Defrag.by(way))
}

impl Obstacle {
    pub fn remedy(&self, way: Way) -> Remedy {
        let defrag = |lead_in: &str| Remedy::say(lead_in).run(Command::Defrag.by(way));
        match self {
            // A Pod or a Namespace is written to before it is deleted, and NOSPACE refuses that write.
            Self::LiveData { space, .. } => {
                let remedy = with_less_data(Remedy::say("See what fills it:"), way);
                let remedy = remedy.then("Pods and Namespaces cannot be deleted under the alarm.");
                match space.percent_of_quota() {
                    Some(..100) => {
                        remedy.then("To use the last of the room for that, first:").run(Command::Disarm.by(way))
                    }
                    _ => remedy.then("If they are what fills it, the quota has to be raised."),
                }
            }
            Self::FullLearner(member) => {
                Remedy::say("Its node can join again afterwards:").run(Command::remove(*member, way))
            }
            Self::UnknownQuota(_) => Remedy::say(
                "Each voter is as small as it can be made. If that is too large, etcd raises the alarm again:",
            )
            .run(Command::Disarm.by(way)),
            Self::NotAskedFor(_) => defrag("To do them all:"),
            Self::NoRoom(_) | Self::DiskFull(_) => {
                defrag("Make room for a second copy of the data on that member's disk. Then:")
            }
            Self::Restarted(_) | Self::Failed(_) => {
                defrag("Read etcd's log, and check that its disk has room for a second copy of the data. Then:")
            }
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
            Self::NoRoom(shortage) => shortage.fmt(f),
            Self::DiskFull(member) => write!(f, "member {member} cannot be defragmented, because its disk is full"),
            Self::Restarted(member) => {
                write!(
                    f,
                    "member {member} has restarted and is no smaller, as happens if its disk is too full to defragment on"
                )
            }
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

//! Space, sweeps and etcd's known flaws in words.

use std::fmt;

use bytesize::ByteSize;

use super::remedy::{Command, Remedy};
use crate::{
    command::Warning,
    flaws,
    policy::Mode,
    space::{ROOM_PERCENT, Sizes, Space},
    sweep::SweepCall,
    sweeper::{Obstacle, SweepStep},
};

const LESS_DATA: &str =
    "Delete objects that are not needed, or raise --quota-backend-bytes on one member after another.";

pub(super) fn for_low(space: Space, mode: Mode) -> Remedy {
    let is_mostly_in_use = space.defragmented().is_low();
    let lead_in = match is_mostly_in_use {
        true => {
            Remedy::say("Most of it is in use. If kube-apiserver's next compaction, within 10 minutes, frees little:")
                .then(LESS_DATA)
                .then("Then:")
        }
        false => Remedy::say("At the quota etcd takes no more writes. To give the free space back:"),
    };
    with_defrag(lead_in, mode)
}

pub(super) fn for_alarm(is_automatic: bool, obstacle: Option<&Obstacle>, mode: Mode) -> Remedy {
    match obstacle {
        Some(obstacle) => obstacle.remedy(mode),
        None if is_automatic => with_defrag(Remedy::say("muster recovers by itself. If it has not begun:"), mode),
        None => with_defrag(Remedy::say("This compacts, defragments and disarms:"), mode),
    }
}

/// The coordinator's own is refused outside enforce mode.
fn with_defrag(lead_in: Remedy, mode: Mode) -> Remedy {
    match mode {
        Mode::Enforce => lead_in.run(Command::Defrag),
        Mode::Observe | Mode::Release => lead_in.then("(as root on a control-plane host)").run(Command::DefragDirect),
    }
}

pub(super) fn for_flaws(version: &str, skips_routine: bool) -> Remedy {
    let (major, minor, patch) = flaws::of(version).map(|(_, mended_in)| mended_in).max().unwrap_or_default();
    let upgrade = Remedy::say(format!("etcd {major}.{minor}.{patch} mends that."));
    if skips_routine { upgrade.then("Until then --defragment acts only when etcd is out of space.") } else { upgrade }
}

pub(super) fn flaws_of(version: &str) -> String {
    flaws::of(version).map(|(flaw, _)| format!("{} ({})", flaw.what, flaw.source)).collect::<Vec<_>>().join("; ")
}

impl Obstacle {
    pub fn remedy(&self, mode: Mode) -> Remedy {
        match self {
            Self::LiveData { .. } => with_defrag(Remedy::say(LESS_DATA).then("Then:"), mode),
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

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compacts => write!(f, "etcd is out of space, so its history is compacted first, which may free more"),
            Self::NoMargin { voters: 1 } => write!(f, "with one voter, the whole cluster waits until it is done"),
            Self::NoMargin { .. } => write!(f, "two voters can spare none, so the whole cluster may wait for each"),
            Self::LastApiServer(address) => write!(f, "the only ready API address, {address}, stalls meanwhile"),
            Self::Flawed { version } => {
                write!(f, "on etcd {version} defragmenting can, rarely, corrupt a member; choose a quiet time")
            }
            Self::LeftOut(member) => write!(f, "member {member} is left out, because it has another change pending"),
        }
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, in_use) = (ByteSize(self.size), ByteSize(self.in_use));
        match self.quota.zip(self.percent_of_quota()) {
            Some((quota, percent)) => {
                write!(f, "{percent}% of its quota ({size} of {}, {in_use} in use)", ByteSize(quota))
            }
            None => write!(f, "{size} ({in_use} in use)"),
        }
    }
}

/// Follows "has been".
impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.after {
            Some(after) => write!(f, "defragmented from {} to {}", ByteSize(self.before), ByteSize(after)),
            None => write!(f, "asked to defragment, and was not seen to finish"),
        }
    }
}

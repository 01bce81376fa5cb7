//! `disarm` and `compact`. Neither changes a member, so neither has an entry in the ledger, and both are safe to repeat.

use muster_common::{names::MemberId, time::Now};

use crate::{
    gate::unrecorded,
    model::{Alarm, Cluster, Member, Policy, Refusal, World, store::Revision},
};

/// The alarms that may be disarmed, each with its owner. CORRUPT comes alone: NOSPACE may need a sweep after it.
pub fn disarming(world: &World, policy: &Policy, now: Now) -> Result<Vec<(MemberId, Alarm)>, Refusal> {
    let cluster = with_quorum(world, policy, now)?;
    let alarm = if cluster.has_alarm(&Alarm::Corrupt) { Alarm::Corrupt } else { Alarm::NoSpace };
    let raised = Vec::from_iter(cluster.alarms.iter().filter(|(_, raised)| *raised == alarm).cloned());
    let is_at_quota = |member: &&Member| member.details.space.percent_of_quota() >= Some(100);
    let refusal = match alarm {
        // Writes would go on from different data, and the difference would spread. A voter that is down counts too.
        Alarm::Corrupt => in_doubt(cluster).map(|voter| Refusal::DataInDoubt(voter.id)),
        // An unknown quota is no reason to refuse. If there is no room, etcd only raises the alarm again.
        _ => cluster.members.values().find(is_at_quota).map(|member| Refusal::StillFull(member.id)),
    };
    refusal.filter(|_| !raised.is_empty()).map_or(Ok(raised), Err)
}

/// The revision to compact to.
pub fn compaction(world: &World, policy: &Policy, now: Now) -> Result<Revision, Refusal> {
    let cluster = with_quorum(world, policy, now)?;
    // The history may be the only sign of where the members' data parted.
    match cluster.has_alarm(&Alarm::Corrupt) {
        true => Err(Refusal::Held("etcd has a corruption alarm".to_owned())),
        false => Ok(cluster.revision),
    }
}

/// Under CORRUPT, a voter that is not known to hold the majority's data.
pub(super) fn in_doubt(cluster: &Cluster) -> Option<&Member> {
    let sound = cluster.sound_majority().unwrap_or_default();
    cluster.voters().find(|voter| !sound.contains(&voter.id))
}

fn with_quorum<'a>(world: &'a World, policy: &'a Policy, now: Now) -> Result<&'a Cluster, Refusal> {
    Some(unrecorded::view(world, policy, now)?.cluster).filter(|it| it.has_quorum(now)).ok_or(Refusal::NoQuorum)
}

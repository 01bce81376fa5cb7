//! Which member to take a snapshot from. The choice matters: etcd serves one from any member, however far behind.

use std::cmp::Reverse;

use muster_common::{names::MemberId, time::Now};

use crate::model::{Alarm, Cluster, Member, Refusal, World};

/// Ranks the voters: the least is chosen. Fields are compared in the order written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Unfitness {
    /// It has restarted since its hash was last compared, so something may have changed its file.
    is_unvetted: bool,
    /// A removal would cut the stream, and a defragmentation would block the member until the stream's end.
    has_change_pending: bool,
    /// Avoid the leader, because every write waits for its disk.
    leads: bool,
    lag: Reverse<u64>,
}

/// Chooses a voter that has just served a linearizable read. `skipped` are members whose snapshots were damaged.
pub fn snapshot_source<'a>(world: &'a World, now: Now, skipped: &[MemberId]) -> Result<&'a Member, Refusal> {
    let cluster = world.cluster.as_ref().ok_or(Refusal::NotCurrent)?;
    if cluster.has_alarm(&Alarm::Corrupt) {
        return Err(Refusal::Corrupt);
    }
    let current = cluster.voters().filter(|voter| voter.is_healthy(now) && !is_suspect(cluster, voter));
    let current: Vec<&Member> = current.collect();
    let best = current.iter().copied().filter(|voter| !skipped.contains(&voter.id)).min_by_key(|voter| Unfitness {
        is_unvetted: !voter.vitals.is_vetted,
        has_change_pending: world.store.iter().any(|store| store.records.ledger().get(voter.id).is_some()),
        leads: cluster.leader == Some(voter.id),
        lag: Reverse(voter.details.raft_index),
    });
    best.ok_or(if current.is_empty() { Refusal::NoQuorum } else { Refusal::NoOtherMember })
}

/// The best member that answers at all, for when `snapshot_source` finds none. `own` is the one that the person named.
pub fn last_resort_source<'a>(
    cluster: &'a Cluster,
    now: Now,
    own: Option<MemberId>,
    skipped: &[MemberId],
) -> Option<&'a Member> {
    let answering = cluster.members.values().filter(|member| member.is_answering(now) || member.is_healthy(now));
    // Under CORRUPT, prefer the member that the person named, since a higher raft index is no sign of better data.
    let is_chosen = |member: &Member| cluster.has_alarm(&Alarm::Corrupt) && own == Some(member.id);
    let rank = |member: &&Member| (!is_suspect(cluster, member), is_chosen(member), member.details.raft_index);
    answering.filter(|member| !skipped.contains(&member.id)).max_by_key(rank)
}

/// Whether a CORRUPT alarm names the member, or its data has diverged from the others'.
fn is_suspect(cluster: &Cluster, member: &Member) -> bool {
    cluster.has_diverged(member) || cluster.alarms.contains(&(member.id, Alarm::Corrupt))
}

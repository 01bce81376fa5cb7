//! Which member a snapshot is taken from. etcd gives one from any, however far behind it is.

use std::cmp::Reverse;

use muster_common::time::Now;

use super::refusal::Refusal;
use crate::{
    cluster::{Alarm, Member},
    world::World,
};

/// The least is chosen, and fields are compared in the order written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Unfitness {
    /// A removal would cut the stream, and a defragmentation would block the member until the stream's end.
    has_change_pending: bool,
    /// Every write waits for the leader's disk.
    leads: bool,
    lag: Reverse<u64>,
}

pub fn snapshot_source(world: &World, now: Now) -> Result<&Member, Refusal> {
    let cluster = world.cluster.as_ref().ok_or(Refusal::NotCurrent)?;
    if cluster.has_alarm(&Alarm::Corrupt) {
        return Err(Refusal::Corrupt);
    }
    let has_diverged =
        |voter: &Member| cluster.strangers.values().any(|stranger| stranger.diverged() == Some(voter.id));
    let current = cluster.voters().filter(|voter| voter.is_healthy(now) && !has_diverged(voter));
    let best = current.min_by_key(|voter| Unfitness {
        has_change_pending: world.store.iter().any(|store| store.records.ledger().get(voter.id).is_some()),
        leads: cluster.leader == Some(voter.id),
        lag: Reverse(voter.details.raft_index),
    });
    best.ok_or(Refusal::NoQuorum)
}

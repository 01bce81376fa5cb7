//! When to fence the cluster that a recovery replaced.
//!
//! Old members that come back with a majority serve the old cluster, often behind the same load balancer. A fence
//! switches on etcd's authentication there, with no user for kube-apiserver. That touches no data and can be undone,
//! but it stops an API. So muster does it unasked only when the old cluster cannot be the one that people are using.

use std::time::Duration;

use muster_common::{
    address::Endpoint,
    lineage::{Lineage, OldMember},
    time::Now,
};

use crate::model::{Access, Mode, OldCluster, Policy, World};

pub(crate) mod findings;

/// If the old cluster has had quorum for longer than this, people may have come to rely on it.
const JUST_STARTED: Duration = Duration::from_mins(1);
/// Uptimes and the time of the recovery are in whole seconds.
const ROUNDING: Duration = Duration::from_secs(2);
/// An old cluster that is this many revisions ahead may be in use. The figure is more than a survivor lags by, and more
/// than a cluster writes in its first minute.
const MOST_REVISIONS_AHEAD: i64 = 10_000;

/// Why muster does not fence the old cluster by itself, and leaves the decision to a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    OwnUsers,
    NotEnforcing,
    Unfenced,
    /// Some of its members never stopped, so they may only have been cut off from the host that was recovered.
    KeptRunning,
    NotJustStarted,
    HasTakenWrites,
    /// muster left this cluster to a person earlier. A restart of its members does not change that.
    LeftBefore,
}

/// The old cluster, if muster should fence it now without being asked.
pub fn due<'a>(world: &'a World, policy: &Policy, now: Now) -> Option<&'a OldCluster> {
    let (lineage, old) = sides(world)?;
    (old.access != Access::Fenced && doubt(world, lineage, old, policy.mode, now).is_none()).then_some(old)
}

/// This cluster's lineage, and the old cluster. `None` unless muster follows the recovered one, so that a fence can
/// never land on the cluster that muster runs in.
pub fn sides(world: &World) -> Option<(&Lineage, &OldCluster)> {
    let (lineage, old) = lineage(world).zip(world.old_cluster.as_ref())?;
    (old.id != lineage.cluster_id).then_some((lineage, old))
}

/// The stored lineage, only if `recover` made the very cluster that muster follows.
pub fn lineage(world: &World) -> Option<&Lineage> {
    let (cluster, store) = world.cluster.as_ref().zip(world.store.as_ref())?;
    store.lineage.as_ref().filter(|lineage| lineage.cluster_id == cluster.id)
}

pub fn was_left_to_a_person(world: &World, old: &OldCluster) -> bool {
    world.store.as_ref().is_some_and(|store| store.split_brain == Some(old.id))
}

/// Where the old cluster may answer. A host that has rejoined is left out.
pub fn places_to_look(world: &World) -> Vec<Endpoint> {
    let members = world.cluster.iter().flat_map(|cluster| cluster.members.values());
    let listed: Vec<Endpoint> = members.flat_map(|member| &member.client_urls).flat_map(|url| url.parse()).collect();
    let old = lineage(world).into_iter().flat_map(|lineage| lineage.old_members.keys());
    old.filter(|endpoint| !listed.contains(endpoint)).cloned().collect()
}

pub fn doubt(world: &World, lineage: &Lineage, old: &OldCluster, mode: Mode, now: Now) -> Option<Doubt> {
    let since_recovery = Duration::from_secs(now.unix.saturating_sub(lineage.recovered_at)) + ROUNDING;
    let has_kept_running = |(endpoint, uptime): (&Endpoint, &Option<Duration>)| {
        lineage.old_members.get(endpoint) != Some(&OldMember::Down) || uptime.is_some_and(|up| up > since_recovery)
    };
    // One member may run for hours before a second joins it, so the quorum is new if the long-running members are not a
    // majority. A majority must also answer, or the quorum could rest on members whose uptime is unknown.
    let earlier = old.members.values().filter(|uptime| uptime.is_none_or(|up| up > JUST_STARTED)).count();
    let is_new_quorum = earlier * 2 <= old.voters && old.members.len() * 2 > old.voters;
    // Skip this test after a restore from a snapshot: the old cluster is then ahead by every write that the snapshot
    // lacks.
    let has_taken_writes =
        !lineage.from_snapshot && old.revision.saturating_sub(lineage.highest_revision_seen) > MOST_REVISIONS_AHEAD;
    match old.access {
        Access::OwnUsers => Some(Doubt::OwnUsers),
        _ if mode != Mode::Enforce => Some(Doubt::NotEnforcing),
        Access::Unfenced => Some(Doubt::Unfenced),
        _ if old.members.iter().any(has_kept_running) => Some(Doubt::KeptRunning),
        _ if !is_new_quorum => Some(Doubt::NotJustStarted),
        _ if has_taken_writes => Some(Doubt::HasTakenWrites),
        _ if was_left_to_a_person(world, old) => Some(Doubt::LeftBefore),
        _ => None,
    }
}

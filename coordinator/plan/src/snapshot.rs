//! What muster knows of the snapshots that others save, when that is cause for alarm, and when to ask for one at once.

use std::time::Duration;

use muster_common::time::Now;

use crate::{
    advice::PLANNED_STOP,
    finding::Finding,
    node::Node,
    policy::{Mode, Policy},
    records::{Records, Saved, Snapshots},
    view::View,
    world::World,
};

/// How long the Job that muster starts at an install may take, before status calls for a person.
const FIRST_JOB_TAKES: Duration = Duration::from_mins(5);

/// Starts the clock for the first snapshot, so that a new install is not overdue at once.
pub(crate) fn expect(view: &View, snapshots: &mut Snapshots) {
    let since = snapshots.expected_since.unwrap_or(view.now.unix);
    snapshots.expected_since = view.policy.snapshot_max_age.map(|_| since);
}

pub(crate) fn finding(view: &View, records: &Records) -> Option<Finding> {
    // Without a quorum the record may be old, and there is worse to attend to.
    let max_age = view.policy.snapshot_max_age.filter(|_| view.cluster.has_quorum(view.now))?;
    let snapshots @ Snapshots { last, expected_since, .. } = &records.cluster.snapshots;
    let since = last.as_ref().map(|last| last.saved_at).max(*expected_since)?;
    let limit =
        if view.policy.snapshot_job && has_none(view, snapshots) { max_age.min(FIRST_JOB_TAKES) } else { max_age };
    if view.now.unix.saturating_sub(since) > limit.as_secs() {
        return Some(Finding::SnapshotOverdue { limit, is_first: last.is_none() });
    }
    let Some(last) = last else { return Some(Finding::NoSnapshot) };
    let is_stranded = is_lost(view, last) || host(view, last).is_some_and(|node| is_going(view, records, node));
    last.node.clone().filter(|_| is_stranded).map(|node| Finding::SnapshotStranded { node })
}

/// Whether the snapshot Job should run now, ahead of its schedule. `has_succeeded` is the CronJob's own word.
///
/// The answer is the time since when the Job has been needed. It goes in the Job's name, so one need starts one Job,
/// however often it is asked and whichever replica leads. Repeated Jobs would prune away the older snapshots.
pub fn job_needed_since(world: &World, policy: &Policy, now: Now, has_succeeded: bool) -> Option<u64> {
    let view = View::new(world, policy, now).filter(|view| view.is_current() && policy.mode != Mode::Release)?;
    let snapshots = &view.stored.cluster.snapshots;
    match &snapshots.last {
        // Not while its Node is still there, even if it is down or being deleted. The Job could land on it again.
        Some(last) if is_lost(&view, last) => Some(last.saved_at),
        _ => snapshots.expected_since.filter(|_| !has_succeeded || has_none(&view, snapshots)),
    }
}

/// Observe mode keeps its records in memory, so there a new leader may merely not have heard of the last snapshot.
fn has_none(view: &View, snapshots: &Snapshots) -> bool {
    snapshots.last.is_none() && view.policy.mode == Mode::Enforce
}

/// The Node on whose own disk a snapshot lies, unless that Node has been deleted.
fn host<'a>(view: &View<'a>, saved: &Saved) -> Option<&'a Node> {
    let namesake = view.world.nodes.get(saved.node.as_ref()?);
    namesake.filter(|node| saved.node_uid.as_ref().is_none_or(|uid| *uid == node.uid))
}

fn is_lost(view: &View, saved: &Saved) -> bool {
    saved.node.is_some() && view.world.nodes_current && host(view, saved).is_none()
}

/// It is being deleted, or has been off for longer than a reboot takes.
fn is_going(view: &View, records: &Records, node: &Node) -> bool {
    let member = records.binding(&node.uid).and_then(|binding| view.bound_member(binding));
    let is_dead = member.is_some_and(|member| member.is_dead(view.now, PLANNED_STOP));
    node.is_terminating() || (is_dead && !view.world.reports.contains_key(&node.name))
}

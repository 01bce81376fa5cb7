//! What muster knows of the snapshots that others save, and when that is cause for alarm.

use muster_common::names::NodeName;

use crate::{
    advice::PLANNED_STOP,
    finding::Finding,
    records::{Records, Snapshots},
    view::View,
};

/// Starts the clock for the first snapshot, so that a new install is not overdue at once.
pub(crate) fn expect(view: &View, snapshots: &mut Snapshots) {
    let since = snapshots.expected_since.unwrap_or(view.now.unix);
    snapshots.expected_since = view.policy.snapshot_max_age.map(|_| since);
}

pub(crate) fn finding(view: &View, records: &Records) -> Option<Finding> {
    // Without a quorum the record may be old, and there is worse to attend to.
    let max_age = view.policy.snapshot_max_age.filter(|_| view.cluster.has_quorum(view.now))?;
    let Snapshots { last, expected_since } = &records.cluster.snapshots;
    let since = last.as_ref().map(|last| last.saved_at).max(*expected_since)?;
    if view.now.unix.saturating_sub(since) > max_age.as_secs() {
        return Some(Finding::SnapshotOverdue { max_age, is_first: last.is_none() });
    }
    last.as_ref()?
        .node
        .clone()
        .filter(|node| has_gone(view, records, node))
        .map(|node| Finding::SnapshotStranded { node })
}

fn has_gone(view: &View, records: &Records, name: &NodeName) -> bool {
    let Some(node) = view.world.nodes.get(name) else { return view.world.nodes_current };
    let member = records.binding(&node.uid).and_then(|binding| view.bound_member(binding));
    let is_off =
        member.is_some_and(|member| member.is_dead(view.now, PLANNED_STOP)) && !view.world.reports.contains_key(name);
    node.is_terminating() || is_off
}

//! Findings about snapshots that are missing, overdue, or lost with their host.

use std::time::Duration;

use humantime::format_duration;

use super::{has_none, host, is_lost};
use crate::model::{Command, Finding, FindingKind, Node, PLANNED_STOP, Records, Remedy, Snapshots, View};

/// How long the snapshot Job that muster starts at an install may take before status reports it as overdue.
const FIRST_JOB_TAKES: Duration = Duration::from_mins(5);

pub(crate) fn snapshot(view: &View, records: &Records) -> Option<Finding> {
    // Say nothing without quorum: the record may be old, and the outage matters more.
    let max_age = view.policy.snapshot_max_age.filter(|_| view.cluster.has_quorum(view.now))?;
    let snapshots @ Snapshots { last, expected_since, .. } = &records.cluster.snapshots;
    let since = last.as_ref().map(|last| last.saved_at).max(*expected_since)?;
    let limit =
        if view.policy.snapshot_job && has_none(view, snapshots) { max_age.min(FIRST_JOB_TAKES) } else { max_age };
    if view.now.unix.saturating_sub(since) > limit.as_secs() {
        let limit = format_duration(limit);
        let message = match last {
            None => format!("no snapshot has ever been saved on a schedule, and one was due within {limit}"),
            Some(_) => format!("no snapshot has been saved on a schedule within --snapshot-max-age, which is {limit}"),
        };
        let remedy = Remedy::say("The log of the last Job says why. To find it:").run(Command::ListSnapshotJobs);
        return Some(Finding::new(FindingKind::SnapshotOverdue, message, remedy));
    }
    let Some(last) = last else {
        let remedy = Remedy::say("Status shows one as soon as it has been saved.");
        return Some(
            Finding::new(FindingKind::NoSnapshot, "muster knows of no snapshot from the schedule yet", remedy).note(),
        );
    };
    let is_stranded = is_lost(view, last) || host(view, last).is_some_and(|node| is_going(view, records, node));
    let node = last.node.as_ref().filter(|_| is_stranded)?;
    let message = format!("the last scheduled snapshot lies only on {node}, which has gone");
    let remedy = Remedy::say("Take another now: see \"No recent snapshot\" in muster's docs/runbooks.md.");
    Some(Finding::new(FindingKind::SnapshotStranded, message, remedy).on_node(node))
}

/// Whether the Node is being deleted, or has been off for longer than a reboot takes.
fn is_going(view: &View, records: &Records, node: &Node) -> bool {
    let member = records.binding(&node.uid).and_then(|binding| view.bound_member(binding));
    let is_dead = member.is_some_and(|member| member.is_dead(view.now, PLANNED_STOP));
    node.is_terminating() || (is_dead && !view.world.reports.contains_key(&node.name))
}

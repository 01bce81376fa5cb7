//! Findings about snapshots that are missing, overdue or lost with their host, and about a backup that is behind.

use std::time::Duration;

use humantime::format_duration;

use super::{copies, is_stranded};
use crate::model::{BackupCopy, Command, Finding, FindingKind, Records, Remedy, Snapshots, View};

/// For a recorder that reports to a coordinator which has no `--backup-max-lag`.
const USUAL_MAX_LAG: Duration = Duration::from_mins(2);

pub(crate) fn snapshot(view: &View, records: &Records) -> Option<Finding> {
    // Say nothing without quorum: the record may be old, and the outage matters more.
    let max_age = view.policy.snapshot_max_age.filter(|_| view.cluster.has_quorum(view.now))?;
    let Snapshots { last, expected_since, .. } = &records.cluster.snapshots;
    let since = last.as_ref().map(|last| last.saved_at).max(*expected_since)?;
    if view.now.unix.saturating_sub(since) > max_age.as_secs() {
        let limit = format_duration(max_age);
        let message = match last {
            None => format!("no snapshot has ever been saved on a schedule, and one was due within {limit}"),
            Some(_) => format!("no snapshot has been saved on a schedule within --snapshot-max-age, which is {limit}"),
        };
        return Some(Finding::new(FindingKind::SnapshotOverdue, message, see_the_recorders()));
    }
    let Some(last) = last else {
        let remedy = Remedy::say("Status shows one as soon as it has been saved.");
        return Some(
            Finding::new(FindingKind::NoSnapshot, "muster knows of no snapshot from the schedule yet", remedy).note(),
        );
    };
    let node = last.node.as_ref().filter(|_| is_stranded(view, records, last))?;
    let message = format!("the last scheduled snapshot lies only on {node}, which has gone");
    let remedy = Remedy::say("Take another now: see \"No recent snapshot\" in muster's docs/runbooks.md.");
    Some(Finding::new(FindingKind::SnapshotStranded, message, remedy).on_node(node))
}

pub(crate) fn behind(view: &View) -> Option<Finding> {
    // Without quorum there are no changes to record. A standby coordinator gets no reports, and its `since` is zero.
    let leading_since =
        Some(view.world.outbox.since).filter(|since| !since.is_zero() && view.cluster.has_quorum(view.now))?;
    let copies = copies(view.world, view.now);
    if let Some(copy) = copies.iter().find(|copy| copy.has_failed_proof) {
        let message =
            format!("the backup in {} has failed its proof: a base and its log do not add up to the next", place(copy));
        let remedy =
            Remedy::say("The log or a member's data is wrong: see \"Backup behind\" in muster's docs/runbooks.md.");
        return Some(Finding::new(FindingKind::BackupBehind, message, remedy));
    }
    let max_lag = view.policy.backup_max_lag.or((!copies.is_empty()).then_some(USUAL_MAX_LAG))?;
    // A new leader has heard from nobody yet, and the first recorder that it hears from need not be the best.
    let has_listened = view.now.time >= leading_since + max_lag;
    let best = |is_in_bucket: bool| {
        copies.iter().filter(|copy| copy.is_in_bucket == is_in_bucket).min_by_key(|copy| copy.behind)
    };
    let limit = format_duration(max_lag);
    let message = match [best(false), best(true)].into_iter().flatten().find(|copy| copy.behind > max_lag) {
        None if has_listened && copies.is_empty() => format!("no recorder has reported within {limit}"),
        Some(copy) if has_listened => {
            let why = copy.problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
            let best = if copy.is_in_bucket { "" } else { "best " };
            format!("the {best}backup, in {}, is more than {limit} behind{why}", place(copy))
        }
        _ => {
            let (copy, problem) = copies.iter().find_map(|copy| Some((copy, copy.problem.as_ref()?)))?;
            let message = format!("the backup in {} has a problem: {problem}", place(copy));
            return Some(Finding::new(FindingKind::BackupBehind, message, see_the_recorders()).note());
        }
    };
    Some(Finding::new(FindingKind::BackupBehind, message, see_the_recorders()))
}

fn place(copy: &BackupCopy) -> String {
    if copy.is_in_bucket || copy.machine.is_empty() {
        copy.place.clone()
    } else {
        format!("{} on {}", copy.place, copy.machine)
    }
}

fn see_the_recorders() -> Remedy {
    Remedy::say("The recorders' logs say more. To find them:").run(Command::ListRecorders)
}

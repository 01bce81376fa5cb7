//! Snapshots: which member to take one from, which ones have been saved, and when one is needed at once.

use muster_common::time::Now;

use crate::model::{Mode, Node, Policy, Saved, Snapshots, View, World};

pub(crate) mod findings;
mod requests;
mod source;

pub(crate) use requests::note_snapshot;
pub use source::{last_resort_source, snapshot_source};

/// Starts the clock for the first snapshot, so that a new install is not overdue at once.
pub(crate) fn expect(view: &View, snapshots: &mut Snapshots) {
    let since = snapshots.expected_since.unwrap_or(view.now.unix);
    snapshots.expected_since = view.policy.snapshot_max_age.map(|_| since);
}

/// Whether the snapshot Job should run now, ahead of its schedule. `has_succeeded` comes from the CronJob's status.
///
/// Returns the time since when the Job has been needed. That time goes in the Job's name, so only one Job is started,
/// however often this is called and whichever replica leads. Repeated Jobs would prune away the older snapshots.
pub fn job_needed_since(world: &World, policy: &Policy, now: Now, has_succeeded: bool) -> Option<u64> {
    let view = View::new(world, policy, now).filter(|view| view.is_current() && policy.mode != Mode::Release)?;
    let snapshots = &view.stored.cluster.snapshots;
    match &snapshots.last {
        // Wait until the snapshot's Node has gone. While it is only down or being deleted, the Job could land on it.
        Some(last) if is_lost(&view, last) => Some(last.saved_at),
        _ => snapshots.expected_since.filter(|_| !has_succeeded || has_none(&view, snapshots)),
    }
}

/// Whether there is certainly no snapshot. Observe mode stores no records, so a new leader there cannot tell.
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

//! Backups: which member to take a snapshot from, and what muster knows of the snapshots and the logs that others keep.

use crate::model::{Node, PLANNED_STOP, Records, Saved, View};

mod copies;
pub(crate) mod findings;
mod requests;
mod source;

pub use copies::{FORGOTTEN_AFTER, copies};
pub(crate) use requests::note_snapshot;
pub use source::{last_resort_source, snapshot_source};

/// Starts the clock for the first snapshot, so that a new install is not overdue at once, and notes the recorders' bases.
pub(crate) fn track(view: &View, records: &mut Records) {
    let since = records.cluster.snapshots.expected_since.unwrap_or(view.now.unix);
    records.cluster.snapshots.expected_since = view.policy.snapshot_max_age.map(|_| since);
    let is_news = |base: &Saved| {
        records.cluster.snapshots.last.as_ref().is_none_or(|last| {
            let is_later = base.revision > last.revision || base.saved_at > last.saved_at;
            (&base.place, &base.node) != (&last.place, &last.node) && (is_later || is_stranded(view, records, last))
        })
    };
    if let Some(base) = best_base(view, records).filter(is_news) {
        let snapshots = &mut records.cluster.snapshots;
        snapshots.one_off.take_if(|one_off| one_off.saved_at <= base.saved_at);
        snapshots.last = Some(base);
    }
}

/// Of the bases that recorders have just reported, the furthest one whose host is not on its way out.
fn best_base(view: &View, records: &Records) -> Option<Saved> {
    let current = view.world.recordings.iter().filter(|recording| copies::is_current(view.world, recording, view.now));
    let with_uid = |base: Saved| Saved { node_uid: host(view, &base).map(|node| node.uid.clone()), ..base };
    let bases = current.filter_map(|recording| recording.base.clone()).map(with_uid);
    bases.filter(|base| !is_stranded(view, records, base)).max_by_key(|base| base.revision)
}

/// The Node on whose own disk a snapshot lies, unless that Node has been deleted.
fn host<'a>(view: &View<'a>, saved: &Saved) -> Option<&'a Node> {
    let namesake = view.world.nodes.get(saved.node.as_ref()?);
    namesake.filter(|node| saved.node_uid.as_ref().is_none_or(|uid| *uid == node.uid))
}

/// Whether a snapshot's Node has been deleted, is being deleted, or has been off for longer than a reboot takes.
fn is_stranded(view: &View, records: &Records, saved: &Saved) -> bool {
    let Some(node) = host(view, saved) else { return saved.node.is_some() && view.world.nodes_current };
    let member = records.binding(&node.uid).and_then(|binding| view.bound_member(binding));
    let is_dead = member.is_some_and(|member| member.is_dead(view.now, PLANNED_STOP));
    node.is_terminating() || (is_dead && !view.world.reports.contains_key(&node.name))
}

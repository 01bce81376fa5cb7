//! Keeping etcd under its quota: defragmenting through the ledger, and the sweep that recovers from NOSPACE.

use crate::model::{Change, Kind, Member, Records, Sizes, Trigger, View};

pub(crate) mod findings;
mod known_faults;
mod proposals;
mod requests;
pub mod sweep;
mod words;

pub(crate) use proposals::propose;
pub use requests::Defrag;

fn new_defragmentation(view: &View, records: &Records, member: &Member, trigger: Trigger) -> Change {
    let sizes = Some(Sizes { before: member.details.space.size, after: None, disk_was_full: false });
    Change { sizes, ..view.new_change(records, Kind::Defragmentation, (member.id, &member.name), trigger) }
}

/// Whether the member's last defragmentation failed on a full disk, and its file has not shrunk since.
fn found_disk_full(records: &Records, member: &Member) -> bool {
    let last = records.ledger().last_defragmentation(member.id).and_then(|past| past.change.sizes);
    last.is_some_and(|sizes| sizes.disk_was_full && member.details.space.size >= sizes.before)
}

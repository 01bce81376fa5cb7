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
    let sizes = Some(Sizes { before: member.details.space.size, after: None });
    Change { sizes, ..view.new_change(records, Kind::Defragmentation, (member.id, &member.name), trigger) }
}

//! What a sentence calls the member of a change.

use muster_common::names::MemberId;

use crate::change::NEWCOMER;

pub(super) fn who(member: MemberId) -> String {
    if member == NEWCOMER { "the new learner".to_owned() } else { format!("member {member}") }
}

//! Adding a learner. Only a person asks for it, usually through `rejoin`.

use std::time::Duration;

use super::proposal::{Conditions, Proposal, Stage};
use crate::{change::NEWCOMER, records::Records, view::View};

/// A learner that nobody starts blocks every other join, so a request is not left to outlast whoever made it.
const REQUEST_LASTS: Duration = Duration::from_mins(1);

pub(super) fn propose(view: &View, records: &Records) -> Option<Proposal> {
    let change = records.ledger().get(NEWCOMER)?;
    if view.cluster.member_at(change.kind.adds()?).is_some() {
        return Some(Proposal::over(NEWCOMER, change));
    }
    let stands = change.requester.is_some() && view.now.unix.abs_diff(change.asked_at) < REQUEST_LASTS.as_secs();
    stands.then(|| Proposal { member: NEWCOMER, change: change.clone(), stage: Stage::Wanted(Conditions::routine()) })
}

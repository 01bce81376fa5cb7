//! Defragmenting the voters, one at a time: those that a person has asked for, and those that are due.

use std::{collections::BTreeSet, time::Duration};

use super::{found_disk_full, known_faults, new_defragmentation};
use crate::{
    gate::{Conditions, Proposal, Stage},
    model::{Change, Effects, Fault, Kind, Member, Records, Sizes, Space, Step, Trigger, View},
    safety::{self, api_servers},
};

/// The least time between two automatic defragmentations of one member, whether or not the first worked.
const REST: Duration = Duration::from_hours(1);
/// A request expires after this long, because whoever asked has stopped watching by then.
const REQUEST_LASTS: Duration = Duration::from_hours(1);

pub(crate) fn propose(view: &View, records: &Records) -> Vec<Proposal> {
    let pending = |member: &Member| records.ledger().get(member.id).filter(|it| it.kind == Kind::Defragmentation);
    let mut proposals: Vec<Proposal> = Vec::new();
    let mut unbegun: Vec<(&Member, Change)> = Vec::new();
    for member in view.cluster.leader_last() {
        let Some(change) = pending(member) else { continue };
        match aftermath(view, records, member, change) {
            Some(proposal) => proposals.push(proposal),
            None => unbegun.extend(still_stands(view, records, member, change).then(|| (member, change.clone()))),
        }
    }
    if proposals.is_empty() && unbegun.is_empty() {
        let is_free = |member: &&Member| records.ledger().get(member.id).is_none();
        let free = || view.cluster.leader_last().filter(is_free);
        // All members have the same data, but each compacts at its own pace, so etcd's leader may fall due first. It
        // must go last, so it waits for any follower that is about to fall due.
        let is_about_to_be_due = |other: &Member, in_use: u64| {
            view.cluster.leader != Some(other.id)
                && would_be_due(view, records, other, Space { in_use, ..other.details.space })
        };
        let must_wait = |member: &Member| {
            view.cluster.leader == Some(member.id)
                && free().any(|it| is_about_to_be_due(it, member.details.space.in_use))
        };
        let due = free().find(|member| is_due(view, records, member) && !must_wait(member));
        unbegun.extend(due.map(|member| (member, new_defragmentation(view, records, member, Trigger::Timer))));
    }
    for (member, change) in unbegun {
        let is_next = proposals.iter().all(|earlier| matches!(earlier.stage, Stage::Over { .. }));
        let stage = if is_next { Stage::Wanted(Conditions::routine()) } else { Stage::Idle(Step::AwaitingTurn) };
        proposals.push(Proposal { member: member.id, change, stage });
    }
    proposals
}

/// The outcome of the defragmentation call, if one may have been made. `None` if it is still to be made.
///
/// etcd goes on when its caller hangs up, and has no status for a defragmentation. There are two signs: the member
/// answers no read meanwhile, and nothing else makes its file smaller.
fn aftermath(view: &View, records: &Records, member: &Member, change: &Change) -> Option<Proposal> {
    let outbox = &view.world.outbox;
    let (before, size) = (change.sizes.map_or(0, |sizes| sizes.before), member.details.space.size);
    let fault = outbox.attempts.get(&member.id).and_then(|attempt| attempt.fault.as_ref());
    let disk_was_full = fault == Some(&Fault::DiskFull);
    let propose = |stage: Stage, after: Option<u64>| Proposal {
        member: member.id,
        change: Change {
            sizes: Some(Sizes { before, after, disk_was_full: disk_was_full && after.is_none() }),
            ..change.clone()
        },
        stage,
    };
    let over = |after: Option<u64>| propose(Stage::Over { served: BTreeSet::new() }, after);
    let was_sent = change.intent.is_some() && outbox.may_have_sent(member.id);
    let own_call = outbox.attempts.get(&member.id).filter(|attempt| attempt.sent_at > outbox.since);
    let answered_at = own_call.filter(|attempt| attempt.was_done).map(|attempt| attempt.sent_at);
    // Trust only silence seen after the call. Since an older probe, the member may have come back and received the
    // call.
    let last_call_at = own_call.map_or(outbox.since, |attempt| attempt.sent_at);
    let has_shrunk = member.is_healthy(view.now) && size < before;

    if outbox.calling == Some(member.id) {
        Some(propose(Stage::Idle(Step::Defragmenting), None))
    } else if has_shrunk || answered_at.is_some_and(|at| member.healthy_since(at)) {
        Some(over(Some(size)))
    } else if !was_sent {
        None
    } else if disk_was_full && own_call.is_some() {
        // etcd has answered, so nothing is running.
        Some(over(None))
    } else if member.is_silent(view.now) && member.contact.at() >= Some(last_call_at) {
        // The defragmentation died with the process. Close it, so that it cannot block the member's removal.
        Some(over(None))
    } else if view.in_flight(records).contains_key(&member.id) {
        Some(propose(Stage::Idle(answered_at.map_or(Step::Defragmenting, |since| Step::Probing { since })), None))
    } else {
        // If the last leader stored the intent, it may have died before calling, so make the call. But never repeat a
        // call that went wrong, because it may crash the member each time.
        let has_failed_since = member.failed_at >= Some(view.store.ages.asked_at(member.id, change, view.now.time));
        (own_call.is_some() || has_failed_since).then(|| over(None))
    }
}

fn still_stands(view: &View, records: &Records, member: &Member, change: &Change) -> bool {
    if change.requester.is_none() {
        // `status --direct` knows neither the Nodes nor the flags, so it cannot tell what is due. It shows the change
        // as recorded.
        return change.trigger == Trigger::Timer && (!view.world.nodes_listed || is_due(view, records, member));
    }
    // Drop the request if a voter is down or etcd is full. Otherwise it would run unexpectedly once that was fixed.
    let is_overtaken = view.cluster.voters().any(|voter| voter.is_silent(view.now)) || view.cluster.is_full();
    !is_overtaken && view.now.time < view.store.ages.asked_at(member.id, change, view.now.time) + REQUEST_LASTS
}

fn is_due(view: &View, records: &Records, member: &Member) -> bool {
    would_be_due(view, records, member, member.details.space)
}

/// Whether the timer should defragment. Nobody has asked, so anything that a person would be warned of rules it out.
fn would_be_due(view: &View, records: &Records, member: &Member, space: Space) -> bool {
    let last = records.ledger().last_defragmentation(member.id);
    let would_stop_the_cluster =
        || !view.cluster.has_margin() || api_servers::last_address(view, records, member.id, [].into_iter()).is_some();
    // A full etcd can store no intent, so that case is left to the sweep.
    view.policy.defragment
        && !view.cluster.is_full()
        && space.is_due(view.policy.defragment_min_size)
        && known_faults::is_safe_to_defragment(&member.details.version)
        && last.is_none_or(|past| view.age_of(past) >= REST)
        // Each try fills the disk for a moment, so after one such failure wait until room has been seen.
        && (!found_disk_full(records, member) || member.vitals.free_disk.is_some())
        && !would_stop_the_cluster()
        && safety::drained(view, records).is_empty()
        && safety::holds(view, records, (member.id, &Kind::Defragmentation), &Effects::new()).is_empty()
}

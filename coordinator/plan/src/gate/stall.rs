//! Gives a reason to every change that waits too long. These holds block nothing: they only name the wait.

use std::time::Duration;

use muster_common::time::Time;

use crate::model::{Fault, Hold, Missing, Pending, Safety, Step, View};

/// A wait longer than this gets an explanation. Evidence usually takes milliseconds, or a few seconds from a distant
/// member.
const TOO_LONG: Duration = Duration::from_secs(10);

pub(super) fn explain(view: &View, all: &mut [Pending]) {
    all.iter_mut().for_each(|pending| explain_one(view, pending));
    let is_slow = |other: &&Pending| match other.step {
        Step::AwaitingSilence { .. } | Step::Retrying { .. } | Step::Outlasting { .. } | Step::Defragmenting => true,
        _ => other.may_have_been_sent && (other.fault.is_some() || !other.holds.is_empty()),
    };
    let Some(first) = all.iter().find(is_slow).map(|other| other.member) else { return };
    // The wall clock is good enough here: a jump only makes the explanation appear sooner or later.
    let is_overdue = |pending: &Pending| view.now.unix >= pending.change.asked_at.saturating_add(TOO_LONG.as_secs());
    for pending in all.iter_mut().filter(|pending| pending.step == Step::Queued && pending.holds.is_empty()) {
        pending.holds.extend(is_overdue(pending).then_some(Hold::Safety(Safety::Unconfirmed(Missing::EndOf(first)))));
    }
}

fn explain_one(view: &View, pending: &mut Pending) {
    let outbox = &view.world.outbox;
    let of_call = outbox.attempts.get(&pending.member).and_then(|attempt| attempt.fault.as_ref());
    let of_node = outbox.node_fault.as_ref().filter(|(node, _)| Some(node) == pending.change.node.as_ref());
    pending.fault = match pending.step {
        Step::Held | Step::Outlasting { .. } | Step::AwaitingTurn => None,
        Step::Defragmenting => of_call.filter(|&fault| *fault != Fault::StillRunning).cloned(),
        Step::UpdatingNode | Step::ConfirmingNode => {
            of_node.map(|(_, fault)| fault).or(outbox.record_fault.as_ref()).cloned()
        }
        _ => outbox.record_fault.as_ref().or(of_call).cloned(),
    };
    if pending.holds.is_empty() {
        let is_denied = pending.fault == Some(Fault::Denied);
        let stalled = is_denied.then_some(Safety::NoAccess).or(missing(view, pending).map(Safety::Unconfirmed));
        pending.holds.extend(stalled.map(Hold::Safety));
    }
}

fn missing(view: &View, pending: &Pending) -> Option<Missing> {
    let outbox = &view.world.outbox;
    let is_overdue = |since: Time| view.now.time >= since.max(outbox.since) + TOO_LONG;
    match pending.step {
        _ if view.world.nodes_stale_for >= TOO_LONG => Some(Missing::Nodes),
        Step::ConfirmingBatch { since } if is_overdue(since) => Some(Missing::Nodes),
        Step::Probing { .. } if pending.change.intent.is_some() => {
            let last_step = outbox.attempts.get(&pending.member).map(|attempt| attempt.after);
            is_overdue(last_step.unwrap_or_default()).then_some(Missing::FreshProbes)
        }
        Step::Probing { since } if is_overdue(since) => Some(Missing::Life),
        _ => None,
    }
}

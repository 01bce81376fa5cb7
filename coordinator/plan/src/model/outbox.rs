//! What a leader knows about its own writes and calls.
//!
//! This state is only in memory, and is lost with the leader. A new leader starts with an empty outbox, and so assumes
//! that every intent that it finds has been sent.

use std::{collections::BTreeMap, time::Duration};

use muster_common::{names::MemberId, time::Time};

use super::{Action, Fault, Kind, NodeRef, Outcome, RecordWrite};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// The pause for a cause that does not pass at once, such as a permission error. Each try costs two writes.
const LONG_PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Outbox {
    /// When this leader began work. What it read before then may be older than its predecessor's last write.
    pub since: Time,
    /// A write of the records is under way or has an unknown outcome. It could still land and withdraw an intent, so no
    /// call is sent until a later write has succeeded, which makes the earlier one's condition fail.
    pub unsettled: bool,
    /// The member that a call to etcd is under way for.
    pub calling: Option<MemberId>,
    pub attempts: BTreeMap<MemberId, Attempt>,
    /// Why the last write of the records failed, and why the last API call about a Node did. Status shows these.
    pub record_fault: Option<Fault>,
    pub node_fault: Option<(NodeRef, Fault)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attempt {
    /// This leader made the intent, and either sent nothing for it or had every call clearly refused by etcd.
    pub unsent: bool,
    /// Only probes begun from this time on count for the next step.
    pub after: Time,
    /// The end of the last call that etcd did not clearly refuse.
    pub sent_at: Time,
    /// That call was a defragmentation, and etcd reported success. There may be no other sign that it worked.
    pub was_done: bool,
    pub failed_moves: u8,
    pub fault: Option<Fault>,
}

impl Outbox {
    pub fn new(since: Time) -> Self {
        Self { since, ..Self::default() }
    }

    pub fn may_have_sent(&self, id: MemberId) -> bool {
        let is_known_unsent = self.attempts.get(&id).is_some_and(|attempt| attempt.unsent);
        self.calling == Some(id) || !is_known_unsent
    }

    /// When a failed call may be retried. `None` if there is no wait left.
    pub fn pause(&self, id: MemberId, now: Time) -> Option<Time> {
        self.attempts
            .get(&id)
            .filter(|attempt| attempt.fault.is_some() && now < attempt.after)
            .map(|attempt| attempt.after)
    }

    /// Call before starting an action.
    pub fn begin(&mut self, action: &Action, now: Time) {
        match action {
            Action::Record(RecordWrite { from, to, .. }) => {
                let (from, to) = (from.ledger(), to.ledger());
                self.unsettled = true;
                self.attempts.retain(|&id, _| from.get(id).is_some());
                for &id in to.pending().keys().filter(|&&id| to.has_intent(id) && !from.has_intent(id)) {
                    let attempt = self.attempts.entry(id).or_default();
                    (attempt.unsent, attempt.after) = (true, now);
                }
            }
            Action::Send { member, .. } | Action::MoveLeader { from: member, .. } => self.calling = Some(*member),
            Action::Put { .. }
            | Action::Patch { .. }
            | Action::ConfirmGone { .. }
            | Action::ConfirmNodes(_)
            | Action::Guard(_)
            | Action::Probe { .. } => {}
        }
    }

    pub fn finish(&mut self, action: &Action, outcome: &Outcome, now: Time) {
        let fault = outcome.fault().filter(|&fault| *fault != Fault::Overtaken).cloned();
        match action {
            Action::Patch { node, .. } | Action::ConfirmGone { node } => {
                let of_another = self.node_fault.take().filter(|(other, _)| other != node);
                self.node_fault = fault.map(|fault| (node.clone(), fault)).or(of_another);
            }
            Action::Record(write) if *outcome == Outcome::Done => {
                (self.unsettled, self.record_fault) = (false, None);
                // Only probes begun after the intent was stored may decide whether to send the call.
                for (_, attempt) in self.attempts.iter_mut().filter(|(id, _)| write.to.ledger().has_intent(**id)) {
                    attempt.after = attempt.after.max(now);
                }
            }
            Action::Record(_) => self.record_fault = fault,
            // Only a clear refusal proves that this call cannot commit later.
            Action::Send { member, kind, .. } => {
                let attempt = self.end_call(*member, outcome, now);
                attempt.was_done = *kind == Kind::Defragmentation && *outcome == Outcome::Done;
                if !matches!(outcome, Outcome::Refused(_)) {
                    (attempt.unsent, attempt.sent_at) = (false, now);
                }
            }
            Action::MoveLeader { from, .. } => {
                let attempt = self.end_call(*from, outcome, now);
                attempt.failed_moves = attempt.failed_moves.saturating_add(outcome.fault().is_some().into());
            }
            _ => {}
        }
    }

    fn end_call(&mut self, member: MemberId, outcome: &Outcome, now: Time) -> &mut Attempt {
        self.calling = None;
        let attempt = self.attempts.entry(member).or_default();
        attempt.fault = outcome.fault().cloned();
        attempt.after = match attempt.fault {
            None => now,
            Some(Fault::Denied | Fault::SnapshotOpen) => now + LONG_PAUSE,
            Some(_) => now + PAUSE_AFTER_FAILURE,
        };
        attempt
    }
}

//! The gate, which every change to etcd's members must pass. It enters proposals in the ledger, gives each the same
//! safety check, and lets one go ahead at a time.

use std::{collections::BTreeSet, time::Duration};

use muster_common::names::MemberId;

use crate::{
    model::{Effects, Hold, Kind, NodeRef, Notice, Past, Pending, Step, Subject, View},
    safety,
};

mod draft;
pub(crate) mod epoch;
mod ledger;
mod proposal;
mod requests;
mod schedule;
mod stall;
pub(crate) mod unrecorded;

pub(crate) use draft::Draft;
pub use ledger::Ledger;
pub(crate) use proposal::{Conditions, Proposal, Stage, Urgency};
pub use requests::Accepted;
pub(crate) use requests::{cancel, order, record};
use schedule::Candidate;

/// A pending change, as the feature that proposed it sees it now.
enum Open {
    Wanted(Conditions),
    Idle(Step),
}

/// Voids requests from before a restore or a break in enforce mode. Call it before any feature reads the ledger.
pub(crate) fn carry_over(view: &View, draft: &mut Draft) {
    let in_flight = view.in_flight(view.stored);
    for (&member, change) in view.stored.ledger().pending() {
        let cluster = &mut draft.records.cluster;
        if change.kind != Kind::Removal && change.epoch < cluster.epoch {
            // Drop it, as it can simply be asked for again. Removals are kept: a Node's deletion cannot be repeated.
            draft.drop_change(member);
        } else if view.is_new_cluster() {
            // The change was for the old cluster. A member with the same ID here is a different member.
            cluster.ledger.cancel(member);
        } else if view.members().contains_key(&member) {
            cluster.ledger.carry_into(member, cluster.epoch);
            // Revoke the approval. Nobody could cancel the request while muster was off, and someone may have switched
            // muster off in order to stop it.
            if change.requester.is_some() && !in_flight.contains_key(&member) && view.follows_a_break() {
                cluster.ledger.revoke_approval(member);
                draft.notices.push(Notice::RequestLapsed { node: change.node.clone(), member });
            }
        }
    }
}

pub(crate) fn pass(view: &View, draft: &mut Draft, proposals: Vec<Proposal>) -> Vec<Pending> {
    let in_flight = view.in_flight(&draft.records);
    let mut open: Vec<(MemberId, Open)> = Vec::new();
    for proposal in proposals {
        open.extend(enter(view, draft, proposal));
    }
    // Keep a change that is in flight even if nobody proposes it now, because etcd may still carry it out.
    let proposed: BTreeSet<MemberId> = open.iter().map(|(member, _)| *member).collect();
    for (&member, change) in view.stored.ledger().pending().iter().filter(|(member, _)| !proposed.contains(member)) {
        if in_flight.contains_key(&member) {
            let until = view.lands_by(member, change).unwrap_or(view.now.time + Duration::from_secs(1));
            open.push((
                member,
                Open::Wanted(Conditions { awaiting: Some(Step::Outlasting { until }), ..Conditions::routine() }),
            ));
        } else {
            draft.drop_change(member);
        }
    }

    open.sort_by_key(|(member, _)| *member);
    let candidates = open.into_iter().filter_map(|(member, open)| assess(view, draft, member, open, &in_flight));
    let mut pending = schedule::run(view, candidates.collect(), draft);
    stall::explain(view, &mut pending);
    pending
}

/// Brings the ledger into line with one proposal. Returns it if it is now pending.
fn enter(view: &View, draft: &mut Draft, proposal: Proposal) -> Option<(MemberId, Open)> {
    let Proposal { member, change, stage } = proposal;
    let cluster = &mut draft.records.cluster;
    // A member has one change at a time, so a pending change of another kind must end first.
    let is_busy = cluster.ledger.get(member).is_some_and(|pending| pending.kind != change.kind);
    if is_busy && !matches!(stage, Stage::Over { .. }) {
        return None;
    }
    match stage {
        Stage::Wanted(conditions) => {
            cluster.ledger.open(member, change);
            cluster.ledger.carry_into(member, cluster.epoch);
            conditions.holds.iter().for_each(|hold| cluster.ledger.hold(member, hold.clone()));
            if conditions.rests_on_silence || view.follows_observing() {
                cluster.ledger.note_silence(member);
            }
            Some((member, Open::Wanted(conditions)))
        }
        // Drop the request. If it stayed, it would remove this member by surprise as soon as another joined.
        Stage::Refused => {
            cluster.ledger.revoke_approval(member);
            change.node.iter().for_each(|node| draft.void_annotation(view, &node.uid));
            draft.notices.push(Notice::LastVoterRefused { node: change.node, member });
            None
        }
        Stage::Idle(step) => Some((member, Open::Idle(step))),
        Stage::Over { served } => {
            let added = change.kind.adds().and_then(|peer_url| view.cluster.member_at(peer_url));
            let past =
                Past { member: added.map_or(member, |added| added.id), finished_at: view.now.unix, served, change };
            cluster.ledger.close(member, past.clone());
            draft.notices.push(Notice::Closed(past));
            None
        }
    }
}

/// Works out one change's holds and step, before the schedule decides whose turn it is.
fn assess(view: &View, draft: &Draft, member: MemberId, open: Open, in_flight: &Effects) -> Option<Candidate> {
    let change = draft.records.ledger().get(member)?;
    let (holds, step) = match &open {
        Open::Idle(step) => (Vec::new(), step.clone()),
        Open::Wanted(conditions) => {
            let safety = safety::holds(view, &draft.records, (member, &change.kind), &Effects::new());
            let approvals = change.holds.iter().filter(|_| !conditions.is_approved).cloned().map(Hold::Approval);
            let holds: Vec<Hold> = safety.into_iter().map(Hold::Safety).chain(approvals).collect();
            let step = if holds.is_empty() { conditions.awaiting.clone().unwrap_or(Step::Queued) } else { Step::Held };
            (holds, step)
        }
    };
    // Commands name the Node only while it exists and is bound. Otherwise its name could mean another member, or none.
    let is_bound = |node: &&NodeRef| draft.records.holder(member).is_some_and(|(uid, _)| *uid == node.uid);
    let node = change.node.as_ref().filter(is_bound).and_then(|node| view.node(&node.name, &node.uid));
    let subject = node.map_or(Subject::Member(member), |node| Subject::Node(node.name.clone()));
    let may_have_been_sent = in_flight.contains_key(&member);
    let pending = Pending { member, subject, change: change.clone(), holds, step, fault: None, may_have_been_sent };
    let (urgency, rests_on_silence) = match open {
        Open::Wanted(conditions) => (conditions.urgency, conditions.rests_on_silence),
        Open::Idle(_) => (Urgency::Routine, false),
    };
    Some(Candidate { pending, urgency, rests_on_silence })
}

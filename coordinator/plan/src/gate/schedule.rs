//! Chooses the one change that goes next, and its next step.

use std::{cmp::Reverse, time::Duration};

use muster_common::{names::MemberId, time::Time};

use super::{Draft, Urgency};
use crate::{
    model::{Action, Effect, Effects, Expected, Kind, Member, Mode, NEWCOMER, Pending, Records, Slowness, Step, View},
    safety::{self, FRESH},
};

/// Moving the leadership only saves a second of stalled writes, so after this many failures go on without it.
const MOST_FAILED_MOVES: u8 = 3;

pub(super) struct Candidate {
    pub pending: Pending,
    pub urgency: Urgency,
    pub rests_on_silence: bool,
}

/// Orders the changes: the least goes first. Fields are compared in the order written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    urgency: Urgency,
    /// A change that has an intent is finished before another is begun.
    is_unbegun: bool,
    /// The change that was tried longest ago goes first, so that none starves.
    last_tried: Option<Time>,
}

/// Which voter a call goes through. The least is chosen, and fields are compared in the order written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Unfitness {
    /// Prefer etcd's leader, which saves a hop.
    is_follower: bool,
    /// Avoid a voter that may be about to go: if it were given the leadership, that would have to move again.
    has_change_pending: bool,
    /// Every write waits for the leader's disk.
    slowness: Slowness,
    /// A leader must reach every follower.
    lacks_links: bool,
    lag: Reverse<u64>,
}

pub(super) fn run(view: &View, mut candidates: Vec<Candidate>, draft: &mut Draft) -> Vec<Pending> {
    // After etcd refuses a call, the change gives up its turn, and the loop below withdraws its intent. If the intent
    // stayed, the next leader would treat the change as already approved.
    for Candidate { pending, .. } in &mut candidates {
        let is_refused = pending.step == Step::Queued && !pending.may_have_been_sent;
        if let Some(at) = view.world.outbox.pause(pending.member, view.now.time).filter(|_| is_refused) {
            pending.step = Step::Retrying { at };
        }
    }
    let next = choose(view, &candidates);
    let newcomer = Member { id: NEWCOMER, learner: true, ..Member::default() };
    for Candidate { pending, rests_on_silence, .. } in &mut candidates {
        let to_add = pending.change.kind.adds().map(|_| &newcomer);
        let Some(member) = view.members().get(&pending.member).or(to_add) else { continue };
        if next == Some(member.id) {
            let (change, is_healthy) = ((member.id, pending.change.kind.effect()), |m: &Member| m.is_healthy(view.now));
            let afterwards = safety::worst_quorum(view, &draft.records, change, &Effects::new(), is_healthy);
            draft.records.cluster.ledger.intend(member.id, afterwards);
            let (step, action) = advance(view, &draft.records, member, &pending.change.kind, *rests_on_silence);
            pending.step = step;
            draft.steps.extend(action);
        } else if !pending.may_have_been_sent {
            // Withdraw an unsent intent, or the next leader would assume that it was sent, and nobody could cancel it.
            draft.records.cluster.ledger.withdraw_intent(member.id);
        }
        match pending.step {
            Step::Probing { since } => draft.steps.push(Action::Probe { since }),
            Step::ConfirmingBatch { .. } => draft.steps.push(Action::ConfirmNodes(bound_nodes(view))),
            _ => {}
        }
    }
    candidates.into_iter().map(|candidate| candidate.pending).collect()
}

fn bound_nodes(view: &View) -> Vec<Expected> {
    let bound = view.stored.nodes.iter().filter(|(_, record)| record.binding.is_some());
    bound.filter_map(|(uid, record)| view.node(&record.node, uid).map(Expected::from)).collect()
}

fn choose(view: &View, all: &[Candidate]) -> Option<MemberId> {
    if let Some(id) = view.world.outbox.calling {
        // The call under way may be for an earlier change to this member. A later change has no intent yet, and must
        // not inherit that one's turn.
        let is_its_own = |one: &Candidate| one.pending.member == id && one.pending.change.intent.is_some();
        return all.iter().any(is_its_own).then_some(id);
    }
    // The set of voters is about to change if a call could still commit, or a dead member is about to go. Routine
    // changes wait for that. Only the removal of a silent member may start.
    let is_unsettled = |Candidate { pending, urgency, .. }: &Candidate| match pending.step {
        Step::AwaitingSilence { .. } => true,
        Step::Retrying { .. } if *urgency == Urgency::Relief => true,
        _ => pending.may_have_been_sent,
    };
    let routine_must_wait = all.iter().any(is_unsettled);
    let may_go = |Candidate { pending, urgency, .. }: &&Candidate| {
        pending.step == Step::Queued
            && (*urgency == Urgency::Relief || pending.may_have_been_sent || !routine_must_wait)
    };
    all.iter().filter(may_go).min_by_key(|candidate| priority(view, candidate)).map(|next| next.pending.member)
}

fn priority(view: &View, Candidate { pending, urgency, .. }: &Candidate) -> Priority {
    let last_tried = view.world.outbox.attempts.get(&pending.member).map(|attempt| attempt.after);
    Priority { urgency: *urgency, is_unbegun: pending.change.intent.is_none(), last_tried }
}

/// The next step of the chosen change. The plan holds the action back until the intent is stored.
pub(super) fn advance(
    view: &View,
    records: &Records,
    target: &Member,
    kind: &Kind,
    rests_on_silence: bool,
) -> (Step, Option<Action>) {
    let outbox = &view.world.outbox;
    if outbox.calling.is_some() {
        return (Step::Sending, None);
    }
    let attempt = outbox.attempts.get(&target.id).cloned().unwrap_or_default();
    if let Some(at) = outbox.pause(target.id, view.now.time) {
        return (Step::Retrying { at }, None);
    }

    // Repeat the safety check with only the probes begun since the intent was stored. Otherwise a member that failed
    // just before could be counted on. Observe mode only shows the step, so any probe will do there.
    let (intended_at, fresh_from) = match view.policy.mode {
        Mode::Observe => (Time::ZERO, Time::ZERO),
        _ => (attempt.after.max(outbox.since), view.now.time.saturating_sub(FRESH)),
    };
    let oldest = |slack: Duration| intended_at.max(fresh_from.saturating_sub(slack));
    let is_fresh = |member: &Member| member.healthy_since(oldest(member.slack()));
    let afterwards = safety::worst_quorum(view, records, (target.id, kind.effect()), &Effects::new(), is_fresh);
    let longest_slack = view.cluster.voters().filter(|voter| is_fresh(voter)).map(Member::slack).max();
    let list_is_fresh = view.cluster.listed_at >= Some(oldest(longest_slack.unwrap_or_default()));
    // Confirm the silence after the intent, or a member that has just come back could be removed as dead.
    let silence_is_fresh = !rests_on_silence || target.contact.at() >= Some(intended_at);
    let has_just_answered = kind.removes() || kind.adds().is_some() || target.alive_since(oldest(target.slack()));
    let is_fit = has_just_answered && safety::unfit(view, target, kind, intended_at).is_none();
    let is_defragmentation = *kind == Kind::Defragmentation;
    let survives = if is_defragmentation { view.cluster.voters().all(is_fresh) } else { afterwards.has_majority() };
    let is_proven = list_is_fresh && silence_is_fresh && is_fit && survives;
    // A defragmentation goes to its own member. Other calls avoid a member that they stop, as it may never reply.
    let will_answer = |voter: &Member| match voter.id == target.id {
        true => is_defragmentation || !kind.effect().stops_member(),
        false => !is_defragmentation,
    };
    let fit = view.cluster.voters().filter(|voter| will_answer(voter) && is_fresh(voter));
    let through = fit.min_by_key(|voter| Unfitness {
        is_follower: view.cluster.leader != Some(voter.id),
        has_change_pending: records.ledger().get(voter.id).is_some(),
        slowness: voter.vitals.disk.slowness,
        lacks_links: !voter.vitals.unlinked.is_empty(),
        lag: Reverse(voter.details.raft_index),
    });
    let Some(through) = through.filter(|_| is_proven).map(|voter| voter.id) else {
        return (Step::Probing { since: oldest(Duration::ZERO) }, None);
    };
    let leader_would_leave = view.cluster.leader == Some(target.id) && kind.effect() == Effect::Leaves;
    if leader_would_leave && target.is_healthy(view.now) && attempt.failed_moves < MOST_FAILED_MOVES {
        (Step::MovingLeader, Some(Action::MoveLeader { from: target.id, to: through }))
    } else {
        (Step::Sending, Some(Action::Send { kind: kind.clone(), member: target.id, through }))
    }
}

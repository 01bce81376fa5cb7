//! Proposes removals: who is asking for one, how long it must wait, and when it is over.

use std::collections::BTreeSet;

use muster_common::{names::MemberId, time::Time};

use super::approval;
use crate::{
    gate::{Conditions, Proposal, Stage, Urgency},
    model::{Change, Contact, Kind, Member, Records, Step, Trigger, View},
    nodes::{NodeState, RemovalRequest},
    safety::api_servers,
};

pub(crate) fn propose(view: &View, records: &Records) -> Vec<Proposal> {
    let mut in_flight = view.in_flight(records);
    in_flight.retain(|&id, _| records.ledger().removal(id).is_some());
    let mut proposals: Vec<Proposal> = departures(view, records).collect();
    let mut asked: Vec<(&Member, RemovalRequest, Change)> = Vec::new();
    for member in view.members().values() {
        let mut ask = RemovalRequest::of(view, records, member.id);
        if in_flight.contains_key(&member.id) {
            asked.extend(records.ledger().removal(member.id).map(|change| (member, ask, change.clone())));
            continue;
        }
        if ask.is_explicit() && view.cluster.is_last_voter(member.id) {
            let change = view.new_change(records, Kind::Removal, (member.id, &member.name), Trigger::Request);
            proposals.push(Proposal { member: member.id, change, stage: Stage::Refused });
            // Only the explicit request is dropped. The Node's deletion cannot be taken back, and still stands.
            (ask.annotated, ask.called) = (false, false);
        }
        asked.extend(request(view, records, member, ask).map(|change| (member, ask, change)));
    }
    // Judge each deletion together with all the others, or a mass deletion would pass one Node at a time.
    let leaving: BTreeSet<MemberId> = asked.iter().map(|(member, ..)| member.id).collect();

    for (member, ask, change) in asked {
        let urgency = if member.is_silent(view.now) { Urgency::Relief } else { Urgency::Routine };
        let conditions = if in_flight.contains_key(&member.id) {
            // A removal in flight cannot be called back, so the only way to be sure of the outcome is to finish it.
            Conditions { urgency, ..Conditions::routine() }
        } else {
            // Place holds only once the member is known to be alive or silent. Approval holds never come off, so one
            // placed on a guess would block a dead member's removal for good.
            let rests_on_silence = ask.is_bare_deletion() && member.is_silent(view.now);
            let is_judged = rests_on_silence || ask.is_bare_deletion_of_live(member);
            let holds = if is_judged { approval::holds(view, records, member, &leaving) } else { Vec::new() };
            let awaiting = awaiting(view, member, ask);
            Conditions { holds, is_approved: ask.is_explicit(), awaiting, urgency, rests_on_silence }
        };
        proposals.push(Proposal { member: member.id, change, stage: Stage::Wanted(conditions) });
    }
    proposals
}

/// The removal that a member's Node or an operator is asking for.
fn request(view: &View, records: &Records, member: &Member, ask: RemovalRequest) -> Option<Change> {
    // If the member's binding has just ended, drop the request. It was made about that Node's member.
    let holder = records.holder(member.id);
    let was_unbound = view.stored.holder(member.id).is_some_and(|(uid, _)| holder.is_none_or(|(now, _)| now != uid));
    if was_unbound {
        return None;
    }
    let pending = records.ledger().removal(member.id);
    // A deletion carries no epoch, so date it to the last epoch in which the Node was seen undeleted.
    let epoch = holder.map_or(records.cluster.epoch, |(_, record)| record.epoch);
    let trigger = match ask.node {
        NodeState::Vanished { .. } => Trigger::NodeVanished,
        NodeState::Terminating { .. } => Trigger::NodeDeleted,
        NodeState::Missing => return pending.cloned(),
        NodeState::Undeleted if ask.annotated => Trigger::Annotation,
        NodeState::Undeleted => return pending.filter(|_| ask.called).cloned(),
    };
    Some(Change { epoch, ..view.new_change(records, Kind::Removal, (member.id, &member.name), trigger) })
}

fn awaiting(view: &View, member: &Member, ask: RemovalRequest) -> Option<Step> {
    match ask.deleted_at() {
        _ if ask.is_explicit() => None,
        Some(deleted_at) => delay(view, member, deleted_at),
        None => Some(Step::ConfirmingNode),
    }
}

fn delay(view: &View, member: &Member, deleted_at: Time) -> Option<Step> {
    let batch_ends = deleted_at + view.policy.live_member_delay;
    match member.contact(view.now) {
        _ if member.is_dead(view.now, view.policy.dead_member_delay) => None,
        // Wait out the delay. A short silence may be a restart, and a dead member skips most approval holds.
        Contact::Silent { since, .. } => Some(Step::AwaitingSilence { until: since + view.policy.dead_member_delay }),
        _ if !member.is_alive(view.now) || !member.alive_since(deleted_at) => Some(Step::Probing { since: deleted_at }),
        // Wait in case more follow: kubectl deletes Nodes one by one, so the first of a batch looks like a lone
        // deletion.
        _ if view.now.time < batch_ends => Some(Step::AwaitingBatch { until: batch_ends }),
        // A stalled watch would hide further deletions, so ask the API directly.
        _ if view.world.nodes_confirmed_at < Some(batch_ends) => Some(Step::ConfirmingBatch { since: batch_ends }),
        _ => None,
    }
}

/// Members that have left etcd, whether or not muster was asked.
fn departures<'a>(view: &'a View, records: &'a Records) -> impl Iterator<Item = Proposal> + 'a {
    let bindings = view.stored.nodes.values().filter_map(|record| record.binding.as_ref());
    let unasked = bindings.filter(|binding| view.has_left(binding) && !records.ledger().is_leaving(binding.member_id));
    let unasked = unasked.map(|binding| {
        let member = (binding.member_id, binding.name.as_str());
        (binding.member_id, view.new_change(view.stored, Kind::Removal, member, Trigger::Outside))
    });
    let pending = records.ledger().pending().iter();
    let asked = pending.filter(|(id, change)| change.kind.removes() && !view.members().contains_key(id));
    unasked.chain(asked.map(|(&id, change)| (id, change.clone()))).filter_map(|(member, change)| {
        let stage = match records.holder(member) {
            None => Stage::Over { served: api_servers::served(view, view.stored, member) },
            Some(_) if change.trigger == Trigger::Outside => return None,
            Some(_) => Stage::Idle(Step::UpdatingNode),
        };
        Some(Proposal { member, change, stage })
    })
}

//! `remove` and `keep`. Unlike any other request, a removal is recorded even while it is held.

use crate::{
    gate::{self, Accepted, Draft},
    model::{Effect, Expected, Kind, Node, Refusal, Subject, Trigger, Unbinding, View},
    nodes::{claims, resolve},
};

pub(crate) fn remove(view: &View, subject: &Subject, requester: &str) -> Result<Accepted, Refusal> {
    let Some(member) = resolve::member(view, subject)? else { return Ok(Accepted::default()) };
    if view.cluster.is_last_voter(member.id) {
        return Err(Refusal::LastVoter(member.id));
    }
    let change = view.new_change(view.stored, Kind::Removal, (member.id, &member.name), Trigger::Request);
    let mut draft = Draft::new(view.stored);
    gate::record(view, &mut draft, member.id, change, requester)?;
    Ok(Accepted { member: Some(member.id), ..Accepted::storing(view, draft) })
}

pub(crate) fn keep(view: &View, subject: &Subject) -> Result<Accepted, Refusal> {
    let member = resolve::member(view, subject)?.ok_or(Refusal::Gone)?;
    let id = member.id;
    // Refuse if the removal may have been sent. muster must not report "kept" for a member that may yet be removed.
    let in_flight = view.in_flight(view.stored).remove(&id);
    if in_flight == Some(Effect::Leaves) {
        return Err(Refusal::MayHaveBeenSent(id));
    }
    let mut draft = Draft::new(view.stored);
    let pending = gate::cancel(view, &mut draft, id);
    let mut node_released = false;
    if let Some((uid, record)) = view.stored.holder(id) {
        // A deletion cannot be taken back, so end the binding. Otherwise the next plan would propose the removal again.
        node_released = view.node(&record.node, uid).is_none_or(|node| node.is_terminating());
        if node_released {
            draft.unbind(view, uid, Unbinding::Kept);
        } else {
            draft.void_annotation(view, uid);
        }
    }
    let cancelled = match pending {
        _ if node_released || draft.records.nodes != view.stored.nodes => Some(Kind::Removal),
        // A change in flight cannot be cancelled. A defragmentation is no obstacle, as it keeps the member.
        None if in_flight.is_some_and(|effect| effect != Effect::Pauses) => return Err(Refusal::Busy(id)),
        pending => pending,
    };
    // Mark the learner as spared, or the timer would propose the same change in the next plan.
    draft.records.cluster.spared.extend((member.learner && cancelled.is_some()).then_some(id));
    // Have the API confirm these Nodes. A deletion or annotation that the watch has yet to show would undo the keep.
    let could_ask = |node: &&Node| match draft.records.binding(&node.uid) {
        Some(binding) => binding.member_id == id,
        None => !node.is_terminating() && claims::may_belong(view, member, node),
    };
    let rests_on = view.world.nodes.values().filter(could_ask).map(Expected::from).collect();
    // Write even if nothing changes. Only a successful write proves that this leader's records are current.
    Ok(Accepted { member: Some(id), cancelled, node_released, rests_on, ..Accepted::storing(view, draft) })
}

//! The ways in which a binding ends. None of them removes a member.

use muster_common::names::{MemberName, NodeUid};

use super::begin::bind;
use crate::{
    gate::Draft,
    model::{Action, Binding, Member, Mode, NodeRef, Unbinding, View},
    nodes::{NodeState, RemovalRequest, claims, marks},
};

/// Brings one stored record into line with etcd and with its Node.
pub(super) fn review(view: &View, draft: &mut Draft, uid: &NodeUid) {
    let was_restored = draft.records.cluster.epoch != view.stored.cluster.epoch;
    let Some(record) = draft.records.nodes.get_mut(uid) else { return };
    let node = view.node(&record.node, uid);
    let Some(binding) = &mut record.binding else {
        if node.is_none() && view.world.nodes_current {
            draft.records.nodes.remove(uid);
        }
        return;
    };

    // Follow a rename, but not across a restore: another machine's member may then have the same ID.
    if let Some(name) = name_in_place(view, binding).filter(|_| !was_restored) {
        binding.name = name;
    }
    if let Some(member) = view.bound_member(binding) {
        let reported = view.world.reports.get(&record.node).and_then(|report| report.member.as_ref());
        let preferred = reported.map(|claim| claim.address).into_iter().chain([binding.address]);
        let mut addresses = preferred.chain(member.addresses.iter().copied());
        binding.address = addresses.find(|address| member.addresses.contains(address)).unwrap_or(binding.address);
        binding.peer_urls.clone_from(&member.peer_urls);
        if node.is_none() && view.follows_a_break() {
            // Keep the member. Its Node may have had `keep-member`, or been deleted by someone who knew muster was off.
            draft.unbind(view, uid, Unbinding::VanishedUnwatched);
        } else if node.is_none() && !view.world.vanished.contains_key(uid) {
            // The cache can lack a Node that exists, so ask the API before treating it as deleted.
            draft.steps.push(Action::ConfirmGone { node: NodeRef::new(&record.node, uid) });
        }
    } else if !view.has_left(binding) {
        draft.unbind(view, uid, Unbinding::NoLongerMatches);
    } else if let Some(node) = node {
        // Keep the binding until the Node has been patched, because the binding is the only record that the patch is
        // due.
        let is_told = marks::after_removal(&node.marks, binding.name.as_str()) == node.marks;
        if is_told || view.policy.mode == Mode::Observe {
            record.binding = None;
        }
    } else {
        draft.records.nodes.remove(uid);
    }
}

/// The current name of the same member at the same address. kubespray renames members when another host is removed.
fn name_in_place(view: &View, binding: &Binding) -> Option<MemberName> {
    let member = view.members().get(&binding.member_id).filter(|_| binding.cluster_id == view.cluster.id)?;
    // Only for voters. A learner may be bound by its address alone, and must be bound afresh once it has a name.
    let was_voter = view.stored.cluster.voters.contains(&member.id);
    member.name.parse().ok().filter(|_| was_voter && member.addresses.contains(&binding.address))
}

/// Ends the binding of a deleted Node whose member should stay, so that the deletion does not remove the member.
pub(super) fn spare(view: &View, draft: &mut Draft, member: &Member) {
    let Some((uid, keep)) = draft.records.holder(member.id).map(|(uid, record)| (uid.clone(), record.keep)) else {
        return;
    };
    let ask = RemovalRequest::of(view, &draft.records, member.id);
    if keep && ask.deleted_at().is_some() {
        return draft.unbind(view, &uid, Unbinding::KeepAnnotation);
    }
    if !ask.is_bare_deletion_of_live(member) {
        return;
    }
    let mut others = view.world.nodes.values().filter(|node| claims::is_unattached(&draft.records, node));
    if let Some((heir, claim)) = others.find_map(|node| Some((node, claims::on(view, &draft.records, node, member)?))) {
        // The machine was renamed, and its old Node is being tidied away.
        draft.unbind(view, &uid, Unbinding::HandedOver);
        bind(view, draft, heir, member, claim, false);
    } else if matches!(ask.node, NodeState::Vanished { .. }) {
        // Whoever took the finalizer off wanted the Node gone without muster, and the member is still in use.
        draft.unbind(view, &uid, Unbinding::VanishedButAlive);
    }
}

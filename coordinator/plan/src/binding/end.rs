//! The ways in which a binding ends. None of them removes a member.

use muster_common::names::{MemberName, NodeUid};

use super::{begin::bind, claims};
use crate::{
    action::{Action, Unbinding},
    ask::{NodeState, RemovalRequest},
    cluster::Member,
    marks,
    node::NodeRef,
    policy::Mode,
    records::Binding,
    view::{Draft, View},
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

    // A restore can give another machine's member the same ID, and then only the name tells them apart.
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
            // It may have been given `keep-member` first, or deleted by someone who knew that muster was off.
            draft.unbind(view, uid, Unbinding::VanishedUnwatched);
        } else if node.is_none() && !view.world.vanished.contains_key(uid) {
            // A cache can lack a Node that exists, so only the API's own word counts as a deletion.
            draft.steps.push(Action::ConfirmGone { node: NodeRef::new(&record.node, uid) });
        }
    } else if !view.has_left(binding) {
        draft.unbind(view, uid, Unbinding::NoLongerMatches);
    } else if let Some(node) = node {
        // The binding is the only memory of what the Node must be told, so it outlasts the patch.
        let is_told = marks::after_removal(&node.marks, binding.name.as_str()) == node.marks;
        if is_told || view.policy.mode == Mode::Observe {
            record.binding = None;
        }
    } else {
        draft.records.nodes.remove(uid);
    }
}

/// What the same member at the same address is called now. kubespray renames members when another host is removed.
fn name_in_place(view: &View, binding: &Binding) -> Option<MemberName> {
    let member = view.members().get(&binding.member_id).filter(|_| binding.cluster_id == view.cluster.id)?;
    // A learner's binding may rest on its address alone, and must be earned again once it has a name.
    let was_voter = view.stored.cluster.voters.contains(&member.id);
    member.name.parse().ok().filter(|_| was_voter && member.addresses.contains(&binding.address))
}

/// Ends the binding of a deleted Node whose member should stay, so that the deletion asks for nothing.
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

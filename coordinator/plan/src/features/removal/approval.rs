//! Approval holds: deletions that are safe for etcd but look like a mistake.

use std::collections::BTreeSet;

use muster_common::names::MemberId;

use crate::{
    gate::epoch,
    model::{Approval, Member, Node, Records, View},
    nodes::claims,
};

/// The approval holds for deleting a member's Node, assuming that every member in `leaving` is removed.
pub(crate) fn holds(view: &View, records: &Records, member: &Member, leaving: &BTreeSet<MemberId>) -> Vec<Approval> {
    let other = other_node(view, records, member).map(|node| Approval::OtherNode { node: node.name.clone() });
    // A silent member skips the other holds. Nobody is using it, and keeping it only raises the majority needed.
    if member.is_silent(view.now) {
        return other.into_iter().collect();
    }
    let staying = view.cluster.voters().filter(|voter| !leaving.contains(&voter.id)).count();
    let (peak, minimum) = (epoch::peak(view, records), view.policy.min_voters);
    // Compare with the recent peak, because each step from three voters to one looks safe by itself.
    let halves_the_voters = !member.learner && staying * 2 < peak;
    // Skip the default minimum of 1: leaving no voter already counts as a mass deletion, and one hold is enough.
    let leaves_too_few = !member.learner && staying < minimum && minimum > 1;
    // Hold a member that was silent and is back: cloud controllers delete the Node of a machine that is only rebooting.
    let came_back =
        records.ledger().removal(member.id).is_some_and(|change| change.was_silent) || view.follows_observing();
    [
        halves_the_voters.then_some(Approval::MassDeletion { staying, peak }),
        leaves_too_few.then_some(Approval::MinVoters { staying, minimum }),
        (came_back || view.policy.hold_live_members).then_some(Approval::MemberAlive { came_back }),
        other,
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A Node that may be the member's own machine, renamed or registered again.
fn other_node<'a>(view: &View<'a>, records: &Records, member: &Member) -> Option<&'a Node> {
    let (_, holder) = records.holder(member.id)?;
    view.world.nodes.values().filter(|node| claims::is_unattached(records, node)).find(|node| {
        // A shared address alone proves little for a silent member, since it may have passed to another machine. It
        // does count for an unstarted learner, whose address may be that of a Node that is joining.
        let address_is_telling = !member.is_silent(view.now)
            || member.is_unstarted_learner()
            || node.name == holder.node
            || holder.alias.as_ref() == Some(&node.uid);
        // A renamed Node has no role label, and so usually no agent to make a claim.
        (claims::lists_address_of(node, member) && address_is_telling)
            || claims::on(view, records, node, member).is_some()
    })
}

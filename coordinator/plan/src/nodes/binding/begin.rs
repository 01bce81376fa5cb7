//! The ways in which a binding begins.

use muster_common::report::{Claim, Role};

use crate::{
    gate::Draft,
    model::{
        Binding, Epoch, Member, Mode, Node, NodeRecord, Notice, Records, Unbinding, View, has_random_suffix,
        is_named_after,
    },
    nodes::claims::{self, Unproven},
};

pub(super) fn by_report(view: &View, draft: &mut Draft, node: &Node) {
    let Some(claim) = claims::live(view, node) else { return };
    let Ok(member) = claims::proven(view, &draft.records, node, claim) else { return };
    // Keep the old binding while its member has a change pending, or the Node has yet to be marked with its removal.
    let is_busy = |old: &Binding| view.has_left(old) || draft.records.ledger().get(old.member_id).is_some();
    if is_free(&draft.records, member) && !draft.records.binding(&node.uid).is_some_and(is_busy) {
        draft.unbind(view, &node.uid, Unbinding::ReportsAnother);
        bind(view, draft, node, member, claim, false);
    }
}

/// Binds a Node for which no agent has reported a member, such as one that died before muster was installed.
pub(super) fn by_adoption(view: &View, draft: &mut Draft, node: &Node) {
    let recorded = draft.records.nodes.get(&node.uid).and_then(|record| record.report.as_ref());
    let mut reports = view.world.reports.get(&node.name).into_iter().chain(recorded);
    let is_spoken_for = reports.any(|report| report.member.is_some() || report.role == Role::Worker);
    if is_spoken_for || !node.marks.has_role_label() || draft.records.binding(&node.uid).is_some() {
        return;
    }
    let mut matches = view.members().values().filter_map(|member| {
        let address = member.addresses.intersection(&node.addresses).next()?;
        is_named_after(&member.name, &node.name).then_some((member, *address))
    });
    if let (Some((member, address)), None) = (matches.next(), matches.next())
        && is_free(&draft.records, member)
        && let Ok(name) = member.name.parse()
    {
        bind(view, draft, node, member, &Claim { name, address }, true);
    }
}

/// A learner has no name until it starts, so only its address can tie it to the Node whose join has failed.
pub(super) fn by_address(view: &View, draft: &mut Draft, node: &Node) {
    let mut learners = view.members().values().filter(|member| member.is_unstarted_learner());
    let tied = learners.find_map(|member| Some((member, tie(view, &draft.records, node, member)?)));
    if let Some((member, claim)) = tied
        && is_free(&draft.records, member)
        && draft.records.binding(&node.uid).is_none()
    {
        bind(view, draft, node, member, &claim, claims::live(view, node).is_none());
    }
}

fn tie(view: &View, records: &Records, node: &Node, learner: &Member) -> Option<Claim> {
    if let Some(claim) = claims::live(view, node) {
        let names_no_other = claims::proven(view, records, node, claim) == Err(Unproven::NoSuchMember);
        let is_vouched_for = node.marks.has_role_label() || view.alone_lists(node, claim.address, None);
        return (learner.addresses.contains(&claim.address) && names_no_other && is_vouched_for).then(|| claim.clone());
    }
    // Beware a removed machine's leftover Node: it still lists an address that the joining machine may have now.
    let may_be_left_over = node.marks.removed.is_some() && !view.world.reports.contains_key(&node.name);
    let address = *learner.addresses.iter().find(|&&address| view.alone_lists(node, address, None))?;
    let claim = Claim { name: node.name.as_str().parse().ok()?, address };
    (node.marks.has_role_label() && !may_be_left_over).then_some(claim)
}

/// Whether the member can be bound: it has no Node yet, and is not being removed.
fn is_free(records: &Records, member: &Member) -> bool {
    records.holder(member.id).is_none() && !records.ledger().is_leaving(member.id)
}

pub(super) fn bind(view: &View, draft: &mut Draft, node: &Node, member: &Member, claim: &Claim, adopted: bool) {
    let record = draft.records.nodes.entry(node.uid.clone()).or_insert_with(|| NodeRecord::new(node.name.clone()));
    record.epoch = draft.records.cluster.epoch;
    record.binding = Some(Binding {
        cluster_id: view.cluster.id,
        member_id: member.id,
        name: claim.name.clone(),
        peer_urls: member.peer_urls.clone(),
        address: claim.address,
    });
    let is_stale = view.is_annotated(node, Some(record)) && !means_this_member(view, record.epoch, node, claim);
    record.annotation_void |= is_stale;
    let (node, member) = (node.to_ref(), member.id);
    draft.notices.push(Notice::Bound { node: node.clone(), member, name: claim.name.to_string(), adopted });
    draft.notices.extend(is_stale.then_some(Notice::StaleAnnotation { node, member }));
}

/// Whether a `remove` annotation that is older than the binding can be shown to be about its member.
fn means_this_member(view: &View, epoch: Epoch, node: &Node, claim: &Claim) -> bool {
    let name = claim.name.as_str();
    let names_it_alone = node.marks.name.as_deref() == Some(name) && has_random_suffix(name, &node.name);
    // Distrust old annotations: a restore brings back cancelled ones, and an uninstall leaves forgotten ones.
    let was_uninstalled =
        view.world.enforce_period.as_ref().is_some_and(|period| period.follows == Some(Mode::Release));
    names_it_alone && epoch == Epoch::default() && !was_uninstalled
}

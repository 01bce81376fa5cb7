//! Which member belongs to which Node. Annotations play no part: a kubelet can write those.
//!
//! This stage edits only the Nodes' records. Later stages work out what that means for a pending change.

use muster_common::{
    names::{MemberId, NodeUid},
    report::Role,
};

use super::{claims, role};
use crate::{
    gate::Draft,
    model::{Effect, MOST_NODES, Node, NodeRecord, Records, View},
};

mod begin;
mod end;

pub(crate) fn update(view: &View, draft: &mut Draft) {
    for uid in view.stored.nodes.keys() {
        end::review(view, draft, uid);
    }
    let mut nodes: Vec<&Node> = view.world.nodes.values().filter(|node| !node.is_terminating()).collect();
    // If several Nodes claim a member at once, the one whose status lists the claimed address goes first.
    let is_borne_out =
        |node: &Node| claims::live(view, node).is_some_and(|claim| node.addresses.contains(&claim.address));
    nodes.sort_by_key(|node| !is_borne_out(node));
    for node in &nodes {
        begin::by_report(view, draft, node);
    }
    for node in &nodes {
        begin::by_adoption(view, draft, node);
        begin::by_address(view, draft, node);
        record_report(view, &mut draft.records, node);
    }
    record_annotations(view, &mut draft.records);
    record_aliases(view, &mut draft.records);
    // Once etcd may have been sent a removal, it is too late to spare the member.
    let in_flight = view.in_flight(&draft.records);
    for member in view.members().values().filter(|member| in_flight.get(&member.id) != Some(&Effect::Leaves)) {
        end::spare(view, draft, member);
    }
    let bound: Vec<MemberId> = draft.records.nodes.values().filter_map(NodeRecord::member_id).collect();
    draft.records.cluster.kept.retain(|id, _| view.members().contains_key(id) && !bound.contains(id));
}

fn record_report(view: &View, records: &mut Records, node: &Node) {
    let Some(report) = view.world.reports.get(&node.name) else { return };
    let known = records.nodes.get(&node.uid).cloned();
    let is_known = known.is_some();
    let mut record = known.unwrap_or_else(|| NodeRecord::new(node.name.clone()));
    let report = role::vetted(view, node, &record, report);
    // A worker gets no record for an unproven claim. Otherwise workers could use up all `MOST_NODES` records.
    let is_claimant = report.member.as_ref().is_some_and(|claim| claims::proven(view, records, node, claim).is_ok());
    let matters =
        is_claimant || record.binding.is_some() || node.marks.has_role_label() || report.role == Role::ControlPlane;
    record.report = matters.then_some(report);
    if is_known || (matters && records.nodes.len() < MOST_NODES) {
        records.nodes.insert(node.uid.clone(), record);
    }
}

/// Copies from each Node what must be remembered if it vanishes.
fn record_annotations(view: &View, records: &mut Records) {
    for (uid, record) in &mut records.nodes {
        let Some(node) = view.node(&record.node, uid) else { continue };
        record.keep = node.keep;
        record.annotation_void &= node.marks.remove.is_some();
        if !node.is_terminating() {
            record.epoch = records.cluster.epoch;
        }
    }
}

/// Records any other Node that lists a member's address while the member is alive, and so is the same machine. Once the
/// member is down, a renamed Node could not be told from a new machine that was given its address.
fn record_aliases(view: &View, records: &mut Records) {
    let alias_of = |record: &NodeRecord| {
        let member = view.bound_member(record.binding.as_ref()?)?;
        let is_its_machine =
            |node: &&Node| record.alias.as_ref() == Some(&node.uid) || member.alive_since(node.marked_at);
        let mut others = view.world.nodes.values().filter(|node| claims::is_unattached(records, node));
        others.find(|node| claims::lists_address_of(node, member) && is_its_machine(node)).map(|node| node.uid.clone())
    };
    let aliases: Vec<Option<NodeUid>> = records.nodes.values().map(alias_of).collect();
    records.nodes.values_mut().zip(aliases).for_each(|(record, alias)| record.alias = alias);
}

//! Which voters have been drained. The safety check counts them as about to be switched off.

use muster_common::names::{MemberId, NodeUid};

use crate::model::{Effect, Effects, GuardPod, Node, NodeRecord, Records, View};

/// The voters that may be switched off at any moment.
pub(crate) fn drained(view: &View, records: &Records) -> Effects {
    let is_drained = |(uid, record): &(&NodeUid, &NodeRecord)| {
        view.node(&record.node, uid).is_some_and(|node| is_drained(view, record, node))
    };
    let members = records.nodes.iter().filter(is_drained).filter_map(|(_, record)| record.member_id());
    members.map(|member| (member, Effect::Pauses)).collect()
}

/// A Node is drained if it is cordoned and has lost its guard Pod. A cordon alone is not enough, because some sites
/// leave their control planes cordoned for good.
pub(crate) fn is_drained(view: &View, record: &NodeRecord, node: &Node) -> bool {
    let (Some(guard), Some(install), Some(member)) = (&view.world.guard, &record.guarded_by, record.member_id()) else {
        return false;
    };
    let has_lost_its_guard = guard.is_installed_as(install) && pod_on(view, member, node).is_none();
    // While the watch is down an eviction would go unseen, so assume that a cordoned Node has been drained.
    node.cordoned && (has_lost_its_guard || !guard.is_current)
}

pub(crate) fn pod_on<'a>(view: &View<'a>, member: MemberId, node: &Node) -> Option<&'a GuardPod> {
    view.world.guard.as_ref()?.pods.get(&member).filter(|pod| pod.node == node.name)
}

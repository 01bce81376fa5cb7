//! What status, Events and logs say, gathered from the features. No decision depends on any text here.

use crate::{
    features::{
        address::{self, Drift},
        alarms, backup, certificates, drains, fence, health, learners, removal, space,
    },
    model::{Finding, Member, Node, Records, View},
    nodes,
};

mod actions;
mod advice;
mod events;
mod progress;

pub use advice::advice;
pub use events::{Event, Severity};

/// Every finding, in the order in which status shows them.
pub(crate) fn findings(view: &View, records: &Records) -> Vec<Finding> {
    let mut found: Vec<Finding> = Vec::new();
    // An expired certificate can be why nothing answers, so it comes before even that.
    found.extend(certificates::expiring(view, records));
    found.extend(health::findings::no_quorum(view));
    found.extend(health::findings::other_install(view));
    found.extend(health::findings::unreadable_records(view));
    found.extend(fence::findings::old_cluster(view));
    found.extend(health::findings::strangers(view));
    found.extend(health::findings::maybe_wiped(view));
    found.extend(alarms::findings::alarms(view));
    found.extend(health::vitals::diverged(view, records));
    found.extend(space::findings::low_space(view, records));
    found.extend(space::findings::full_disks(view, records));
    found.extend(health::vitals::broken_links(view));
    found.extend(health::vitals::slow_disks(view, records));
    found.extend(health::findings::too_few_voters(view, records));
    found.extend(members_and_nodes(view, records));
    found.extend(
        view.world.nodes.values().filter_map(|node| removal::findings::ignored_annotation(view, records, node)),
    );
    found.extend(drains::findings::guard(view, records));
    found.extend(backup::findings::snapshot(view, records));
    found.extend(backup::findings::behind(view));
    found.extend(nodes::findings::leftover_finalizers(view));
    found.extend(removal::findings::distribution_removes(view));
    found.extend(space::findings::faulty_versions(view));
    found
}

/// At most one finding for each member and each Node. A changed address comes first. It makes a Node and its member
/// look unrelated, and following the advice for an orphan or an unbound Node would then part them for good.
fn members_and_nodes(view: &View, records: &Records) -> Vec<Finding> {
    let drifts: Vec<Drift> = view.world.nodes.values().filter_map(|node| Drift::of(view, records, node)).collect();
    let of_member = |member: &Member| match drifts.iter().find(|drift| drift.member.id == member.id) {
        // Under an alarm a learner cannot be promoted, and the alarm's finding says if it must go.
        _ if member.learner && view.cluster.is_read_only() => None,
        Some(drift) => address::findings::drifted(view, records, drift),
        None => removal::findings::orphan(view, records, member)
            .or_else(|| learners::findings::learner(view, records, member)),
    };
    let of_node = |node: &Node| {
        nodes::findings::out_of_sight(view, records, node).or_else(|| nodes::findings::unbound(view, records, node))
    };
    let in_place = view.world.nodes.values().filter(|node| drifts.iter().all(|drift| drift.node.uid != node.uid));
    view.members().values().filter_map(of_member).chain(in_place.filter_map(of_node)).collect()
}

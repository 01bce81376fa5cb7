//! What to tell a person about a member that is down, and that nobody has asked to remove.

use std::time::Duration;

use muster_common::{names::NodeName, time::Now};

use crate::{
    cluster::{Contact, Member},
    drift::Drift,
    node::Node,
    policy::{Mode, Policy},
    view::View,
    world::World,
};

/// Long enough to patch a machine and reboot it.
pub(crate) const PLANNED_STOP: Duration = Duration::from_mins(10);
/// A shorter silence may be no more than etcd restarting, and calls for no advice.
const WORTH_ADVICE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Advice {
    /// The fault is between muster and the member.
    MendThePath,
    /// Its agent is connected.
    MachineIsUp(NodeName),
    /// Without the API and the agents, as with `--direct`, nothing shows whether its machine is up.
    EtcdMayBeBroken,
    MayBeRebooting(NodeName),
    /// It has been silent for less than `--dead-member-delay`. Only a person can know that it will not come back.
    NotYetDead(NodeName),
    /// Deleting its Node would leave it, because of `keep-member`.
    Remove(NodeName),
    DeleteNode(NodeName),
}

/// `is_removable` is whether a check says that it could go now, with no hold.
pub fn on(world: &World, policy: &Policy, now: Now, member: &Member, is_removable: bool) -> Option<Advice> {
    let view = View::new(world, policy, now)?;
    let is_defragmenting = view.stored.ledger().get(member.id).is_some_and(|change| change.sizes.is_some());
    match member.contact(now) {
        // A sweep leaves no record.
        Contact::OutOfReach { .. } if is_defragmenting || view.cluster.is_full() => return None,
        Contact::OutOfReach { .. } if view.cluster.has_quorum(now) && member.has_started() => {
            return Some(Advice::MendThePath);
        }
        Contact::Silent { .. } if !world.nodes_listed && view.cluster.has_quorum(now) && member.has_started() => {
            return Some(Advice::EtcdMayBeBroken);
        }
        _ if !member.is_dead(now, policy.dead_member_delay.min(WORTH_ADVICE)) => return None,
        _ => {}
    }
    // Only the Node as it is now shows whether a stop was planned, and what deleting it would do.
    let (uid, record) = view.stored.holder(member.id).filter(|_| world.nodes_current)?;
    let node = view.node(&record.node, uid).filter(|node| !node.is_terminating())?;
    let name = node.name.clone();
    // A finding has the advice for one that has moved, and it is not to delete anything.
    if view.stored.ledger().get(member.id).is_some() || Drift::of(&view, view.stored, node).is_some() {
        None
    } else if world.reports.contains_key(&name) {
        Some(Advice::MachineIsUp(name))
    } else if may_be_rebooting(node, member, now) {
        Some(Advice::MayBeRebooting(name))
    } else if policy.mode != Mode::Enforce || !is_removable || member.learner {
        None
    } else if !member.is_dead(now, policy.dead_member_delay) {
        Some(Advice::NotYetDead(name))
    } else if node.keep {
        Some(Advice::Remove(name))
    } else {
        Some(Advice::DeleteNode(name))
    }
}

pub(crate) fn may_be_rebooting(node: &Node, member: &Member, now: Now) -> bool {
    node.cordoned && !member.is_dead(now, PLANNED_STOP)
}

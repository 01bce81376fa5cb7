//! What to tell a person about a member that is down, and that nobody has asked to remove.

use std::time::Duration;

use muster_common::time::Now;

use crate::{
    features::address::Drift,
    model::{Command, Contact, Member, Mode, Policy, Remedy, Subject, View, World},
};

/// A shorter silence may be no more than etcd restarting, and calls for no advice.
const WORTH_ADVICE: Duration = Duration::from_secs(5);

/// Advice on a member that is down. `is_removable` is whether a check says that it could go now, with no hold.
pub fn advice(world: &World, policy: &Policy, now: Now, member: &Member, is_removable: bool) -> Option<Remedy> {
    let view = View::new(world, policy, now)?;
    let is_defragmenting = view.stored.ledger().get(member.id).is_some_and(|change| change.sizes.is_some());
    match member.contact(now) {
        // The alarm's finding has the one remedy that works under it.
        _ if view.cluster.is_read_only() => return None,
        Contact::OutOfReach { .. } if is_defragmenting => return None,
        Contact::OutOfReach { .. } if view.cluster.has_quorum(now) && member.has_started() => {
            return Some(Remedy::say("Do not remove a member that is only out of reach. Mend what its error names."));
        }
        // With `--direct` there are no Nodes and no agents, so nothing shows whether its machine is up.
        Contact::Silent { .. } if !world.nodes_listed && view.cluster.has_quorum(now) && member.has_started() => {
            return Some(or_rejoin(Remedy::say("If a silent member's machine is up, read etcd's log there.")));
        }
        _ if !member.is_dead(now, policy.dead_member_delay.min(WORTH_ADVICE)) => return None,
        _ => {}
    }
    // Only the Node as it is now shows whether a stop was planned, and what deleting it would do.
    let (uid, record) = view.stored.holder(member.id).filter(|_| world.nodes_current)?;
    let node = view.node(&record.node, uid).filter(|node| !node.is_terminating())?;
    let name = node.name.clone();
    // Give no advice if a change is pending, or the Node has moved. A move has its own finding, and needs no deletion.
    if view.stored.ledger().get(member.id).is_some() || Drift::of(&view, view.stored, node).is_some() {
        None
    } else if world.reports.contains_key(&name) {
        Some(or_rejoin(Remedy::say(format!("The machine {name} is up, and its etcd is not. Read etcd's log there."))))
    } else if node.may_be_rebooting(member, now) {
        Some(Remedy::say(format!("{name} is cordoned, so it may only be rebooting. Give it some minutes.")))
    } else if policy.mode != Mode::Enforce || !is_removable || member.learner {
        None
    } else if !member.is_dead(now, policy.dead_member_delay) {
        Some(Remedy::for_short_silence(Subject::Node(name)))
    } else if node.keep {
        let lead_in = format!("{name} has keep-member, so its member outlasts it. If it has gone for good:");
        Some(Remedy::say(lead_in).run(Command::Remove(Subject::Node(name))))
    } else {
        let lead_in = format!("If {name} has gone for good, this removes its member too:");
        Some(Remedy::say(lead_in).run(Command::DeleteNode(name)))
    }
}

fn or_rejoin(first: Remedy) -> Remedy {
    first.then("If its data is lost, then as root on that machine:").run(Command::Rejoin)
}

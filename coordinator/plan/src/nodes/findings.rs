//! Findings about a Node that muster cannot tie to a member, and about leftover finalizers.

use muster_common::names::{MemberId, NodeName};

use super::claims::{self, Unproven};
use crate::model::{Command, Finding, FindingKind, Member, Mode, Node, Records, Remedy, View};

/// Reports an agent that cannot read etcd's settings. Its Node needs a role label, or any worker could put text in
/// status.
pub(crate) fn out_of_sight(view: &View, records: &Records, node: &Node) -> Option<Finding> {
    let may_have_member = node.marks.has_role_label() && !node.etcd_disabled && node.marks.removed.is_none();
    let why = view.world.reports.get(&node.name)?.unseen.as_ref().filter(|_| may_have_member)?;
    let is_bound = records.binding(&node.uid).is_some();
    let remedy = Remedy::say(match is_bound {
        true => "The Node is bound all the same, so nothing is needed.",
        false => {
            "Mount a file with the chart's agent.hostPaths, or let it read another user's with readAnyOwner. \
                 Otherwise give the agent --etcd-name and --etcd-address."
        }
    });
    let message = format!("the agent on {} cannot see etcd's settings: {why}", node.name);
    Some(Finding::new(FindingKind::OutOfSight, message, remedy).on_node(&node.name).note_if(is_bound))
}

/// Why a Node that claims a member, or has the etcd label, is bound to none.
pub(crate) fn unbound(view: &View, records: &Records, node: &Node) -> Option<Finding> {
    // Without a linearizable listing there is only one member's copy of the list, which may lack the Node's member.
    // With `--disable-etcd`, k3s and RKE2 still write a member's name, and the agent cannot see their command line.
    if !claims::is_unattached(records, node) || view.cluster.listed_at.is_none() || node.etcd_disabled {
        return None;
    }
    let name = &node.name;
    let Some(claim) = claims::last(view, records, node) else {
        let may_have_member = view.members().values().any(|member| claims::may_belong(view, member, node));
        let message = || format!("Node {name} has the etcd label, but is not an etcd member");
        return (node.marks.etcd.is_some() && !may_have_member).then(|| not_member(node, message(), None));
    };
    let reports = format!("Node {name} reports {} at {}", claim.name, claim.address);
    let (doubt, remedy) = match claims::proven(view, records, node, claim) {
        Ok(member) => {
            let holder = records.node_of(member.id)?;
            let message = format!("{reports}, which is bound to Node {holder}");
            let remedy = for_conflict(view, records, (node, holder), member);
            return Some(Finding::new(FindingKind::Conflict, message, remedy).on_node(name).on_member(member.id));
        }
        Err(Unproven::NoSuchMember) => {
            let mut free = view.members().values().filter(|member| records.holder(member.id).is_none());
            let likely = free.find(|member| claims::may_belong(view, member, node)).map(|member| member.id);
            return Some(not_member(node, format!("{reports}, which is not an etcd member"), likely));
        }
        Err(Unproven::SeveralMembers) => ("and several members match", Remedy::say("Remove the stale ones by ID.")),
        Err(Unproven::NotItsAddress) => (
            "but has no role label and is not the one Node that lists that address",
            Remedy::say("If the report is true:").run(Command::LabelAsEtcd(name.clone())),
        ),
    };
    Some(Finding::new(FindingKind::Unbound, format!("{reports}, {doubt}"), remedy).on_node(name))
}

pub(crate) fn leftover_finalizers(view: &View) -> Option<Finding> {
    let with_finalizer = view.world.nodes.values().filter(|node| node.marks.finalizer);
    let names: Vec<&str> = with_finalizer.map(|node| node.name.as_str()).collect();
    (view.policy.mode == Mode::Observe && !names.is_empty()).then(|| {
        let names = names.join(", ");
        let message = format!("muster's finalizer is still on {names}; in observe mode deleting such a Node hangs");
        Finding::new(
            FindingKind::LeftoverFinalizer,
            message,
            Remedy::say("Go back to enforce mode, or:").run(Command::Release),
        )
    })
}

/// `likely` is an unbound member that may be the Node's own.
fn not_member(node: &Node, message: String, likely: Option<MemberId>) -> Finding {
    let remedy = match likely {
        Some(likely) => {
            Remedy::say(format!("Member {likely} may be its own. If so, correct the name or address that is reported."))
        }
        None => Remedy::say("To join it again, as root on that machine:")
            .run(Command::Rejoin)
            .then("Or if the machine has gone for good:")
            .run(Command::DeleteNode(node.name.clone())),
    };
    // Only a note if muster removed the member or saw it go, since then it is no surprise.
    Finding::new(FindingKind::NotMember, message, remedy).on_node(&node.name).note_if(node.marks.removed.is_some())
}

/// The remedy when two Nodes claim one member. It suggests deleting the holder only if that would hand the member over.
fn for_conflict(view: &View, records: &Records, (claimant, holder): (&Node, &NodeName), member: &Member) -> Remedy {
    // k3s and RKE2 remove a deleted Node's member whatever muster does, and muster hands over only a live member.
    let would_move = view.policy.mode == Mode::Enforce
        && view.world.nodes.get(holder).is_some_and(|node| !node.managed_by_distribution)
        && member.is_alive(view.now)
        && !records.ledger().is_leaving(member.id);
    let node = &claimant.name;
    if claims::on(view, records, claimant, member).is_none() {
        // The claim was recorded for an earlier member with the same name and address.
        Remedy::say(format!("The member that {node} had has gone. If its machine has too:"))
            .run(Command::DeleteNode(node.clone()))
    } else if view.world.reports.contains_key(holder) {
        Remedy::say(format!("Both machines are up. Correct the agent on {node} or on {holder}."))
    } else if would_move {
        Remedy::say(format!("Correct the agent on {node}. If {holder} was renamed, this moves the member:"))
            .run(Command::DeleteNode(holder.clone()))
    } else {
        Remedy::say(format!(
            "Correct the agent on {node}. Even if {holder} was renamed, deleting it now could remove the member."
        ))
    }
}

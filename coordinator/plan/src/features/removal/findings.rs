//! Findings about members that may need removing, and about removals that muster does not control.

use muster_common::names::NodeName;

use crate::{
    features::learners::Learner,
    model::{Command, Finding, FindingKind, Kept, Member, Mode, Node, Records, Remedy, Subject, View},
    nodes::claims,
};

/// The finding for a member that is bound to no Node.
pub(crate) fn orphan(view: &View, records: &Records, member: &Member) -> Option<Finding> {
    // `status --direct` in observe mode has neither Nodes nor records, and every member would look like an orphan.
    let can_tell = view.world.nodes_current || view.stored.cluster.cluster_id == Some(view.cluster.id);
    // A record that cannot be read may be the one that binds it.
    let may_be_bound = !view.can_read_records() || records.holder(member.id).is_some();
    if !can_tell || may_be_bound || view.will_change(records, member.id) {
        return None;
    }
    let likely = view.world.nodes.values().find(|node| claims::may_belong(view, member, node));
    let kept = records.cluster.kept.get(&member.id).map(for_kept);
    let (state, remedy) = match Learner::of(view, records, member) {
        Some(learner) => {
            let state =
                if member.has_started() { format!("is bound to no Node, and {learner}") } else { learner.to_string() };
            (state, learner.advise(kept.unwrap_or_default(), member.id, view.way()))
        }
        None => {
            let state = if member.has_started() { "is bound to no Node" } else { "has never started" };
            (state.to_owned(), for_voter(view, member, likely, kept))
        }
    };
    let (kind, likely) = (if member.learner { "learner" } else { "voter" }, likely.map(|node| &node.name));
    let mut message = format!("{}, a {kind} at {}, {state}", member.label(), member.peer_urls.join(", "));
    message.extend(likely.map(|node| format!("; its Node may be {node}")));
    Some(Finding::new(FindingKind::Orphan, message, remedy).on_node(likely).on_member(member.id))
}

/// Reports a `remove` annotation that is ignored, since whoever set it is waiting for a removal that will never come.
pub(crate) fn ignored_annotation(view: &View, records: &Records, node: &Node) -> Option<Finding> {
    let record = records.nodes.get(&node.uid)?;
    // k3s and RKE2 obey the annotation themselves.
    let is_obeyed = view.policy.remove_annotation || node.managed_by_distribution;
    let is_ignored = node.marks.asks_removal() && !record.annotation_void && !is_obeyed;
    let member = record.member_id().filter(|&member| is_ignored && !records.ledger().is_leaving(member))?;
    let message =
        format!("Node {} has the remove annotation, which is ignored without --remove-annotation=true", node.name);
    let remedy = for_ignored_annotation(&node.name, view.policy.mode);
    Some(Finding::new(FindingKind::AnnotationIgnored, message, remedy).on_node(&node.name).on_member(member))
}

pub(crate) fn distribution_removes(view: &View) -> Option<Finding> {
    view.world.nodes.values().find(|node| node.managed_by_distribution && node.marks.has_role_label())?;
    let message = "k3s or RKE2 removes a member by itself when its Node is deleted, and muster's holds cannot stop it";
    let remedy = Remedy::say("Check before you delete a Node:").run(Command::CheckAnyNode);
    Some(Finding::new(FindingKind::DistributionRemoves, message, remedy).note())
}

fn for_voter(view: &View, voter: &Member, likely: Option<&Node>, kept: Option<Remedy>) -> Remedy {
    let seems_gone = voter.is_dead(view.now, view.policy.dead_member_delay)
        && view.cluster.has_quorum(view.now)
        && !likely.is_some_and(|node| node.may_be_rebooting(voter, view.now));
    let (advice, lead_in) = match voter.has_started() {
        true => ("If it is in use, run an agent on its node.", "If it has gone for good:"),
        false => ("If a node is joining, wait.", "If the join failed:"),
    };
    let advice = kept.unwrap_or_else(|| Remedy::say(advice));
    // Print no removal command for a voter that may be running: a person in a hurry pastes whatever they see.
    if voter.has_started() && !seems_gone {
        return advice;
    }
    advice.then(lead_in).run(Command::Remove(Subject::Member(voter.id)))
}

fn for_kept(Kept { node, labels }: &Kept) -> Remedy {
    let restart = Remedy::say(format!("To get Node {node} back, restart the kubelet (or k3s or RKE2) on its machine:"))
        .run(Command::RestartKubelet);
    match labels.is_empty() {
        true => restart.then("Then give it a role label:").run(Command::LabelAsEtcd(node.clone())),
        false => restart.then("Then give it the labels that it had:").run(Command::Label(node.clone(), labels.clone())),
    }
}

fn for_ignored_annotation(node: &NodeName, mode: Mode) -> Remedy {
    let flag = Remedy::say(
        "That flag (the chart's policy.removeAnnotation) lets anyone who may patch a Node remove its member, \
         starting with this one.",
    );
    if mode != Mode::Enforce {
        return flag;
    }
    flag.then("To keep the member, and take the annotation off:")
        .run(Command::Keep(Subject::Node(node.clone())))
        .then("Or, if the member should go:")
        .run(Command::Remove(Subject::Node(node.clone())))
}

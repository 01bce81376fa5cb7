//! Whether a set of members could be removed. It asks the same code that a removal would, and writes nothing.

use std::collections::BTreeSet;

use muster_common::{
    names::{MemberId, NodeName},
    time::Now,
};

use super::{refusal::Refusal, resolve};
use crate::{
    change::{Kind, Subject},
    cluster::Member,
    hold::{Approval, Hold, Safety},
    policy::Policy,
    proposals::removal::approval,
    quorum::{Effect, Effects, Quorum},
    safety,
    view::View,
    world::World,
};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Removability {
    NoMember,
    Safe,
    NeedsApproval,
    Unknown,
    Held,
    Refused,
    NoQuorum,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checked {
    /// As it was asked about.
    pub subject: Subject,
    pub node: Option<NodeName>,
    pub member: Option<(MemberId, String)>,
    pub removability: Removability,
    pub holds: Vec<Hold>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// In the order that they would go.
    pub members: Vec<Checked>,
    pub remaining: Quorum,
}

pub fn check(world: &World, policy: &Policy, now: Now, subjects: &[Subject]) -> Result<Check, Refusal> {
    let view = View::new(world, policy, now).ok_or(Refusal::NotCurrent)?;
    let targets = targets(&view, subjects)?;
    let asked_about = targets.iter().filter_map(|(_, member)| Some((*member)?.id));
    let pending = view.stored.ledger().pending().iter().filter(|(_, change)| change.kind.removes());
    let leaving: BTreeSet<MemberId> = asked_about.chain(pending.map(|(&id, _)| id)).collect();

    let mut gone = Effects::new();
    let mut members: Vec<Checked> = Vec::new();
    for (subject, member) in targets {
        let node = node_of(&view, subject);
        let (removability, holds) = match member {
            Some(member) => check_one(&view, member, &leaving, &gone),
            None => match view.cluster.outage(now) {
                Some(outage) => (Removability::NoQuorum, vec![Hold::Safety(Safety::NoQuorum(outage))]),
                None => (Removability::NoMember, Vec::new()),
            },
        };
        gone.extend(member.map(|member| (member.id, Effect::Leaves)));
        let member = member.map(|member| (member.id, member.name.clone()));
        members.push(Checked { subject: subject.clone(), node, member, removability, holds });
    }
    Ok(Check { members, remaining: Quorum::after(view.cluster, &gone, &Effects::new(), |voter| voter.is_healthy(now)) })
}

/// Each member once, in the order that they would go.
pub(super) fn targets<'a>(
    view: &View<'a>,
    subjects: &'a [Subject],
) -> Result<Vec<(&'a Subject, Option<&'a Member>)>, Refusal> {
    let mut targets: Vec<(&Subject, Option<&Member>)> = Vec::new();
    for subject in subjects {
        let member = resolve::member(view, subject)?;
        if member.is_none() || !targets.iter().any(|(_, listed)| *listed == member) {
            targets.push((subject, member));
        }
    }
    // The dead go first, as they would in the gate.
    targets.sort_by_key(|(_, member)| member.is_some_and(|member| !member.is_silent(view.now)));
    Ok(targets)
}

pub(super) fn node_of(view: &View, subject: &Subject) -> Option<NodeName> {
    match subject {
        Subject::Node(name) => Some(name.clone()),
        Subject::Member(id) => view.stored.holder(*id).map(|(_, record)| record.node.clone()),
    }
}

/// k3s and RKE2 remove a deleted Node's member by themselves, so there the deletion would not wait, and people go by this
/// check alone. It must still tell a safe removal from a doubtful one, and so cannot object to every live member.
fn approvals_if_deleted(view: &View, member: &Member, leaving: &BTreeSet<MemberId>) -> Vec<Approval> {
    let node = view.stored.holder(member.id).and_then(|(uid, record)| view.node(&record.node, uid));
    let mut holds = approval::holds(view, view.stored, member, leaving);
    if node.is_some_and(|node| node.managed_by_distribution) {
        holds.retain(|hold| *hold != Approval::MemberAlive { came_back: false });
    }
    holds
}

fn check_one(view: &View, member: &Member, leaving: &BTreeSet<MemberId>, gone: &Effects) -> (Removability, Vec<Hold>) {
    let safety = safety::holds(view, view.stored, (member.id, &Kind::Removal), gone);
    let approvals = match view.stored.ledger().removal(member.id) {
        Some(change) if !change.holds.is_empty() => change.holds.clone(),
        _ => approvals_if_deleted(view, member, leaving),
    };
    let is_last = view.cluster.voters().all(|voter| voter.id == member.id || gone.contains_key(&voter.id));
    let removability = match safety.first() {
        Some(Safety::NoQuorum(_)) => Removability::NoQuorum,
        _ if is_last => Removability::Refused,
        Some(_) => Removability::Held,
        // Only the API can show that its machine does not serve the last kube-apiserver.
        None if !view.world.nodes_listed && !member.is_silent(view.now) => Removability::Unknown,
        None if approvals.is_empty() => Removability::Safe,
        None => Removability::NeedsApproval,
    };
    (removability, safety.into_iter().map(Hold::Safety).chain(approvals.into_iter().map(Hold::Approval)).collect())
}

//! How many voters could be spared, and why the others are not counted.

use muster_common::names::{MemberId, NodeName, NodeUid};

use crate::{
    binding::claims,
    cluster::Member,
    guard::{GuardPod, Phase},
    node::Node,
    quorum::{Effect, Effects},
    records::{NodeRecord, Records},
    size,
    view::View,
};

/// A voter that a drain may not count on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Absentee {
    pub member: MemberId,
    pub node: Option<NodeName>,
    pub why: Absence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    Drained,
    Unhealthy,
    Unsteady,
    Changing,
    Unbound,
    GuardNotReady,
}

/// A voter, with its Node and its guard if it has them.
pub(super) struct GuardedVoter<'a> {
    pub member: &'a Member,
    pub node: Option<&'a Node>,
    pub pod: Option<&'a GuardPod>,
    pub absence: Option<Absence>,
}

pub(crate) struct Margin<'a> {
    pub(super) voters: Vec<GuardedVoter<'a>>,
    /// Zero for one or two voters. They could never spare one, and a guard that never opens is only switched off.
    pub(super) needed: usize,
    has_guard: bool,
}

impl<'a> Margin<'a> {
    pub fn of(view: &View<'a>, records: &Records) -> Self {
        let effect = |member: &Member| {
            records.ledger().get(member.id).filter(|change| change.intent.is_some()).map(|change| change.kind.effect())
        };
        let voters = view.cluster.voters().map(|member| {
            let holder = records.holder(member.id);
            let node = holder.and_then(|(uid, record)| view.node(&record.node, uid));
            let absence = match holder.zip(node) {
                Some(((_, record), node)) if is_drained(view, record, node) => Some(Absence::Drained),
                _ if !member.is_healthy(view.now) => Some(Absence::Unhealthy),
                _ if !member.is_steady(view.now) => Some(Absence::Unsteady),
                // A Node that is not bound has no guard, and can be drained at any time.
                None if view.world.nodes.values().any(|node| claims::may_belong(view, member, node)) => {
                    Some(Absence::Unbound)
                }
                _ => effect(member).map(|_| Absence::Changing),
            };
            GuardedVoter { member, node, pod: node.and_then(|node| pod_on(view, member.id, node)), absence }
        });
        let voters: Vec<GuardedVoter> = voters.collect();
        let joining = view.members().values().filter(|member| member.learner && effect(member) == Some(Effect::Joins));
        // Otherwise removing a dead one of three would release the drains that its death had stopped.
        let is_short = voters.len() == 2 && size::expected(view, records) > Some(2);
        let needed = if voters.len() > 2 || is_short { (voters.len() + joining.count()) / 2 + 1 } else { 0 };
        Self { voters, needed, has_guard: view.world.guard.is_some() }
    }

    /// The Nodes of working voters that a drain would find no running guard on.
    pub fn unguarded(&self) -> Vec<NodeName> {
        let lacks_guard = |voter: &&GuardedVoter| voter.pod.is_none_or(|pod| pod.phase != Phase::Running);
        let exposed = self.voters.iter().filter(|voter| self.needed > 0 && voter.absence.is_none()).filter(lacks_guard);
        exposed.filter_map(|voter| Some(voter.node?.name.clone())).collect()
    }

    /// Nothing if a voter can be spared. Without the guard, this is what it would say.
    pub fn blockers(&self) -> Option<Vec<Absentee>> {
        let absentees = self.voters.iter().filter_map(|voter| {
            let lacks_guard = self.has_guard && voter.node.is_some() && !voter.pod.is_some_and(|pod| pod.is_ready);
            let why = voter.absence.or(lacks_guard.then_some(Absence::GuardNotReady))?;
            Some(Absentee { member: voter.member.id, node: voter.node.map(|node| node.name.clone()), why })
        });
        let absentees: Vec<Absentee> = absentees.collect();
        (self.needed > 0 && self.voters.len() - absentees.len() <= self.needed).then_some(absentees)
    }
}

/// The voters that may be switched off at any moment.
pub(crate) fn drained(view: &View, records: &Records) -> Effects {
    let is_drained = |(uid, record): &(&NodeUid, &NodeRecord)| {
        view.node(&record.node, uid).is_some_and(|node| is_drained(view, record, node))
    };
    let members = records.nodes.iter().filter(is_drained).filter_map(|(_, record)| record.member_id());
    members.map(|member| (member, Effect::Pauses)).collect()
}

/// A cordon alone shows nothing, since some sites leave their control planes so. Only the loss of its guard does.
fn is_drained(view: &View, record: &NodeRecord, node: &Node) -> bool {
    let (Some(guard), Some(install), Some(member)) = (&view.world.guard, &record.guarded_by, record.member_id()) else {
        return false;
    };
    let has_lost_its_guard = guard.is_installed_as(install) && pod_on(view, member, node).is_none();
    // Without the watch, an eviction would go unseen.
    node.cordoned && (has_lost_its_guard || !guard.is_current)
}

pub(super) fn pod_on<'a>(view: &View<'a>, member: MemberId, node: &Node) -> Option<&'a GuardPod> {
    view.world.guard.as_ref()?.pods.get(&member).filter(|pod| pod.node == node.name)
}

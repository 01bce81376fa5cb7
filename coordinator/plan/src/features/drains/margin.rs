//! How many voters could be spared, and why the others are not counted.

use muster_common::{
    names::{MemberId, NodeName},
    time::Now,
};

use crate::{
    features::health::size,
    model::{Effect, GuardPod, Member, Node, Phase, Policy, Quorum, Records, View, World},
    nodes::claims,
    safety::{is_drained, pod_on},
};

/// A voter that cannot be counted on to keep quorum during a drain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Absentee {
    pub member: MemberId,
    pub node: Option<NodeName>,
    pub why: Absence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Absence {
    Drained,
    Unhealthy,
    Unsteady,
    Changing,
    Unlinked,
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
    /// The majority to keep. Zero if the cluster is meant to have one or two voters: it can never spare one, and people
    /// would just switch off a guard that blocks every drain.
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
                // Leave out one of each pair that has no link. The rest can then all reach each other.
                _ if member.vitals.unlinked.keys().any(|&other| other < member.id) => Some(Absence::Unlinked),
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
        // Keep guarding two voters if more are expected. Otherwise removing the dead member of three would release the
        // drains that its death had blocked.
        let is_short = voters.len() == 2 && size::expected(view, records) > Some(2);
        let needed = if voters.len() > 2 || is_short { (voters.len() + joining.count()) / 2 + 1 } else { 0 };
        Self { voters, needed, has_guard: view.world.guard.is_some() }
    }

    /// The Nodes of working voters that have no running guard Pod, so that nothing would stop a drain.
    pub fn unguarded(&self) -> Vec<NodeName> {
        let lacks_guard = |voter: &&GuardedVoter| voter.pod.is_none_or(|pod| pod.phase != Phase::Running);
        let exposed = self.voters.iter().filter(|voter| self.needed > 0 && voter.absence.is_none()).filter(lacks_guard);
        exposed.filter_map(|voter| Some(voter.node?.name.clone())).collect()
    }

    /// The absent voters that block drains. `None` if a voter can be spared. It works without a guard installed too.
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

/// How many voters could be stopped now, and why any healthy one is not counted. `None` without a view of etcd.
pub fn spare_voters(world: &World, policy: &Policy, now: Now) -> Option<(usize, Vec<String>)> {
    let view = View::new(world, policy, now)?;
    let voters = Margin::of(&view, view.stored).voters;
    let absent = voters.iter().filter_map(|voter| {
        // A missing guard is no reason to doubt the member itself.
        let why = voter.absence.filter(|&why| why != Absence::Unbound)?;
        Some(Absentee { member: voter.member.id, node: view.stored.node_of(voter.member.id).cloned(), why })
    });
    let absent: Vec<Absentee> = absent.collect();
    let spare = Quorum { voters: voters.len(), healthy: voters.len() - absent.len() }.failure_tolerance();
    Some((spare, absent.iter().filter(|it| it.why != Absence::Unhealthy).map(ToString::to_string).collect()))
}

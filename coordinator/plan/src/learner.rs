//! Where a learner stands, and what muster may do about it unasked.

use crate::{
    binding::claims,
    change::{Change, Kind, Trigger},
    cluster::{Contact, Member},
    node::Node,
    records::Records,
    view::View,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Learner {
    pub state: LearnerState,
    /// It has made no progress for `--learner-delay`.
    pub has_stalled: bool,
    pub has_voted: bool,
    pub management: Management,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LearnerState {
    Unstarted,
    Silent,
    OutOfReach,
    Behind,
    CaughtUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Management {
    Unmanaged,
    /// It is promoted only if it is bound: nothing else shows that it belongs in this cluster.
    Managed {
        is_bound: bool,
        may_remove: bool,
    },
}

impl Learner {
    pub(crate) fn of(view: &View, records: &Records, member: &Member) -> Option<Self> {
        let state = match member.contact(view.now) {
            _ if !member.learner => return None,
            _ if !member.has_started() => LearnerState::Unstarted,
            _ if member.is_caught_up(view.now) => LearnerState::CaughtUp,
            Contact::Answering { .. } => LearnerState::Behind,
            Contact::Silent { .. } => LearnerState::Silent,
            _ => LearnerState::OutOfReach,
        };
        let has_voted = records.cluster.demoted.contains(&member.id);
        Some(Self {
            state,
            has_stalled: has_stalled(view, member),
            has_voted,
            management: management(view, records, member),
        })
    }
}

pub(crate) fn has_stalled(view: &View, member: &Member) -> bool {
    // One that lives out of muster's sight may be doing well.
    let can_tell = !member.has_started() || member.is_answering(view.now) || member.is_silent(view.now);
    can_tell && member.learning.stalled_since.is_some_and(|since| since + view.policy.learner_delay <= view.now.time)
}

pub(crate) fn management(view: &View, records: &Records, member: &Member) -> Management {
    if !view.policy.manage_learners || records.cluster.spared.contains(&member.id) {
        return Management::Unmanaged;
    }
    let holder = records.holder(member.id);
    let node = holder.and_then(|(uid, record)| view.node(&record.node, uid));
    // A failed join seldom leaves it bound, and a guess is good enough for sparing it.
    let is_kept = holder.is_some_and(|(_, record)| record.keep)
        || records.cluster.kept.contains_key(&member.id)
        || view.world.nodes.values().any(|node| node.keep && claims::may_belong(view, member, node));
    // One that has voted may hold the only good copy of the data.
    let has_voted = records.cluster.demoted.contains(&member.id);
    Management::Managed {
        is_bound: node.is_some_and(|node| !node.is_terminating()),
        may_remove: !is_kept && !has_voted,
    }
}

/// A failed join often leaves a Node with no binding, and that is where a person will look for the Event.
pub(crate) fn new_change(view: &View, records: &Records, kind: Kind, member: &Member, trigger: Trigger) -> Change {
    let change = view.new_change(records, kind, (member.id, &member.name), trigger);
    let is_likely = |node: &&Node| claims::is_unattached(records, node) && claims::may_belong(view, member, node);
    let likely = || view.world.nodes.values().find(is_likely).map(Node::to_ref);
    Change { node: change.node.clone().or_else(likely), ..change }
}

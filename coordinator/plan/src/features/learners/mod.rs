//! Adding a learner, promoting it, and removing one that has stalled. This file says where a learner stands.

use crate::{
    model::{Change, Contact, Kind, Member, Node, Records, Trigger, View},
    nodes::claims,
};

pub(crate) mod findings;
mod proposals;
mod requests;

pub(crate) use proposals::{propose, propose_addition};
pub(crate) use requests::{addition, cancel_addition, promotion};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Learner {
    pub state: LearnerState,
    /// The learner has made no progress for `--learner-delay`.
    pub has_stalled: bool,
    pub has_voted: bool,
    pub management: Management,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LearnerState {
    Unstarted,
    Silent,
    OutOfReach,
    Behind,
    CaughtUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Management {
    Unmanaged,
    /// Only a bound learner is promoted, because nothing else shows that it belongs in this cluster.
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

fn has_stalled(view: &View, member: &Member) -> bool {
    // A started learner that is alive but out of muster's reach may be doing well.
    let can_tell = !member.has_started() || member.is_answering(view.now) || member.is_silent(view.now);
    can_tell && member.learning.stalled_since.is_some_and(|since| since + view.policy.learner_delay <= view.now.time)
}

fn management(view: &View, records: &Records, member: &Member) -> Management {
    if !view.policy.manage_learners || records.cluster.spared.contains(&member.id) {
        return Management::Unmanaged;
    }
    let holder = records.holder(member.id);
    let node = holder.and_then(|(uid, record)| view.node(&record.node, uid));
    // A failed join seldom leaves the learner bound, so honour `keep-member` on any Node that may be the learner's.
    let is_kept = holder.is_some_and(|(_, record)| record.keep)
        || records.cluster.kept.contains_key(&member.id)
        || view.world.nodes.values().any(|node| node.keep && claims::may_belong(view, member, node));
    // Never remove a learner that was once a voter: it may hold the only good copy of the data.
    let has_voted = records.cluster.demoted.contains(&member.id);
    Management::Managed {
        is_bound: node.is_some_and(|node| !node.is_terminating()),
        may_remove: !is_kept && !has_voted,
    }
}

/// A new change that names the learner's likely Node, even if unbound. A person will look there for the Event.
fn new_change(view: &View, records: &Records, kind: Kind, member: &Member, trigger: Trigger) -> Change {
    let change = view.new_change(records, kind, (member.id, &member.name), trigger);
    let is_likely = |node: &&Node| claims::is_unattached(records, node) && claims::may_belong(view, member, node);
    let likely = || view.world.nodes.values().find(is_likely).map(Node::to_ref);
    Change { node: change.node.clone().or_else(likely), ..change }
}

//! Findings about learners: what state each is in, and what to do about it.

use std::fmt;

use muster_common::names::MemberId;

use super::{Learner, LearnerState, Management};
use crate::model::{Command, Finding, FindingKind, Member, Records, Remedy, Subject, View, Way};

/// The finding for a learner that is bound to a Node. An unbound one is reported as an orphan.
pub(crate) fn learner(view: &View, records: &Records, member: &Member) -> Option<Finding> {
    let node = records.node_of(member.id).filter(|_| !view.will_change(records, member.id))?;
    let learner = Learner::of(view, records, member)?;
    let message = format!("{}, the learner of Node {node}, {learner}", member.label());
    let remedy = learner.advise(Remedy::default(), member.id, view.way());
    // Some people keep a learner as a spare.
    let is_harmless = !learner.has_stalled && !learner.has_voted;
    Some(Finding::new(FindingKind::Learner, message, remedy).on_node(node).on_member(member.id).note_if(is_harmless))
}

impl Learner {
    /// Adds advice to `remedy`. The commands name the learner by ID, since a failed join seldom leaves it bound.
    pub(crate) fn advise(self, remedy: Remedy, member: MemberId, way: Way) -> Remedy {
        let (promote, remove) = (Command::Promote(Subject::Member(member)).by(way), Command::remove(member, way));
        let remedy = match self.plan().filter(|_| way == Way::Coordinator) {
            Some(plan) => remedy.then(plan),
            None => remedy,
        };
        match self.state {
            LearnerState::CaughtUp if self.has_voted => remedy.then("To give it its vote back:").run(promote),
            // kubeadm fails the join if anyone else promotes while it is trying.
            LearnerState::CaughtUp => {
                remedy.then("If a join is still running, let it finish. If it has given up:").run(promote)
            }
            LearnerState::OutOfReach => remedy.then("Mend muster's path to it."),
            _ if self.has_voted => remedy.then("Its data may matter, so read etcd's log there before you remove it."),
            _ if self.has_stalled => {
                remedy.then("Read etcd's log there, and check the peer port. It blocks other joins until:").run(remove)
            }
            LearnerState::Behind => remedy.then("Wait. If it gets no nearer, check the peer port."),
            LearnerState::Unstarted | LearnerState::Silent => {
                remedy.then("If a node is joining, wait. If the join failed:").run(remove)
            }
        }
    }

    /// What `--manage-learners` will do.
    fn plan(self) -> Option<&'static str> {
        let Management::Managed { is_bound, may_remove } = self.management else { return None };
        match self.state {
            LearnerState::CaughtUp if is_bound => {
                Some("muster promotes it once it has kept up for --learner-delay, if every voter is steady.")
            }
            LearnerState::CaughtUp => Some("muster promotes it unasked only if its Node has a role label."),
            LearnerState::OutOfReach => None,
            _ => may_remove.then_some("muster removes it if it makes no progress for --learner-delay."),
        }
    }
}

impl fmt::Display for Learner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_voted {
            f.write_str("was a voter, and ")?;
        }
        f.write_str(match self.state {
            LearnerState::Unstarted => "has never started",
            LearnerState::Silent => "is silent",
            LearnerState::OutOfReach => "does not answer muster",
            LearnerState::Behind => "is behind the leader",
            LearnerState::CaughtUp => "has caught up",
        })?;
        if self.has_stalled { f.write_str(", and has stalled") } else { Ok(()) }
    }
}

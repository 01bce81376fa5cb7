//! Whether each learner is keeping up, catching up or stuck.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use muster_common::{names::MemberId, time::Time};

use super::{
    followed::Followed,
    life::Lives,
    readings::{Heard, ROUND, Readings},
};
use crate::model::{Contact, Learning, Member};

/// A learner that lacks entries older than this is not keeping up, however slow its path.
const LOG_LASTS: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default)]
pub(super) struct Learners {
    /// etcd's commit index, by when the probe that found it began. Oldest first.
    log: VecDeque<(Time, u64)>,
    all: BTreeMap<MemberId, Learner>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Learner {
    learning: Learning,
    /// The learner's highest raft index and phase so far. Progress is a rise in either.
    furthest: (u64, Phase),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Added,
    /// The learner has not started, but shows signs of life. A join may have been retried, with a snapshot on its way.
    Heard,
    Started,
}

impl Learners {
    pub fn of(&self, member: MemberId) -> Learning {
        self.all.get(&member).map(|learner| learner.learning).unwrap_or_default()
    }

    /// Call after `Lives::update`.
    pub fn update(&mut self, followed: &Followed, readings: &Readings, lives: &Lives) {
        let learners = || followed.members.values().filter(|member| member.learner);
        if learners().next().is_none() {
            return *self = Self::default();
        }
        let leader = readings.leader(followed).and_then(|(leader, _)| readings.best_from(followed, leader));
        let source = leader.filter(|heard| heard.answer.healthy).or(readings.quorum(followed));
        if let Some(heard) = source.filter(|heard| self.log.back().is_none_or(|&(last, _)| last < heard.at)) {
            self.log.retain(|&(at, _)| heard.at <= at + LOG_LASTS);
            self.log.push_back((heard.at, heard.answer.details.raft_index));
        }
        let updated =
            |member: &Member| (member.id, self.updated(member, readings.best_from(followed, member.id), lives));
        self.all = learners().map(updated).collect();
    }

    fn updated(&self, member: &Member, own: Option<Heard>, lives: &Lives) -> Learner {
        let Learner { mut learning, furthest: before } = self.all.get(&member.id).copied().unwrap_or_default();
        let index = own.map_or(before.0, |own| own.answer.details.raft_index);
        if let Some(own) = own {
            let newest_first = || self.log.iter().rev().copied();
            let reached = newest_first().find(|&(_, committed)| committed <= index);
            learning.current_at = reached.map(|(at, _)| at);
            // Compare within one round of probes. Against a later round, any learner of a busy cluster looks far
            // behind.
            let of_its_round = newest_first().find(|&(at, _)| at <= own.at + ROUND).or(self.log.front().copied());
            learning.behind = of_its_round.map_or(0, |(_, committed)| committed.saturating_sub(index));
        }
        let is_heard = matches!(lives.of(member.id).0, Contact::OutOfReach { .. });
        let phase = if member.has_started() {
            Phase::Started
        } else if is_heard {
            Phase::Heard
        } else {
            Phase::Added
        };
        let furthest = (index.max(before.0), phase.max(before.1));
        let keeps_up = own.is_some_and(|own| learning.keeps_up(lives.now, 4 * own.answer.lag));
        // A started learner that is out of muster's reach may be replicating well. An unstarted one cannot be.
        let is_hidden = member.has_started() && is_heard;
        let is_stuck = furthest == before && !keeps_up && !is_hidden;
        // Time counts only while this replica has been watching a quorum.
        let since = |holds: bool, began: Option<Time>| {
            lives.watching_since().filter(|_| holds).map(|watching| began.unwrap_or(lives.now).max(watching))
        };
        learning.keeping_up_since = since(keeps_up, learning.keeping_up_since);
        learning.stalled_since = since(is_stuck, learning.stalled_since);
        Learner { learning, furthest }
    }
}

//! What people meant, and the verdict on each thing that muster does. It never asks muster what it believes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use muster_common::names::MemberId;
use muster_plan::Time;

use super::truth::Truth;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum Violation {
    NobodyMeantIt,
    LiveMemberPassedAHold,
    ReliedOnAFlappingVoter,
    WrongCluster,
}

#[derive(Clone, Debug, Default)]
pub struct Judge {
    pub meant: BTreeSet<MemberId>,
    pub approved: BTreeSet<MemberId>,
    /// Members that have shown no life since their machine was renamed. Its new Node looks like any other that was given
    /// a dead machine's address, so deleting the old one removes them. That is a stated limit.
    pub renamed_in_silence: BTreeSet<MemberId>,
    /// Members that must wait for approval if they live.
    pub doubtful: BTreeSet<MemberId>,
    /// When each machine's member was last down under the eyes of the present replica.
    pub down_at: BTreeMap<usize, Time>,
    pub violation: Option<Violation>,
    pub removals: usize,
}

impl Judge {
    pub fn forget(&mut self, member: MemberId) {
        [&mut self.meant, &mut self.approved, &mut self.doubtful].into_iter().for_each(|set| _ = set.remove(&member));
    }

    /// `could_tell` is whether any sign of its life was to be had.
    pub fn removal(&mut self, truth: &Truth, member: MemberId, holds_live: bool, could_tell: bool, now: Time) {
        let machine = truth.etcd.members[&member];
        let lives = truth.machines[machine].member == member && truth.lives(machine) && could_tell;
        let is_steady = |other: &usize| self.down_at.get(other).is_none_or(|&at| now >= at + Duration::from_secs(10));
        let steady = (0..3).filter(|&other| other != machine && truth.lives(other)).filter(is_steady).count();
        self.removals += 1;
        if !self.meant.contains(&member) && (lives || !self.renamed_in_silence.contains(&member)) {
            self.violation = Some(Violation::NobodyMeantIt);
        } else if lives && !self.approved.contains(&member) && (holds_live || self.doubtful.contains(&member)) {
            self.violation = Some(Violation::LiveMemberPassedAHold);
        } else if lives && steady * 2 < truth.etcd.members.len() {
            self.violation = Some(Violation::ReliedOnAFlappingVoter);
        }
    }

    /// Call for anything that muster writes anywhere, with the machine whose etcd it is going by.
    pub fn write(&mut self, truth: &Truth, following: usize) {
        if truth.machines[following].is_wiped {
            self.violation = Some(Violation::WrongCluster);
        }
    }
}

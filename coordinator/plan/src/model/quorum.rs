//! The arithmetic of majorities: what is left of one after a change.

use std::collections::BTreeMap;

use muster_common::names::MemberId;

use super::{Cluster, Member};

/// A set of voters, and how many of them have just answered a linearizable read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Quorum {
    pub voters: usize,
    pub healthy: usize,
}

/// What a change does to its member's vote. The quorum arithmetic knows nothing else about a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Leaves,
    /// A learner becomes a voter. That can raise the majority needed, even if the member is unable to vote.
    Joins,
    /// The member still counts toward the majority that is needed, but cannot help to make it.
    Pauses,
    /// The member gets a new peer URL. etcd does not check the URL, so the peers may lose contact with the member.
    Moves,
    /// The member is added as a learner, without a vote.
    Listens,
}

pub type Effects = BTreeMap<MemberId, Effect>;

impl Quorum {
    pub fn needed(self) -> usize {
        self.voters / 2 + 1
    }

    pub fn has_majority(self) -> bool {
        self.healthy >= self.needed()
    }

    pub fn failure_tolerance(self) -> usize {
        self.healthy.saturating_sub(self.needed())
    }

    pub fn of(cluster: &Cluster, is_healthy: impl Fn(&Member) -> bool) -> Self {
        Self::after(cluster, &Effects::new(), &Effects::new(), is_healthy)
    }

    /// The voters after the `certain` effects, in the worst case of which `possible` ones also happen.
    ///
    /// A majority means more healthy voters than unhealthy ones. Each effect changes that difference independently of
    /// the others, so the worst case is the one in which every harmful effect happens.
    pub fn after(
        cluster: &Cluster,
        certain: &Effects,
        possible: &Effects,
        is_healthy: impl Fn(&Member) -> bool,
    ) -> Self {
        let mut quorum = Self::default();
        for member in cluster.members.values() {
            let is_healthy = is_healthy(member);
            let harmful = possible.get(&member.id).filter(|effect| effect.harms(is_healthy));
            let (votes, helps) = match certain.get(&member.id).or(harmful) {
                None | Some(Effect::Listens) => (!member.learner, is_healthy),
                Some(Effect::Leaves) => (false, false),
                Some(Effect::Joins) => (true, is_healthy),
                Some(Effect::Pauses) => (!member.learner, false),
                Some(Effect::Moves) => (!member.learner, is_healthy && can_move_freely(cluster, member)),
            };
            quorum.voters += usize::from(votes);
            quorum.healthy += usize::from(votes && helps);
        }
        quorum
    }
}

/// Whether even a wrong peer URL would cost the member nothing. A lone voter has no peers, and a member that only dials
/// out already works without its URL. That second case rests on metrics, so it counts only where no voter can be spared.
fn can_move_freely(cluster: &Cluster, member: &Member) -> bool {
    cluster.is_last_voter(member.id) || (member.vitals.only_dials_out && !cluster.has_margin())
}

impl Effect {
    /// Whether the member stops serving, and with it the kube-apiserver that uses it.
    pub fn stops_member(self) -> bool {
        matches!(self, Self::Leaves | Self::Pauses)
    }

    fn harms(self, member_is_healthy: bool) -> bool {
        match self {
            Self::Leaves | Self::Pauses | Self::Moves => member_is_healthy,
            Self::Joins => !member_is_healthy,
            Self::Listens => false,
        }
    }
}

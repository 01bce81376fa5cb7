//! Why a change does not go ahead. One value feeds status, Events, logs and the plugin.

use std::{mem::discriminant, net::IpAddr};

use muster_common::{
    address::Host,
    names::{MemberId, NodeName},
};
use strum::{EnumDiscriminants, EnumString, IntoStaticStr, VariantNames};

use super::{Effect, Outage, Quorum, Way, store::Unreadable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    Safety(Safety),
    Approval(Approval),
}

/// The cluster might not survive the change. The hold is worked out afresh in each plan, and nothing overrides it.
#[derive(Clone, Debug, PartialEq, Eq, IntoStaticStr, VariantNames, EnumDiscriminants)]
#[strum_discriminants(name(SafetyReason), derive(EnumString))]
pub enum Safety {
    /// The `unsteady`, the `drained` and those `out_of_reach` are not counted as healthy. Nor, if `lacks_links`, are
    /// voters that could not reach the others.
    QuorumRisk {
        effect: Effect,
        quorum: Quorum,
        unsteady: usize,
        out_of_reach: usize,
        drained: usize,
        lacks_links: bool,
    },
    NoQuorum(Outage),
    Corrupt,
    NoSpace {
        is_also_corrupt: bool,
    },
    LastApiServer {
        address: IpAddr,
    },
    UnreadableRecord {
        key: String,
        problem: Unreadable,
    },
    /// `behind` is `None` if the learner does not answer.
    NotCaughtUp {
        behind: Option<u64>,
    },
    NotAtAddress {
        address: Host,
    },
    /// A defragmentation needs every voter.
    NotSteady {
        member: MemberId,
        state: Unsteady,
    },
    /// The member's disk cannot take the second file that a defragmentation writes.
    NoRoom(Shortage),
    /// etcd's own authentication has refused the call. muster keeps retrying.
    NoAccess,
    /// `member` is `None` if the other learner has been asked for but not yet added.
    OtherLearner {
        member: Option<MemberId>,
    },
    /// Evidence that is needed has not come for a while.
    Unconfirmed(Missing),
}

/// A disk that is too full to defragment on. The sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub member: MemberId,
    pub free: u64,
    pub needed: u64,
}

/// Why a voter is not steady, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsteady {
    /// It is silent, or has diverged. `blocks_recovery` is set if etcd is out of space, and says how to remove it.
    Down {
        blocks_recovery: Option<Way>,
    },
    NotAnswering,
    FailedLately,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// Nothing shows whether the member is alive or dead.
    Life,
    FreshProbes,
    Nodes,
    /// The change to this other member must end first.
    EndOf(MemberId),
}

/// The change looks like a mistake. The hold is recorded, and only a person can end it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames, EnumDiscriminants)]
#[strum_discriminants(name(ApprovalReason), derive(EnumString))]
pub enum Approval {
    MassDeletion { staying: usize, peak: usize },
    MinVoters { staying: usize, minimum: usize },
    MemberAlive { came_back: bool },
    OtherNode { node: NodeName },
    Restored,
}

impl Hold {
    /// The name of every kind of hold. These are part of the API and the metrics, so no variant may be renamed.
    pub fn reasons() -> impl Iterator<Item = &'static str> {
        Safety::VARIANTS.iter().chain(Approval::VARIANTS).copied()
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Safety(safety) => safety.into(),
            Self::Approval(approval) => approval.into(),
        }
    }

    pub fn needs_approval(&self) -> bool {
        matches!(self, Self::Approval(_))
    }
}

impl Approval {
    pub(crate) fn has_same_reason(&self, other: &Self) -> bool {
        discriminant(self) == discriminant(other)
    }
}

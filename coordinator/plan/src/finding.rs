//! What a person should look at, and muster will not mend by itself.

use std::{net::IpAddr, time::Duration};

use muster_common::{
    address::Endpoint,
    names::{MemberId, NodeName},
    report::Claim,
};
use strum::{EnumDiscriminants, IntoStaticStr};

use crate::{
    cluster::{Alarm, Member, Outage, Silence, Stranger},
    drains::Absentee,
    fence::{self, OldCluster},
    learner::Learner,
    policy::Mode,
    records::Kept,
    store::Unreadable,
    sweeper::Obstacle,
    world::OtherInstall,
};

/// [`FindingKind`]'s names are part of the API and the metrics, so no variant may be renamed.
#[derive(Clone, Debug, PartialEq, Eq, EnumDiscriminants)]
#[strum_discriminants(name(FindingKind), derive(IntoStaticStr, strum::VariantNames))]
pub enum Finding {
    NoQuorum(Outage),
    /// No member has answered yet, so not even the list of members is known.
    NoAnswer(Silence),
    /// `member` is absent if the one that raised it has gone, or if etcd cannot tell.
    Alarm {
        member: Option<Member>,
        alarm: Alarm,
        is_corrupt: bool,
        /// The voters that no corruption alarm names are a majority, so theirs is the data to keep.
        has_sound_majority: bool,
        /// `--defragment` ends NOSPACE unasked.
        is_automatic: bool,
        mode: Mode,
        /// Why a sweep has not.
        obstacle: Option<Obstacle>,
    },
    /// The fullest member, and how many more are short of space.
    LowSpace {
        member: Member,
        node: Option<NodeName>,
        others: usize,
        mode: Mode,
    },
    KnownFault {
        version: String,
        skips_routine: bool,
    },
    UnreadableRecord {
        key: String,
        problem: Unreadable,
    },
    OtherCluster {
        endpoint: Endpoint,
        stranger: Stranger,
    },
    Diverged {
        member: Member,
    },
    /// The cluster that a recovery replaced has quorum, and is not fenced. With no doubt, it is about to be.
    SplitBrain {
        old: OldCluster,
        /// The revision that the two had in common.
        parted_at: i64,
        /// This cluster's, since then.
        writes: i64,
        doubt: Option<fence::Doubt>,
    },
    OldClusterFenced {
        old: OldCluster,
        /// The client URL of a member of this cluster.
        survivor: Option<Endpoint>,
    },
    OtherInstall(OtherInstall),
    /// Without the API, nothing tells a new cluster of one from a member that has lost its data.
    MaybeWiped,
    Orphan {
        member: Member,
        seems_gone: bool,
        likely_node: Option<NodeName>,
        kept: Option<Kept>,
        learner: Option<Learner>,
        mode: Mode,
    },
    /// One that is bound. Any other is an orphan.
    Learner {
        node: NodeName,
        member: Member,
        learner: Learner,
        mode: Mode,
    },
    AddressDrift {
        node: NodeName,
        address: IpAddr,
        member: Member,
        peer_url: Option<Endpoint>,
        answers_there: bool,
        has_voted: bool,
        mode: Mode,
    },
    TooFewVoters {
        voters: usize,
        expected: usize,
        /// Otherwise they are expected because the cluster has had that many.
        is_by_flag: bool,
        has_learner: bool,
        holds_drains: bool,
    },
    /// The Node has the `remove` annotation, and `--remove-annotation` is off.
    AnnotationIgnored {
        node: NodeName,
        member: MemberId,
        mode: Mode,
    },
    Conflict {
        node: NodeName,
        claim: Claim,
        member: MemberId,
        holder: NodeName,
        dispute: Dispute,
    },
    /// `was_told` means that muster took its member out, or saw it go. `likely` is a member that may yet be its own.
    NotMember {
        node: NodeName,
        claim: Option<Claim>,
        was_told: bool,
        likely: Option<MemberId>,
    },
    Unbound {
        node: NodeName,
        claim: Claim,
        doubt: Doubt,
    },
    /// The agent cannot tell which member is its node's.
    OutOfSight {
        node: NodeName,
        why: String,
        is_bound: bool,
    },
    DrainsBlocked(Vec<Absentee>),
    GuardLifted,
    /// Its budget or its template is not there, or cannot be read.
    GuardMissing,
    Unguarded(Vec<NodeName>),
    LeftoverFinalizer {
        nodes: Vec<NodeName>,
    },
    DistributionRemoves,
    /// Snapshots are expected, and the first is not overdue yet.
    NoSnapshot,
    SnapshotOverdue {
        limit: Duration,
        is_first: bool,
    },
    /// The last one lies only on this node, which has gone.
    SnapshotStranded {
        node: NodeName,
    },
}

/// Why a claim that matches a member does not bind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    SeveralMembers,
    NotItsAddress,
}

/// Why two Nodes may claim one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispute {
    BothAreUp,
    /// The claim was recorded for an earlier member of that name and address.
    OldClaim,
    /// It may be a rename, and deleting the holder would hand the member over.
    Movable,
    /// It may be a rename, but deleting the holder might remove the member.
    Immovable,
}

impl Finding {
    pub fn kind(&self) -> FindingKind {
        self.into()
    }

    /// It is only for information, and does not spoil the verdict.
    pub fn is_note(&self) -> bool {
        match self {
            // Some keep one as a spare.
            Self::Learner { learner, .. } => !learner.has_stalled && !learner.has_voted,
            // Two is where every replacement passes through, and it has an alert of its own. It calls for a person here
            // only if someone has asked for more, or the drain guard is holding every drain until a third joins.
            Self::TooFewVoters { voters, is_by_flag, holds_drains, .. } => *voters == 2 && !is_by_flag && !holds_drains,
            other => {
                matches!(
                    other,
                    Self::DistributionRemoves
                        | Self::MaybeWiped
                        | Self::NoSnapshot
                        | Self::OldClusterFenced { .. }
                        | Self::KnownFault { .. }
                        | Self::DrainsBlocked(_)
                        | Self::GuardLifted
                        | Self::OutOfSight { is_bound: true, .. }
                        | Self::NotMember { was_told: true, .. }
                )
            }
        }
    }

    pub fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Orphan { likely_node, .. } => likely_node.as_ref(),
            Self::LowSpace { node, .. } => node.as_ref(),
            Self::AddressDrift { node, .. }
            | Self::AnnotationIgnored { node, .. }
            | Self::Learner { node, .. }
            | Self::Conflict { node, .. }
            | Self::NotMember { node, .. }
            | Self::OutOfSight { node, .. }
            | Self::SnapshotStranded { node }
            | Self::Unbound { node, .. } => Some(node),
            _ => None,
        }
    }

    pub fn member(&self) -> Option<MemberId> {
        match self {
            Self::Alarm { member: Some(member), .. }
            | Self::Diverged { member }
            | Self::LowSpace { member, .. }
            | Self::Orphan { member, .. }
            | Self::Learner { member, .. }
            | Self::AddressDrift { member, .. } => Some(member.id),
            Self::Conflict { member, .. }
            | Self::AnnotationIgnored { member, .. }
            | Self::OtherCluster { stranger: Stranger::Wiped { member }, .. } => Some(*member),
            _ => None,
        }
    }
}

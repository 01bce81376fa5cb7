//! A change to etcd that has been asked for.

use std::{collections::BTreeSet, net::IpAddr};

use muster_common::{
    address::Endpoint,
    names::{MemberId, NodeName},
};
use strum::{EnumIter, EnumString, IntoStaticStr, VariantNames};

use crate::{
    hold::Approval,
    node::NodeRef,
    quorum::{Effect, Quorum},
    space::Sizes,
};

/// Every kind of change that muster makes. The variants' names are part of the API and the metrics, so none may be
/// renamed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
pub enum Kind {
    /// One that a person asked for.
    Removal,
    /// Of a learner that has stalled. Nobody asked, so it holds only while the member is a learner.
    LearnerRemoval,
    Promotion,
    AddressUpdate {
        peer_url: Endpoint,
    },
    Defragmentation,
    /// It is pending under [`NEWCOMER`].
    LearnerAddition {
        peer_url: Endpoint,
    },
}

/// Stands for a member that etcd has yet to add, and to give an ID. No member has it, and one is enough: etcd takes
/// one learner at a time.
pub const NEWCOMER: MemberId = MemberId(0);

impl Kind {
    pub fn effect(&self) -> Effect {
        match self {
            Self::Removal | Self::LearnerRemoval => Effect::Leaves,
            Self::Promotion => Effect::Joins,
            Self::AddressUpdate { .. } => Effect::Moves,
            Self::Defragmentation => Effect::Pauses,
            Self::LearnerAddition { .. } => Effect::Listens,
        }
    }

    pub fn removes(&self) -> bool {
        self.effect() == Effect::Leaves
    }

    pub fn peer_url(&self) -> Option<&Endpoint> {
        if let Self::AddressUpdate { peer_url } = self { Some(peer_url) } else { self.adds() }
    }

    pub fn adds(&self) -> Option<&Endpoint> {
        if let Self::LearnerAddition { peer_url } = self { Some(peer_url) } else { None }
    }
}

/// Goes up by one with each restore. A request counts only in the epoch that it was made in, because a restore can
/// bring back one that was cancelled since.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    pub kind: Kind,
    pub member_name: String,
    pub node: Option<NodeRef>,
    pub trigger: Trigger,
    /// Who asked for it by a call. While set, it is both a request and an approval.
    pub requester: Option<String>,
    pub asked_at: u64,
    pub epoch: Epoch,
    pub holds: Vec<Approval>,
    /// The member has, or may have, been silent while this waited, so whoever asked may have taken it for dead.
    pub was_silent: bool,
    /// Stored before the call to etcd is sent: the voters that there would be afterwards.
    pub intent: Option<Quorum>,
    /// Only a defragmentation has them.
    pub sizes: Option<Sizes>,
}

impl Change {
    /// For one that is over. Only a defragmentation is closed without having been made.
    pub fn has_failed(&self) -> bool {
        self.sizes.is_some_and(|sizes| sizes.after.is_none())
    }
}

/// The variants' names are part of the API and the metrics, so none may be renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumIter, EnumString, IntoStaticStr)]
pub enum Trigger {
    NodeDeleted,
    NodeVanished,
    Annotation,
    Request,
    /// `--learner-delay` has passed, or a defragmentation is due.
    Timer,
    /// Only in the history: it happened without muster having been asked.
    Outside,
}

/// A change that is over. Without an intent, something other than muster made it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Past {
    pub member: MemberId,
    pub finished_at: u64,
    /// The API addresses that its Node was serving.
    pub served: BTreeSet<IpAddr>,
    pub change: Change,
}

/// How a person names a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Node(NodeName),
    Member(MemberId),
}

impl Subject {
    pub fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Node(name) => Some(name),
            Self::Member(_) => None,
        }
    }
}

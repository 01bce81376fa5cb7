//! A change to etcd that has been asked for.

use std::{
    collections::BTreeSet,
    fmt,
    net::{IpAddr, Ipv4Addr},
};

use muster_common::{
    address::{Endpoint, Host},
    names::{MemberId, NodeName},
};
use strum::{EnumDiscriminants, EnumIter, EnumString, IntoStaticStr, VariantNames};

use super::{Approval, Effect, NodeRef, Quorum, Sizes};

/// Every kind of change that muster makes. Do not rename a variant: the names are part of the API and the metrics.
#[derive(Clone, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames, EnumDiscriminants)]
#[strum_discriminants(name(KindName), derive(EnumString, IntoStaticStr))]
pub enum Kind {
    /// A removal that a person asked for.
    Removal,
    /// The removal of a stalled learner. Nobody asked for it, so it applies only while the member is a learner.
    LearnerRemoval,
    Promotion,
    AddressUpdate {
        peer_url: Endpoint,
    },
    Defragmentation,
    /// Pending under [`NEWCOMER`], because the learner has no ID yet.
    LearnerAddition {
        peer_url: Endpoint,
    },
}

/// The placeholder ID of a learner that etcd has yet to add. No real member has it. One is enough, because etcd takes
/// one learner at a time.
pub const NEWCOMER: MemberId = MemberId(0);

/// Whether a peer URL is where a member is parked while members swap addresses, as etcd lets no two share one.
pub fn is_parking(peer_url: &Endpoint) -> bool {
    *peer_url == parking(peer_url.tls)
}

/// Port 9 is reserved for discarding, so no etcd listens there.
pub(crate) fn parking(tls: bool) -> Endpoint {
    Endpoint { tls, host: Host::Ip(Ipv4Addr::LOCALHOST.into()), port: 9 }
}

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
    /// Who asked for the change through muster's API. While set, it is both a request and an approval.
    pub requester: Option<String>,
    pub asked_at: u64,
    pub epoch: Epoch,
    pub holds: Vec<Approval>,
    /// The member was, or may have been, silent while this waited, so whoever asked may have taken it for dead.
    pub was_silent: bool,
    /// Set before the call to etcd is sent, to record that it may have been. It holds the voters that there would be
    /// afterwards.
    pub intent: Option<Quorum>,
    /// The database's size before and after. Only a defragmentation has these.
    pub sizes: Option<Sizes>,
}

impl Change {
    /// Whether a closed change failed. Only a defragmentation can be closed without having been made.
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
    /// Only in the history: something other than muster made the change, unasked.
    Outside,
}

/// A change that is over. Without an intent, something other than muster made it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Past {
    pub member: MemberId,
    pub finished_at: u64,
    /// The kube-apiserver addresses that the member's Node was serving.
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

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Removal | Self::LearnerRemoval => "removal",
            Self::Promotion => "promotion",
            Self::AddressUpdate { .. } => "address update",
            Self::Defragmentation => "defragmentation",
            Self::LearnerAddition { .. } => "addition",
        })
    }
}

/// Formats the subject as arguments for `kubectl muster`.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => name.fmt(f),
            Self::Member(id) => write!(f, "--id {id}"),
        }
    }
}

/// How a sentence refers to the member of a change.
pub(crate) fn who(member: MemberId) -> String {
    if member == NEWCOMER { "the new learner".to_owned() } else { format!("member {member}") }
}

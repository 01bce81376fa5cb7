//! Why an operator's call is turned down.

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId, NodeName},
};
use strum::{EnumDiscriminants, EnumString, IntoStaticStr};

use crate::{change::Subject, policy::Mode};

/// [`RefusalKind`]'s names are the `reason` in a gRPC error's details, so no variant may be renamed.
#[derive(Clone, Debug, PartialEq, Eq, EnumDiscriminants)]
#[strum_discriminants(name(RefusalKind), derive(EnumString, IntoStaticStr, strum::VariantNames))]
#[strum_discriminants(strum(serialize_all = "SCREAMING_SNAKE_CASE"))]
pub enum Refusal {
    UnknownNode(NodeName),
    /// No member has ever had this ID, and one has an ID much like it.
    UnknownId {
        given: MemberId,
        likely: MemberId,
    },
    Unbound {
        node: NodeName,
        likely: MemberId,
    },
    NameReused {
        node: NodeName,
        member: MemberId,
    },
    Gone,
    LastVoter(MemberId),
    MayHaveBeenSent(MemberId),
    /// Another kind of change to the member is in flight.
    Busy(MemberId),
    Leaving(MemberId),
    NoMember(Subject),
    Learner(MemberId),
    NotAVoter(MemberId),
    SeveralPeerUrls(MemberId),
    PeerUrlTaken {
        peer_url: Endpoint,
        by: MemberId,
    },
    /// It would now be this one, and not the one that the caller was shown.
    OtherPeerUrl(Endpoint),
    /// The snapshot is of this cluster, which is not muster's.
    OtherCluster(ClusterId),
    Corrupt,
    /// Every voter that could give a snapshot was to be skipped.
    NoOtherMember,
    Mode(Mode),
    UnreadableRecord {
        key: String,
    },
    NoQuorum,
    NotCurrent,
}

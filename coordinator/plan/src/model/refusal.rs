//! Why an operator's call is turned down.

use std::fmt;

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId, NodeName},
};
use strum::{EnumDiscriminants, EnumString, IntoStaticStr};

use super::{Mode, Subject, who};

/// [`RefusalKind`]'s names are the `reason` in a gRPC error's details, so no variant may be renamed.
#[derive(Clone, Debug, PartialEq, Eq, EnumDiscriminants)]
#[strum_discriminants(name(RefusalKind), derive(EnumString, IntoStaticStr, strum::VariantNames))]
#[strum_discriminants(strum(serialize_all = "SCREAMING_SNAKE_CASE"))]
pub enum Refusal {
    UnknownNode(NodeName),
    /// Neither the member list nor the ledger has this ID, and a member has one much like it.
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
    /// The peer URL would now be this one, and not the one that the caller was shown.
    OtherPeerUrl(Endpoint),
    /// The snapshot is of the cluster with this ID, which is not the one that muster follows.
    OtherCluster(ClusterId),
    Corrupt,
    /// A change that cannot be recorded has no way to wait. This is its hold, as text.
    Held(String),
    /// CORRUPT is raised, and this voter's hash is not known to match a majority's.
    DataInDoubt(MemberId),
    /// This member's file is at its quota, so its next write would raise NOSPACE again.
    StillFull(MemberId),
    /// Every voter that could give a snapshot was to be skipped.
    NoOtherMember,
    Mode(Mode),
    UnreadableRecord {
        key: String,
    },
    NoQuorum,
    NotCurrent,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownNode(node) => write!(f, "there is no Node {node}; see `kubectl get nodes`"),
            Self::UnknownId { given, likely } => write!(f, "no member has had the ID {given}; did you mean {likely}?"),
            Self::Unbound { node, likely } => {
                write!(
                    f,
                    "Node {node} is not bound to a member, but {likely} may be its own; if so, use `--id {likely}`"
                )
            }
            Self::NameReused { node, member } => {
                write!(
                    f,
                    "member {member} belongs to an earlier Node named {node}; say which member you mean with `--id`"
                )
            }
            Self::Gone => write!(f, "there is no member to keep: it has already left etcd"),
            Self::LastVoter(member) => write!(f, "member {member} is the last voter; add another member first"),
            Self::MayHaveBeenSent(member) => write!(
                f,
                "the removal of {member} may have been sent to etcd already, so it cannot be cancelled; \
                 let it finish, then join the node again"
            ),
            Self::Busy(member) => write!(
                f,
                "another change to {} may have been sent to etcd already; see `kubectl muster status`, \
                 and try again in a minute",
                who(*member)
            ),
            Self::Leaving(member) => write!(
                f,
                "the removal of member {member} is pending; if it should stay, first run `kubectl muster keep --id {member}`"
            ),
            Self::NoMember(Subject::Node(node)) => {
                write!(f, "no member is known to be Node {node}'s own; see `kubectl muster status`")
            }
            Self::NoMember(Subject::Member(id)) => write!(f, "there is no member {id}; see `kubectl muster status`"),
            Self::Learner(member) => write!(
                f,
                "member {member} is a learner, and etcd would give it a vote along with the address; \
                 remove it, and join the node again"
            ),
            Self::NotAVoter(member) => {
                write!(f, "member {member} is a learner, and etcd defragments only voters; finish its join first")
            }
            Self::SeveralPeerUrls(member) => write!(
                f,
                "member {member} does not have exactly one TCP peer URL, and an update replaces them all; \
                 remove it, and join the node again"
            ),
            Self::PeerUrlTaken { peer_url, by } => {
                write!(
                    f,
                    "member {by} has the peer URL {peer_url}; update its address first, or remove it if it has gone"
                )
            }
            Self::OtherPeerUrl(peer_url) => {
                write!(f, "the peer URL would now be {peer_url}, which is not the one that was asked for; ask again")
            }
            Self::OtherCluster(id) => write!(f, "that snapshot is of cluster {id}, and this is another"),
            Self::Corrupt => write!(
                f,
                "etcd has raised CORRUPT, so a snapshot could push the good ones out; see `kubectl muster status`. \
                 To keep a copy all the same, use --direct on a control-plane host"
            ),
            Self::Held(hold) => write!(f, "nothing was done, because {hold}; see `kubectl muster status`"),
            Self::DataInDoubt(member) => write!(
                f,
                "CORRUPT stays, because member {member} is not known to hold the same data as the others; \
                 see `kubectl muster status`"
            ),
            Self::StillFull(member) => write!(
                f,
                "member {member} is at its quota, and would raise NOSPACE again at once; see `kubectl muster status`"
            ),
            Self::NoOtherMember => write!(f, "no other voter is healthy"),
            Self::Mode(mode) => write!(
                f,
                "muster is in {mode} mode, which changes nothing in etcd; \
                 use --mode enforce, or see \"In observe mode\" in muster's docs/runbooks.md"
            ),
            Self::UnreadableRecord { key } => {
                write!(f, "the record {key} cannot be read, so no request can be recorded; see `kubectl muster status`")
            }
            Self::NoQuorum => write!(f, "etcd has no quorum; see `kubectl muster status`"),
            Self::NotCurrent => {
                write!(
                    f,
                    "muster has no current view of etcd and the Nodes; see `kubectl muster status`, and try again"
                )
            }
        }
    }
}

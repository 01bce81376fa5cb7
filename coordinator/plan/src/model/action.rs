//! The actions that a plan asks for, and their outcomes. Each write is conditional on the version it was planned from.

use std::sync::Arc;

use muster_common::{names::MemberId, time::Time};

use super::{
    Change, GuardAction, Kind, Marks, Node, NodeRef, Past, Records,
    store::{List, RecordRevisions, Revision},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Record(RecordWrite),
    /// Replace a list, provided that its key is still at this revision.
    Put {
        list: List,
        revision: Revision,
        value: String,
    },
    /// Change a Node's marks, provided that it still has this UID and version.
    Patch {
        node: NodeRef,
        version: String,
        from: Box<Marks>,
        to: Box<Marks>,
    },
    /// Ask the API, not the cache, whether this Node still exists.
    ConfirmGone {
        node: NodeRef,
    },
    /// Ask the API whether these Nodes are as the cache has them.
    ConfirmNodes(Vec<Expected>),
    Guard(GuardAction),
    /// Probe every member whose last probe began before this time.
    Probe {
        since: Time,
    },
    MoveLeader {
        from: MemberId,
        to: MemberId,
    },
    /// Make the call to etcd that carries a change out. Its intent is stored by now.
    Send {
        kind: Kind,
        member: MemberId,
        through: MemberId,
    },
}

/// Replace the records, provided that they are still at these revisions. Then announce the notices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordWrite {
    pub revisions: RecordRevisions,
    pub from: Arc<Records>,
    pub to: Arc<Records>,
    pub notices: Vec<Notice>,
}

/// The facts about one Node that a decision depends on, for the API to confirm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expected {
    pub node: NodeRef,
    pub is_terminating: bool,
    /// Whether the `remove` annotation has yet to be carried out. The annotation stays after a removal, so its presence
    /// alone does not show that.
    pub asks_removal: bool,
    pub keep: bool,
}

impl From<&Node> for Expected {
    fn from(node: &Node) -> Self {
        Self {
            node: node.to_ref(),
            is_terminating: node.is_terminating(),
            asks_removal: node.marks.asks_removal(),
            keep: node.keep,
        }
    }
}

/// Something worth an Event and a log line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Bound {
        node: NodeRef,
        member: MemberId,
        name: String,
        adopted: bool,
    },
    Unbound {
        node: NodeRef,
        member: MemberId,
        why: Unbinding,
    },
    LastVoterRefused {
        node: Option<NodeRef>,
        member: MemberId,
    },
    StaleAnnotation {
        node: NodeRef,
        member: MemberId,
    },
    /// A request from before a break in enforce mode no longer counts.
    RequestLapsed {
        node: Option<NodeRef>,
        member: MemberId,
    },
    /// A change that a person asked for was dropped, because it no longer applies.
    Dropped {
        member: MemberId,
        change: Change,
    },
    Restored,
    Closed(Past),
}

/// Why a binding ended while its member stayed in etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unbinding {
    NoLongerMatches,
    ReportsAnother,
    HandedOver,
    KeepAnnotation,
    VanishedButAlive,
    VanishedUnwatched,
    Kept,
}

impl Unbinding {
    pub(crate) fn leaves_no_node(self) -> bool {
        matches!(self, Self::KeepAnnotation | Self::VanishedButAlive | Self::VanishedUnwatched | Self::Kept)
    }
}

/// How an action ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The action did not happen, and never will.
    Refused(Fault),
    /// The action may have happened, or may yet.
    Unknown(Fault),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// A precondition failed. That is routine: the next plan starts from what changed.
    Overtaken,
    NoMemberWithQuorum,
    /// etcd's own authentication refused the call.
    Denied,
    /// The call's deadline has passed, but etcd carries on with the work.
    StillRunning,
    /// The member has no room for the second file that a defragmentation writes.
    DiskFull,
    /// A snapshot is being read from the member. A defragmentation would wait for it, and serve nothing meanwhile.
    SnapshotOpen,
    /// An error message from etcd or the API. It is only shown, and no decision depends on it.
    Outside(String),
}

impl Outcome {
    pub const OVERTAKEN: Self = Self::Refused(Fault::Overtaken);

    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Done => None,
            Self::Refused(fault) | Self::Unknown(fault) => Some(fault),
        }
    }
}

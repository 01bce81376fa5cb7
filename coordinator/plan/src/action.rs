//! What a plan asks for, and how that can end. Each write carries the version of what it was planned from.

use std::sync::Arc;

use muster_common::{names::MemberId, time::Time};

use crate::{
    change::{Kind, Past},
    node::{Marks, NodeRef},
    records::Records,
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

/// Something worth an Event and a log line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Bound { node: NodeRef, member: MemberId, name: String, adopted: bool },
    Unbound { node: NodeRef, member: MemberId, why: Unbinding },
    LastVoterRefused { node: Option<NodeRef>, member: MemberId },
    StaleAnnotation { node: NodeRef, member: MemberId },
    Restored,
    Closed(Past),
}

/// Why a binding ended while its member stayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unbinding {
    NoLongerMatches,
    ReportsAnother,
    HandedOver,
    KeepAnnotation,
    VanishedButAlive,
    Kept,
}

/// How an action ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It did not happen, and never will.
    Refused(Fault),
    /// It may have happened, or may yet.
    Unknown(Fault),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// A precondition failed. That is routine: the next plan starts from what changed.
    Overtaken,
    NoMemberWithQuorum,
    /// etcd's or the API's own words, for people only.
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

//! What people are asking for about one member, as its Node and the ledger show it.

use muster_common::{names::MemberId, time::Time};

use crate::model::{Member, Records, View};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RemovalRequest {
    pub node: NodeState,
    /// Its Node has a `remove` annotation that counts.
    pub annotated: bool,
    /// An operator has asked through muster's API.
    pub called: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum NodeState {
    /// The Node is not being deleted, or the member has no Node.
    #[default]
    Undeleted,
    Terminating {
        seen_at: Time,
    },
    /// The Node is not in the cache, and the API has not yet confirmed that it is gone.
    Missing,
    Vanished {
        confirmed_at: Time,
    },
}

impl RemovalRequest {
    pub fn of(view: &View, records: &Records, id: MemberId) -> Self {
        let called = records.ledger().removal(id).is_some_and(|change| change.requester.is_some());
        let Some((uid, record)) = records.holder(id) else { return Self { called, ..Self::default() } };
        let found = view.node(&record.node, uid);
        let node = match (found, view.world.vanished.get(uid)) {
            (Some(node), _) => {
                node.deleted_at.map_or(NodeState::Undeleted, |seen_at| NodeState::Terminating { seen_at })
            }
            (None, Some(&confirmed_at)) => NodeState::Vanished { confirmed_at },
            (None, None) => NodeState::Missing,
        };
        Self { node, annotated: found.is_some_and(|node| view.is_annotated(node, Some(record))), called }
    }

    /// When its Node was seen terminating, or confirmed to be gone.
    pub fn deleted_at(self) -> Option<Time> {
        match self.node {
            NodeState::Terminating { seen_at: at } | NodeState::Vanished { confirmed_at: at } => Some(at),
            NodeState::Undeleted | NodeState::Missing => None,
        }
    }

    /// Whether someone asked for the removal itself, which skips the delays and counts as approval. Someone who only
    /// deletes a Node may not know that a member goes with it.
    pub fn is_explicit(self) -> bool {
        self.annotated || self.called
    }

    pub fn is_bare_deletion(self) -> bool {
        !self.is_explicit() && self.deleted_at().is_some()
    }

    /// Whether only the Node's deletion asks for the removal, and the member has been alive since. An earlier sign of
    /// life does not count, because the machine may have been switched off in between.
    pub fn is_bare_deletion_of_live(self, member: &Member) -> bool {
        !self.is_explicit() && self.deleted_at().is_some_and(|at| member.alive_since(at))
    }
}

//! The next version of the records, while a plan or a request is working it out.

use std::sync::Arc;

use muster_common::names::{MemberId, NodeUid};

use crate::model::{Action, Kept, Kind, NodeRef, Notice, RecordWrite, Records, Store, Unbinding, View};

/// The records as they should be, and the steps that may follow once they are stored.
pub(crate) struct Draft {
    pub records: Records,
    pub notices: Vec<Notice>,
    pub steps: Vec<Action>,
}

impl Draft {
    pub fn new(stored: &Records) -> Self {
        Self { records: stored.clone(), notices: Vec::new(), steps: Vec::new() }
    }

    /// The write that stores this draft, if the records are still what `store` shows.
    pub fn into_write(mut self, store: &Store, raft_index: Option<u64>) -> RecordWrite {
        // The raft index never stops changing, so it is stored only when something else needs a write.
        self.records.cluster.raft_index = raft_index.unwrap_or(self.records.cluster.raft_index);
        let (from, to) = (store.records.clone(), Arc::new(self.records));
        RecordWrite { revisions: store.revisions, from, to, notices: self.notices }
    }

    /// Cancels a change that is not in flight, with a notice if a person is waiting for it.
    pub(super) fn drop_change(&mut self, member: MemberId) {
        let ledger = &mut self.records.cluster.ledger;
        // A removal needs no notice here. Either it gets its own, or the person who is waiting cancelled it.
        let awaited = ledger.get(member).filter(|change| change.kind != Kind::Removal && change.requester.is_some());
        self.notices.extend(awaited.map(|change| Notice::Dropped { member, change: change.clone() }));
        ledger.cancel(member);
    }

    /// Ends a Node's binding, if it has one. A removal that was asked for through that Node no longer applies.
    pub fn unbind(&mut self, view: &View, uid: &NodeUid, why: Unbinding) {
        let Some(record) = self.records.nodes.get_mut(uid) else { return };
        let Some(binding) = record.binding.take() else { return };
        self.notices.push(Notice::Unbound { node: NodeRef::new(&record.node, uid), member: binding.member_id, why });
        if why.leaves_no_node() {
            let labels = view.node(&record.node, uid).map(|node| node.marks.role_labels()).unwrap_or_default();
            self.records.cluster.kept.insert(binding.member_id, Kept { node: record.node.clone(), labels });
        }
        // A `remove` annotation was about this member, and must not remove the Node's next one.
        self.void_annotation(view, uid);
    }

    /// Marks a Node's `remove` annotation, if it has one, to be ignored from now on and taken off.
    pub fn void_annotation(&mut self, view: &View, uid: &NodeUid) {
        if let Some(record) = self.records.nodes.get_mut(uid) {
            record.annotation_void |= view.node(&record.node, uid).is_some_and(|node| node.marks.asks_removal());
        }
    }
}

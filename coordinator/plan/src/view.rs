//! What each stage of a plan reads, and the draft that it writes.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use muster_common::{
    names::{MemberId, NodeName, NodeUid},
    time::{Now, Time},
};

use crate::{
    action::{Action, Notice, RecordWrite, Unbinding},
    change::{Change, Kind, Trigger},
    cluster::{Cluster, Member},
    node::{Node, NodeRef},
    policy::{Mode, Policy},
    quorum::Effects,
    records::{Binding, Kept, NodeRecord, Records},
    space::Sizes,
    store::Store,
    world::World,
};

/// How long a call that got no answer is allowed for. Its caller hangs up after 2 seconds.
const LATE: Duration = Duration::from_secs(30);
/// A member that is out of muster's reach looks like one that is defragmenting, and must not block changes for ever.
const LONGEST_DEFRAGMENTATION: Duration = Duration::from_mins(15);

/// The planner's input, once etcd has answered at least once.
pub(crate) struct View<'a> {
    pub world: &'a World,
    pub policy: &'a Policy,
    pub now: Now,
    pub cluster: &'a Cluster,
    pub store: &'a Store,
    pub stored: &'a Records,
}

/// The records as they should be, and the steps that may follow once they are stored.
pub(crate) struct Draft {
    pub records: Records,
    pub notices: Vec<Notice>,
    pub steps: Vec<Action>,
}

impl<'a> View<'a> {
    pub fn new(world: &'a World, policy: &'a Policy, now: Now) -> Option<Self> {
        let store = world.store.as_ref()?;
        Some(Self { world, policy, now, cluster: world.cluster.as_ref()?, store, stored: &store.records })
    }

    /// Whether the view is fit to act on. One from before this leader began may be older than the last one's work.
    pub fn is_current(&self) -> bool {
        let is_listed_by_this_leader = self.cluster.listed_at.is_some_and(|at| at >= self.world.outbox.since);
        self.world.nodes_current && self.cluster.has_quorum(self.now) && is_listed_by_this_leader
    }

    /// A restore of every member can keep all the IDs, and then only this shows it. A write of the records ends it,
    /// and observe mode makes none.
    pub fn is_rewound(&self) -> bool {
        self.world.rewound && self.policy.mode == Mode::Enforce
    }

    /// Whether observe mode has just ended, and the holds that it showed with it.
    pub fn follows_observing(&self) -> bool {
        self.follows_a_break()
            && self.world.enforce_period.as_ref().is_some_and(|period| period.follows == Some(Mode::Observe))
    }

    /// Whether muster has not been enforcing for a while, so that Nodes may have changed and gone with nothing recorded.
    pub fn follows_a_break(&self) -> bool {
        let is_new_period =
            self.world.enforce_period.as_ref().is_some_and(|period| match &self.stored.cluster.enforce_period {
                Some(recorded) => *recorded != period.name,
                // The oldest stored records name no stint. Upgrading from those is not a break.
                None => period.follows.is_some(),
            });
        // `kubectl muster release` takes every finalizer off, and leaves the names that were written with them.
        let is_named = |binding: &Binding| self.bound_member(binding).is_none_or(Member::has_started);
        let bound = self.stored.nodes.iter().filter(|(_, record)| record.binding.as_ref().is_some_and(is_named));
        let mut marks = bound.filter_map(|(uid, record)| Some(&self.node(&record.node, uid)?.marks)).peekable();
        let was_released = marks.peek().is_some() && marks.all(|marks| marks.name.is_some() && !marks.finalizer);
        self.policy.mode == Mode::Enforce && self.world.nodes_current && (is_new_period || was_released)
    }

    /// The furthest that any member which has just proved quorum has got.
    pub fn raft_index(&self) -> Option<u64> {
        self.cluster.voters().filter(|voter| voter.is_healthy(self.now)).map(|voter| voter.details.raft_index).max()
    }

    pub fn can_read_records(&self) -> bool {
        self.store.unreadable.is_empty()
    }

    pub fn node(&self, name: &NodeName, uid: &NodeUid) -> Option<&'a Node> {
        self.world.nodes.get(name).filter(|node| node.uid == *uid)
    }

    pub fn members(&self) -> &'a BTreeMap<MemberId, Member> {
        &self.cluster.members
    }

    /// The member that a binding names, if its cluster, ID and name all still match.
    pub fn bound_member(&self, binding: &Binding) -> Option<&'a Member> {
        let member = self.members().get(&binding.member_id)?;
        let is_namesake = member.name == binding.name.as_str() || member.is_unstarted_learner();
        (binding.cluster_id == self.cluster.id && is_namesake).then_some(member)
    }

    /// Whether a binding's member has left. Missing from another cluster's list would prove nothing.
    pub fn has_left(&self, binding: &Binding) -> bool {
        binding.cluster_id == self.cluster.id && !self.members().contains_key(&binding.member_id)
    }

    /// Whether the Node has a `remove` annotation that counts.
    pub fn is_annotated(&self, node: &Node, record: Option<&NodeRecord>) -> bool {
        let is_void = record.is_some_and(|record| record.annotation_void);
        self.policy.remove_annotation && node.marks.asks_removal() && !is_void
    }

    /// Whether the Node's status has this address and no other's does, `except` aside.
    pub fn alone_lists(&self, node: &Node, address: IpAddr, except: Option<&NodeUid>) -> bool {
        let mut others = self.world.nodes.values().filter(|other| other.uid != node.uid && Some(&other.uid) != except);
        node.addresses.contains(&address) && !others.any(|other| other.addresses.contains(&address))
    }

    /// The changes that etcd may have been sent, and so may still carry out.
    pub fn in_flight(&self, records: &Records) -> Effects {
        let may_commit = |id: &MemberId, change: &Change| {
            let is_too_late = self.lands_by(*id, change).is_some_and(|at| at <= self.now.time);
            let may_have_been_sent = change.intent.is_some() && self.world.outbox.may_have_sent(*id);
            let could_apply = match change.kind.adds() {
                Some(peer_url) => self.cluster.member_at(peer_url).is_none(),
                None => self.members().contains_key(id),
            };
            may_have_been_sent && could_apply && !is_too_late
        };
        let open = records.ledger().pending().iter().filter(|(id, change)| may_commit(id, change));
        open.map(|(&id, change)| (id, change.kind.effect())).collect()
    }

    /// When the last call for a change is taken to be lost. A person's removal is never: it is sent until it is made.
    /// The other kinds can turn harmful meanwhile, and waiting for ever would block the member's removal.
    pub fn lands_by(&self, member: MemberId, change: &Change) -> Option<Time> {
        let outbox = &self.world.outbox;
        let last_call = outbox.attempts.get(&member).map_or(outbox.since, |attempt| attempt.sent_at.max(outbox.since));
        let is_blocked = self.members().get(&member).is_some_and(|member| !member.is_healthy(self.now));
        let allowed = if change.kind == Kind::Defragmentation && is_blocked { LONGEST_DEFRAGMENTATION } else { LATE };
        (change.kind != Kind::Removal && outbox.calling != Some(member)).then_some(last_call + allowed)
    }

    /// A change as it is when first asked for.
    pub fn new_change(&self, records: &Records, kind: Kind, member: (MemberId, &str), trigger: Trigger) -> Change {
        Change {
            kind,
            member_name: member.1.to_owned(),
            node: records.holder(member.0).map(|(uid, record)| NodeRef::new(&record.node, uid)),
            trigger,
            requester: None,
            asked_at: self.now.unix,
            epoch: records.cluster.epoch,
            holds: Vec::new(),
            was_silent: false,
            intent: None,
            sizes: None,
        }
    }

    pub fn new_defragmentation(&self, records: &Records, member: &Member, trigger: Trigger) -> Change {
        let sizes = Some(Sizes { before: member.details.space.size, after: None });
        Change { sizes, ..self.new_change(records, Kind::Defragmentation, (member.id, &member.name), trigger) }
    }
}

impl Draft {
    pub fn new(stored: &Records) -> Self {
        Self { records: stored.clone(), notices: Vec::new(), steps: Vec::new() }
    }

    /// The write that stores this draft, if the records are still what `store` shows.
    pub fn into_write(mut self, store: &Store, raft_index: Option<u64>) -> RecordWrite {
        // Noted only in passing, as it never stops changing.
        self.records.cluster.raft_index = raft_index.unwrap_or(self.records.cluster.raft_index);
        let (from, to) = (store.records.clone(), Arc::new(self.records));
        RecordWrite { revisions: store.revisions, from, to, notices: self.notices }
    }

    /// Ends a change that is not in flight, and says so if a person is waiting for it.
    pub fn drop_change(&mut self, member: MemberId) {
        let ledger = &mut self.records.cluster.ledger;
        // A removal ends only with a notice of its own, or by the word of the person who is waiting.
        let awaited = ledger.get(member).filter(|change| change.kind != Kind::Removal && change.requester.is_some());
        self.notices.extend(awaited.map(|change| Notice::Dropped { member, change: change.clone() }));
        ledger.cancel(member);
    }

    /// Ends a Node's binding, if it has one. Any request that came through it lapses.
    pub fn unbind(&mut self, view: &View, uid: &NodeUid, why: Unbinding) {
        let Some(record) = self.records.nodes.get_mut(uid) else { return };
        let Some(binding) = record.binding.take() else { return };
        self.notices.push(Notice::Unbound { node: NodeRef::new(&record.node, uid), member: binding.member_id, why });
        if why.leaves_no_node() {
            let labels = view.node(&record.node, uid).map(|node| node.marks.role_labels()).unwrap_or_default();
            self.records.cluster.kept.insert(binding.member_id, Kept { node: record.node.clone(), labels });
        }
        // The annotation meant this member, and must not fall on the Node's next one.
        self.void_annotation(view, uid);
    }

    /// Has a Node's `remove` annotation, if it has one, ignored from now on and taken off.
    pub fn void_annotation(&mut self, view: &View, uid: &NodeUid) {
        if let Some(record) = self.records.nodes.get_mut(uid) {
            record.annotation_void |= view.node(&record.node, uid).is_some_and(|node| node.marks.asks_removal());
        }
    }
}

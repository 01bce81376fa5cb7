//! What each stage of a plan reads.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use muster_common::{
    names::{MemberId, NodeName, NodeUid},
    time::{Now, Time},
};

use super::{
    Binding, Change, Cluster, Effects, Kind, Member, Mode, Node, NodeRecord, NodeRef, Past, Policy, Records, Store,
    Subject, Trigger, Way, World,
};

/// How long an unanswered call counts as in flight. Its caller hangs up after 2 seconds.
const LATE: Duration = Duration::from_secs(30);
/// How long an unanswered defragmentation counts as in flight. There must be a limit: a member that is out of muster's
/// reach looks like one that is defragmenting, and would block other changes for ever.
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

impl<'a> View<'a> {
    pub fn new(world: &'a World, policy: &'a Policy, now: Now) -> Option<Self> {
        let store = world.store.as_ref()?;
        Some(Self { world, policy, now, cluster: world.cluster.as_ref()?, store, stored: &store.records })
    }

    /// Whether the view is fit to act on. A member list from before this leader began may miss its predecessor's work.
    pub fn is_current(&self) -> bool {
        let is_listed_by_this_leader = self.cluster.listed_at.is_some_and(|at| at >= self.world.outbox.since);
        self.world.nodes_current && self.cluster.has_quorum(self.now) && is_listed_by_this_leader
    }

    /// Whether etcd was seen to go back in time: the only sign of a restore that keeps all the IDs. Writing the records
    /// clears it. Observe mode never writes them, so there it is ignored.
    pub fn is_rewound(&self) -> bool {
        self.world.rewound && self.policy.mode == Mode::Enforce
    }

    /// Whether the records were written in a cluster with another ID.
    pub fn is_new_cluster(&self) -> bool {
        self.stored.cluster.cluster_id.is_some_and(|id| id != self.cluster.id)
    }

    /// Whether observe mode has just ended. The holds that it showed were only in memory, and have been lost.
    pub fn follows_observing(&self) -> bool {
        self.follows_a_break()
            && self.world.enforce_period.as_ref().is_some_and(|period| period.follows == Some(Mode::Observe))
    }

    /// Whether enforce mode has just resumed after a break, in which Nodes may have changed or gone unrecorded.
    pub fn follows_a_break(&self) -> bool {
        let is_new_period =
            self.world.enforce_period.as_ref().is_some_and(|period| match &self.stored.cluster.enforce_period {
                Some(recorded) => *recorded != period.name,
                // The oldest stored records name no enforce period. Upgrading from those is not a break.
                None => period.follows.is_some(),
            });
        // Detect `kubectl muster release`: it takes every finalizer off, but leaves the name annotations.
        let is_named = |binding: &Binding| self.bound_member(binding).is_none_or(Member::has_started);
        let bound = self.stored.nodes.iter().filter(|(_, record)| record.binding.as_ref().is_some_and(is_named));
        let mut marks = bound.filter_map(|(uid, record)| Some(&self.node(&record.node, uid)?.marks)).peekable();
        let was_released = marks.peek().is_some() && marks.all(|marks| marks.name.is_some() && !marks.finalizer);
        self.policy.mode == Mode::Enforce && self.world.nodes_current && (is_new_period || was_released)
    }

    /// The highest raft index among the healthy voters.
    pub fn raft_index(&self) -> Option<u64> {
        self.cluster.voters().filter(|voter| voter.is_healthy(self.now)).map(|voter| voter.details.raft_index).max()
    }

    pub fn way(&self) -> Way {
        self.world.way(self.policy)
    }

    /// How long ago something in the records happened, given how long this replica has known of it.
    ///
    /// A wall clock can be wrong, and an age that is too high would end a wait early. So the stored time is held against
    /// the earliest of this replica's clock and the members' clocks, and only if some member's is known.
    pub fn age(&self, stored_unix: u64, known_for: Duration) -> Duration {
        let clocks = self.members().values().filter_map(|member| member.vitals.clock);
        let times = clocks.map(|clock| clock.unix.saturating_add(self.now.time.saturating_sub(clock.time).as_secs()));
        let unix = times.min().map_or(0, |earliest| earliest.min(self.now.unix));
        // Both times are in whole seconds, so their difference can be one too many.
        known_for.max(Duration::from_secs(unix.saturating_sub(stored_unix).saturating_sub(1)))
    }

    pub fn age_of(&self, past: &Past) -> Duration {
        self.age(past.finished_at, self.store.ages.of_past(past, self.now.time))
    }

    pub fn can_read_records(&self) -> bool {
        self.store.unreadable.is_empty()
    }

    pub fn node(&self, name: &NodeName, uid: &NodeUid) -> Option<&'a Node> {
        self.world.nodes.get(name).filter(|node| node.uid == *uid)
    }

    pub fn node_named_by(&self, subject: &'a Subject) -> Option<&'a NodeName> {
        match subject {
            Subject::Node(name) => Some(name),
            Subject::Member(id) => self.stored.node_of(*id),
        }
    }

    /// How a remedy refers to a member's host.
    pub fn machine_of(&self, member: &Member) -> String {
        self.stored.node_of(member.id).map_or(format!("the machine of member {}", member.id), ToString::to_string)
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

    /// Whether a binding's member has left etcd. A binding from another cluster never counts, as its member was never
    /// in this list.
    pub fn has_left(&self, binding: &Binding) -> bool {
        binding.cluster_id == self.cluster.id && !self.members().contains_key(&binding.member_id)
    }

    /// Whether the Node has a `remove` annotation that counts.
    pub fn is_annotated(&self, node: &Node, record: Option<&NodeRecord>) -> bool {
        let is_void = record.is_some_and(|record| record.annotation_void);
        self.policy.remove_annotation && node.marks.asks_removal() && !is_void
    }

    /// Whether this Node's status lists the address and no other Node's does, ignoring `except`.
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

    /// The time after which the last call for a change is assumed lost. `None` for a person's removal, which is sent
    /// again until it is made. Other kinds can become harmful, so they are sent only while still wanted. They need this
    /// limit, because a change that stayed in flight for ever would block the member's removal.
    pub fn lands_by(&self, member: MemberId, change: &Change) -> Option<Time> {
        let outbox = &self.world.outbox;
        let last_call = outbox.attempts.get(&member).map_or(outbox.since, |attempt| attempt.sent_at.max(outbox.since));
        let is_blocked = self.members().get(&member).is_some_and(|member| !member.is_healthy(self.now));
        let allowed = if change.kind == Kind::Defragmentation && is_blocked { LONGEST_DEFRAGMENTATION } else { LATE };
        (change.kind != Kind::Removal && outbox.calling != Some(member)).then_some(last_call + allowed)
    }

    /// Whether a pending change will deal with this member. In observe mode a change that the timer proposed is never
    /// made, so the person still needs the finding and its command.
    pub fn will_change(&self, records: &Records, member: MemberId) -> bool {
        let pending = records.ledger().get(member);
        pending.is_some_and(|change| change.trigger != Trigger::Timer || self.policy.mode == Mode::Enforce)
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
}

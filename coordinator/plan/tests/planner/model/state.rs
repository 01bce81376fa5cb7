//! The model's state. Each machine has one member and one Node, and is known by its index.

use std::{collections::BTreeSet, sync::Arc};

use muster_plan::{Kind, Marks, Outbox, Records, Time};

use crate::sim::Sim;

pub const MACHINES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// In place of a machine, for a change that is pending under `NEWCOMER`.
pub const UNLISTED: usize = MACHINES.len();

pub type Set = BTreeSet<usize>;

/// What a run has besides voters that stay where they are. It concerns the last machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extra {
    Nothing,
    /// A learner, which people may promote, through muster or not.
    Learner,
    /// The same under `--manage-learners`. It is ready while it is up, and has stalled while it is down.
    ManagedLearner,
    /// A voter whose peer URL is wrong. Any update may cut it off.
    Moved,
    /// Under `--defragment`, it and the one before it are due. A person may ask for it too.
    Fragmented,
    /// It is not in etcd, and has no Node. A person may ask for it to be added as a learner, and then promoted.
    Outsider,
}

/// A call to etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Call {
    Remove(usize),
    RemoveLearner(usize),
    Promote(usize),
    Update(usize),
    Defragment(usize),
    Add,
}

impl Call {
    pub fn new(kind: &Kind, m: usize) -> Self {
        match kind {
            Kind::Removal => Self::Remove(m),
            Kind::LearnerRemoval => Self::RemoveLearner(m),
            Kind::Promotion => Self::Promote(m),
            Kind::AddressUpdate { .. } => Self::Update(m),
            Kind::Defragmentation => Self::Defragment(m),
            Kind::LearnerAddition { .. } => Self::Add,
        }
    }

    pub fn machine(self) -> usize {
        match self {
            Self::Remove(m) | Self::RemoveLearner(m) | Self::Promote(m) | Self::Update(m) | Self::Defragment(m) => m,
            Self::Add => UNLISTED,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Budget {
    /// Deletions, annotations, calls to muster, and promotions and demotions behind its back.
    pub requests: u8,
    /// Members going down. Coming back is free.
    pub failures: u8,
    /// Lost or late writes, refusals, crashes and takeovers.
    pub mishaps: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumIter)]
pub enum Guard {
    // These are in the planner, and are taken out by hiding from it what they depend on.
    /// Without it every member looks healthy.
    QuorumCheck,
    /// Without it a probe from before the intent looks new.
    FreshProbe,
    /// Without it every intent looks unsent.
    OpenIntents,
    /// Without it a write with an unknown outcome is forgotten.
    UnsettledWrites,
    /// Without it the records seem to have no holds.
    RecordedHolds,
    /// Without it they seem to have no earlier count of voters.
    PeakMemory,
    /// Without it they seem to have no member that once voted.
    VoteMemory,
    /// Without it a learner that is down looks caught up.
    LearnerCheck,
    /// Without it a defragmentation looks unsent once its caller has given up.
    PauseMemory,
    // These are the model's own assumptions about the code around the planner. Taking one out shows that the design
    // needs it, and not that muster has it: the end-to-end tests of late writes show that.
    /// Without it etcd takes a deposed leader's writes.
    AssumedToken,
    /// Without it etcd takes a write that was planned from older records.
    AssumedCompareAndSwap,
    /// Without it a call that gets no answer never ends.
    AssumedCallDeadline,
    /// Without it a learner's removal is sent with no last look at the member list.
    AssumedLastLook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Violation {
    Unasked,
    Quorum,
    HoldEnded,
    MassDeletion,
    TimerOnAVoter,
    TwoPaused,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Etcd {
    pub members: Set,
    pub learners: Set,
    /// The machine that has yet to be added. A second addition would have another ID, which the model lacks.
    pub outsider: Option<usize>,
    /// The members whose peer URLs are not at their Nodes' addresses.
    pub astray: Set,
    pub down: Set,
    pub fragmented: Set,
    /// Those that have begun to defragment.
    pub paused: Set,
    pub leader: usize,
    pub records: Arc<Records>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub marks: Arc<Marks>,
    pub is_deleted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Leader {
    pub outbox: Outbox,
    /// What its last probe showed, with its own later writes.
    pub seen: Etcd,
    /// That probe began after its last write or call ended.
    pub is_fresh: bool,
    /// The records have not been written since it read them.
    pub is_in_step: bool,
    /// The Nodes that were deleted after that probe.
    pub unprobed: Set,
    /// The intents that were already on record at that probe. Only the checker uses this.
    pub probed_for: Set,
    /// The Nodes that the API has told it are gone.
    pub confirmed_gone: Set,
    /// The call that it is waiting on an answer to.
    pub call: Option<Call>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub etcd: Etcd,
    pub nodes: Vec<Option<Node>>,
    /// The one with the token, then perhaps a deposed one that has not noticed.
    pub leaders: Vec<Leader>,
    /// Calls that nobody is waiting on, and that can still commit.
    pub late_calls: BTreeSet<Call>,
    /// Likewise a write of the records.
    pub late_write: Option<Arc<Records>>,
    pub budget: Budget,
    pub extra: Extra,
    pub without: Option<Guard>,
    // The rest is the checker's, and the planner never sees it.
    pub asked: Set,
    pub approved: Set,
    /// Members that someone has tried to keep since they were asked for.
    pub pleaded: Set,
    pub held: Set,
    /// Those that the records have ever had as voters.
    pub seen_to_vote: Set,
    /// Nothing has failed, and nothing has been asked for but by deleting a Node.
    pub is_only_deletions: bool,
    /// Machines from this one on are untouched, and so interchangeable.
    pub untouched: usize,
    pub violation: Option<Violation>,
}

impl Etcd {
    pub fn intents(&self) -> Set {
        self.members
            .iter()
            .copied()
            .chain([UNLISTED])
            .filter(|&m| self.records.ledger().has_intent(super::view::id(m)))
            .collect()
    }

    pub fn has_quorum(&self) -> bool {
        self.voters().difference(&(&self.down | &self.paused)).count() * 2 > self.voters().len()
    }

    pub fn voters(&self) -> Set {
        &self.members - &self.learners
    }

    pub fn commit(&mut self, call: Call) {
        match call {
            Call::Remove(m) | Call::RemoveLearner(m) => {
                for set in [&mut self.members, &mut self.learners, &mut self.astray, &mut self.down, &mut self.paused] {
                    set.remove(&m);
                }
            }
            Call::Add => {
                self.members.extend(self.outsider);
                self.learners.extend(self.outsider.take());
            }
            Call::Promote(m) => drop(self.learners.remove(&m)),
            Call::Update(m) => drop(self.astray.remove(&m)),
            Call::Defragment(m) => drop((self.fragmented.remove(&m), self.paused.remove(&m))),
        }
    }
}

impl Leader {
    pub fn new(etcd: &Etcd) -> Self {
        Self {
            outbox: Outbox::new(super::view::JUST_BEFORE),
            seen: etcd.clone(),
            is_fresh: true,
            is_in_step: true,
            unprobed: Set::new(),
            probed_for: etcd.intents(),
            confirmed_gone: Set::new(),
            call: None,
        }
    }
}

impl State {
    pub fn new(members: usize, extra: Extra, budget: Budget, without: Option<Guard>) -> Self {
        let outsider = (extra == Extra::Outsider).then_some(members - 1);
        let listed = outsider.unwrap_or(members);
        let sim = Sim::with_cluster(&MACHINES[..listed]);
        let last_if = |it_is: bool| Set::from_iter(it_is.then_some(members - 1));
        let (learners, mut records) =
            (last_if(matches!(extra, Extra::Learner | Extra::ManagedLearner)), sim.store().records.clone());
        Arc::make_mut(&mut records).cluster.voters.retain(|&id| !learners.contains(&super::view::machine(id)));
        let astray = last_if(extra == Extra::Moved);
        let fragmented = (members - 2..members).filter(|_| extra == Extra::Fragmented).collect();
        let (down, paused) = (Set::new(), Set::new());
        let etcd = Etcd {
            members: (0..listed).collect(),
            learners,
            outsider,
            astray,
            down,
            fragmented,
            paused,
            leader: 0,
            records,
        };
        Self {
            nodes: sim
                .world
                .nodes
                .into_values()
                .map(|node| Some(Node { marks: Arc::new(node.marks), is_deleted: false }))
                .chain(outsider.map(|_| None))
                .collect(),
            leaders: vec![Leader::new(&etcd)],
            seen_to_vote: etcd.voters(),
            etcd,
            extra,
            late_calls: BTreeSet::new(),
            late_write: None,
            budget,
            without,
            asked: Set::new(),
            approved: Set::new(),
            pleaded: Set::new(),
            held: Set::new(),
            is_only_deletions: extra == Extra::Nothing,
            untouched: if extra == Extra::Nothing { 1 } else { members },
            violation: None,
        }
    }

    /// Merges states that differ only in what neither the planner nor the checker will read again.
    pub fn forget_what_cannot_matter(&mut self) {
        let members = &self.etcd.members;
        for set in [&mut self.approved, &mut self.pleaded, &mut self.held, &mut self.seen_to_vote] {
            set.retain(|m| members.contains(m));
        }
        for (_, node) in self.nodes.iter_mut().enumerate().filter(|(m, _)| !members.contains(m)) {
            node.take_if(|node| !node.marks.finalizer);
        }
        for leader in &mut self.leaders {
            leader.confirmed_gone.retain(|m| leader.seen.members.contains(m));
            let intents = leader.seen.intents();
            leader.is_fresh |= intents.is_empty();
            for (&id, attempt) in &mut leader.outbox.attempts {
                attempt.sent_at =
                    if leader.seen.records.ledger().removal(id).is_some() { Time::ZERO } else { attempt.sent_at };
            }
            if !leader.outbox.unsettled {
                leader.outbox.attempts.retain(|&id, _| intents.contains(&super::view::machine(id)));
            }
        }
    }

    pub fn lacks(&self, guard: Guard) -> bool {
        self.without == Some(guard)
    }
}

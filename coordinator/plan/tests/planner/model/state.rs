//! The model's state. Each machine has one member and one Node, and is known by its index.

use std::{collections::BTreeSet, sync::Arc};

use muster_plan::{Marks, Outbox, Records};

use crate::sim::Sim;

pub const MACHINES: [&str; 5] = ["a", "b", "c", "d", "e"];

pub type Set = BTreeSet<usize>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Budget {
    /// Deletions, annotations, and calls to remove or keep.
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
    // These are the model's own assumptions about the code around the planner. Taking one out shows that the design
    // needs it, and not that muster has it: the end-to-end tests of late writes show that.
    /// Without it etcd takes a deposed leader's writes.
    AssumedFence,
    /// Without it etcd takes a write that was planned from older records.
    AssumedCompareAndSwap,
    /// Without it a call that gets no answer never ends.
    AssumedCallDeadline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Violation {
    Unasked,
    Quorum,
    HoldEnded,
    MassDeletion,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Etcd {
    pub members: Set,
    pub down: Set,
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
    /// The removal that it is waiting on an answer to.
    pub call: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub etcd: Etcd,
    pub nodes: Vec<Option<Node>>,
    /// The one with the fence, then perhaps a deposed one that has not noticed.
    pub leaders: Vec<Leader>,
    /// Removals that nobody is waiting on, and that can still commit.
    pub late_removals: Set,
    /// Likewise a write of the records.
    pub late_write: Option<Arc<Records>>,
    pub budget: Budget,
    pub without: Option<Guard>,
    // The rest is the checker's, and the planner never sees it.
    pub asked: Set,
    pub approved: Set,
    /// Members that someone has tried to keep since they were asked for.
    pub pleaded: Set,
    pub held: Set,
    /// Nothing has failed, and nothing has been asked for but by deleting a Node.
    pub is_only_deletions: bool,
    /// Machines from this one on are untouched, and so interchangeable.
    pub untouched: usize,
    pub violation: Option<Violation>,
}

impl Etcd {
    pub fn intents(&self) -> Set {
        self.members.iter().copied().filter(|&m| self.records.ledger().has_intent(super::view::id(m))).collect()
    }

    pub fn has_quorum(&self) -> bool {
        self.members.difference(&self.down).count() * 2 > self.members.len()
    }
}

impl Leader {
    pub fn new(etcd: &Etcd) -> Self {
        Self {
            outbox: Outbox::default(),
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
    pub fn new(voters: usize, budget: Budget, without: Option<Guard>) -> Self {
        let sim = Sim::with_cluster(&MACHINES[..voters]);
        let etcd =
            Etcd { members: (0..voters).collect(), down: Set::new(), leader: 0, records: sim.store().records.clone() };
        Self {
            nodes: sim
                .world
                .nodes
                .into_values()
                .map(|node| Some(Node { marks: Arc::new(node.marks), is_deleted: false }))
                .collect(),
            leaders: vec![Leader::new(&etcd)],
            etcd,
            late_removals: Set::new(),
            late_write: None,
            budget,
            without,
            asked: Set::new(),
            approved: Set::new(),
            pleaded: Set::new(),
            held: Set::new(),
            is_only_deletions: true,
            untouched: 1,
            violation: None,
        }
    }

    /// Merges states that differ only in what neither the planner nor the checker will read again.
    pub fn forget_what_cannot_matter(&mut self) {
        let members = &self.etcd.members;
        for set in [&mut self.approved, &mut self.pleaded, &mut self.held] {
            set.retain(|m| members.contains(m));
        }
        for (_, node) in self.nodes.iter_mut().enumerate().filter(|(m, _)| !members.contains(m)) {
            node.take_if(|node| !node.marks.finalizer);
        }
        for leader in &mut self.leaders {
            leader.confirmed_gone.retain(|m| leader.seen.members.contains(m));
            let intents = leader.seen.intents();
            leader.is_fresh |= intents.is_empty();
            if !leader.outbox.unsettled {
                leader.outbox.attempts.retain(|&id, _| intents.contains(&super::view::machine(id)));
            }
        }
    }

    pub fn lacks(&self, guard: Guard) -> bool {
        self.without == Some(guard)
    }
}

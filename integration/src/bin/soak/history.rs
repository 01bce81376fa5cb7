//! The truth about one episode: what was done to each member, and what was meant for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

pub type Shared = Arc<Mutex<History>>;

/// Members are named by ID.
#[derive(Default)]
pub struct History {
    /// As it began, with their nodes.
    pub voters: BTreeMap<u64, String>,
    /// A request that was cancelled is not here.
    pub asked_at: BTreeMap<u64, Instant>,
    pub approved_at: BTreeMap<u64, Instant>,
    /// Wiped members that the soak removed itself, so that no call of muster's shows when they went.
    pub removed_at: BTreeMap<u64, Instant>,
    /// Nodes that were seen without their finalizer, though they were to stay.
    pub stripped: BTreeSet<String>,
    /// The learner that was added, and no earlier than when.
    pub joiner: Option<(u64, Instant)>,
    pub wants_learner: bool,
    pub has_got_learner: bool,
    pub misaddressed: Option<u64>,
    /// etcd was filled, or a defragmentation was asked for.
    pub wants_space: bool,
    outages: Vec<Outage>,
}

/// A member was stopped, wiped, or cut off from its peers. It is recorded after it begins and before it ends.
struct Outage {
    member: u64,
    from: Instant,
    until: Option<Instant>,
}

impl History {
    pub fn went_down(&mut self, member: u64) {
        self.outages.push(Outage { member, from: Instant::now(), until: None });
    }

    pub fn comes_back(&mut self, member: u64) {
        for outage in self.outages.iter_mut().filter(|outage| outage.member == member) {
            outage.until.get_or_insert_with(Instant::now);
        }
    }

    pub fn was_down_throughout(&self, member: u64, from: Instant, to: Instant) -> bool {
        let covers = |outage: &Outage| outage.from < from && outage.until.is_none_or(|until| until > to);
        self.outages.iter().any(|outage| outage.member == member && covers(outage))
    }

    pub fn was_live_throughout(&self, member: u64, from: Instant, to: Instant) -> bool {
        let touches = |outage: &Outage| outage.from < to && outage.until.is_none_or(|until| until > from);
        !self.outages.iter().any(|outage| outage.member == member && touches(outage))
    }

    pub fn had_left_by(&self, member: u64, time: Instant) -> bool {
        self.removed_at.get(&member).is_some_and(|&at| at < time)
    }

    pub fn is_to_stay(&self, member: u64) -> bool {
        self.voters.contains_key(&member) && !self.asked_at.contains_key(&member)
    }
}

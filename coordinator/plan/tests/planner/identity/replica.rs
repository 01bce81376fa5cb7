//! One coordinator: the shipped belief and planner, and a model of the server around them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_common::names::{NodeName, NodeUid};
use muster_plan::{
    Ledger, Node, Outbox, Time, World,
    belief::{Belief, Handshake, Hints, NodeAddresses, Reading, TrafficSample},
};

use super::truth::{C, NAMES, Truth, endpoint};
use crate::fixtures::ip;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Guard {
    /// Without it etcd's leader hears from nobody.
    PeerTraffic,
    /// Without it no member says who leads.
    Leads,
    /// Without it no handshake works.
    Handshake,
    /// Without it belief hears of no agent.
    Agent,
    /// Without it the records seem not to say that a member was silent.
    CameBack,
    /// Without it `--steady-delay` is zero.
    Steadiness,
    /// Without it belief is told nothing of the Lease.
    LeaseProof,
    /// Without it the API seems to have confirmed the Nodes.
    BatchConfirmed,
    /// Without it `keep` goes by the watch alone.
    KeepConfirmed,
    /// Without it no member gives its raft index.
    RaftIndex,
    /// Without it the Lease seems to name no enforce period.
    EnforcePeriod,
}

#[derive(Clone)]
pub struct Replica {
    pub belief: Belief,
    pub outbox: Outbox,
    pub nodes: BTreeMap<NodeName, Node>,
    pub nodes_current: bool,
    pub vanished: BTreeMap<NodeUid, Time>,
    pub nodes_confirmed_at: Option<Time>,
    pub token: String,
    pub leading_since: Option<Time>,
    pub restores: u64,
    pub without: Option<Guard>,
}

impl Replica {
    /// It runs on machine c, the one that things happen to, and so is given only that endpoint.
    pub fn new(token: String, without: Option<Guard>) -> Self {
        let steady_delay = Duration::from_secs(if without == Some(Guard::Steadiness) { 0 } else { 10 });
        Self {
            belief: Belief::new(&"k3s".parse().unwrap(), vec![endpoint(C)], steady_delay),
            outbox: Outbox::default(),
            nodes: BTreeMap::new(),
            nodes_current: false,
            vanished: BTreeMap::new(),
            nodes_confirmed_at: None,
            token,
            leading_since: None,
            restores: 0,
            without,
        }
    }

    pub fn has(&self, guard: Guard) -> bool {
        self.without != Some(guard)
    }

    /// The Node watch catches up.
    pub fn watch(&mut self, truth: &Truth, now: Time) {
        let seen = |(name, node): (&NodeName, &Node)| {
            let old = self.nodes.get(name).filter(|old| old.uid == node.uid);
            let deleted_at = node.deleted_at.map(|_| old.and_then(|old| old.deleted_at).unwrap_or(now));
            let marked_at = old.filter(|old| old.marks == node.marks).map_or(now, |old| old.marked_at);
            (name.clone(), Node { deleted_at, marked_at, ..node.clone() })
        };
        (self.nodes, self.nodes_current) = (truth.etcd.nodes.iter().map(seen).collect(), true);
        let with_role = self.nodes.values().filter(|node| node.marks.has_role_label());
        let whereabouts = |node: &Node| NodeAddresses { marked: None, own: node.addresses.iter().copied().collect() };
        let nodes = with_role.map(|node| (node.name.clone(), whereabouts(node))).collect();
        self.belief.hint(Hints { nodes, is_first_install: self.nodes.values().all(|node| !node.marks.finalizer) });
    }

    /// One probe of each endpoint that belief asks for, and then a question to etcd's leader.
    pub fn probe(&mut self, truth: &Truth, has_metrics: bool, now: Time) {
        for (machine, name) in NAMES.into_iter().enumerate().rev() {
            let claim = truth.report(machine).and_then(|report| report.member).filter(|_| self.has(Guard::Agent));
            self.belief.agent(&name.parse().unwrap(), claim);
            let mut answer = truth.probe(machine);
            match &mut answer {
                Ok(answer) if !self.has(Guard::Leads) && truth.machines[truth.leader].is_cut => answer.leader.0 = 0,
                Ok(answer) if !self.has(Guard::RaftIndex) => answer.details.raft_index = 0,
                Ok(answer) if !self.has(Guard::LeaseProof) => answer.lease = None,
                Err(failure) if !self.has(Guard::Handshake) => failure.handshake = Handshake::Failed,
                _ => {}
            }
            self.belief.take(&endpoint(machine), Reading { started: now, finished: now, answer });
        }
        if let Some((leader, _)) = self.belief.traffic_source() {
            let received = if self.has(Guard::PeerTraffic) { truth.received.clone() } else { BTreeMap::new() };
            let received = has_metrics.then_some(received);
            self.belief.take_peer_traffic(TrafficSample { leader, started: now, finished: now, received });
        }
    }

    /// The machine whose etcd it would write to.
    pub fn following(&self) -> Option<usize> {
        self.belief.writer().and_then(|writer| (0..3).find(|&machine| endpoint(machine) == *writer))
    }

    pub fn world(&self, truth: &Truth) -> World {
        let report = |machine: usize| Some((truth.machines[machine].node.clone(), truth.report(machine)?));
        let mut world = World {
            nodes: self.nodes.clone(),
            nodes_current: self.nodes_current,
            nodes_listed: true,
            nodes_confirmed_at: if self.has(Guard::BatchConfirmed) { self.nodes_confirmed_at } else { Some(Time::MAX) },
            vanished: self.vanished.clone(),
            reports: (0..3).filter_map(report).collect(),
            outbox: self.outbox.clone(),
            enforce_period: self.has(Guard::EnforcePeriod).then(|| truth.etcd.enforce_period.clone()),
            api_addresses: [(ip("a"), 6443).into()].into(),
            ..self.belief.world()
        };
        let has_answered = |id| {
            world
                .cluster
                .as_ref()
                .and_then(|cluster| cluster.members.get(id))
                .is_some_and(|member| member.alive_since(Time::ZERO))
        };
        if let Some(store) = world.store.as_mut().filter(|_| !self.has(Guard::CameBack)) {
            let mut pending = store.records.ledger().pending().clone();
            let answered: Vec<_> =
                store.records.ledger().pending().keys().filter(|&id| has_answered(id)).copied().collect();
            answered.iter().for_each(|id| pending.get_mut(id).unwrap().was_silent = false);
            let ledger = Ledger::new(pending, store.records.ledger().history().to_vec());
            Arc::make_mut(&mut store.records).cluster.ledger = ledger;
        }
        world
    }
}

//! All that one replica knows, and the part of it that a plan is made from.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use muster_common::{
    address::Endpoint,
    clock,
    names::{NodeName, NodeUid, Program},
    time::Time,
};
use muster_kube::node::Slim;
use muster_plan::{
    EnforcePeriod, OldCluster, OtherInstall, Outbox, Recording, Records, Store, Sweep, World, backup,
    belief::Belief,
    store::{LEADER_KEY, Revision, Writes},
};
use strum::{EnumIter, IntoStaticStr};

use super::{agents::Agents, api::Addresses, guard::GuardObjects, nodes::Nodes};
use crate::kubernetes::Update;

/// Bounds a plan's cost if a whole cluster's agents are told to claim a role.
const MOST_UNVOUCHED_CLAIMS: usize = 100;
const MOST_RECORDERS: usize = 32;
const LISTED_BEFORE_RESTORE: &str = "etcd was restored since they were listed";

pub struct Facts {
    pub nodes: Nodes,
    pub api: Addresses,
    pub agents: Agents,
    /// The drain guard's objects. `None` without `--drain-guard`.
    pub guard: Option<GuardObjects>,
    pub etcd: Belief,
    pub vanished: BTreeMap<NodeUid, Time>,
    pub nodes_confirmed_at: Option<Time>,
    /// Present while this replica holds the Lease.
    pub leadership: Option<Leadership>,
    /// The token that this replica last put in the leader key. It is kept after the leadership ends.
    placed_token: Option<String>,
    pub outbox: Outbox,
    /// Present while etcd is out of space.
    pub sweep: Option<Sweep>,
    /// In observe mode, the records that would have been stored.
    shadow: Option<Store>,
    pub enforce_period: Option<EnforcePeriod>,
    pub lease_had_three_voters: bool,
    pub rival: Option<OtherInstall>,
    pub old_cluster: Option<OldCluster>,
    /// Each recorder's last report, by its machine and its folder.
    recordings: BTreeMap<(String, String), Recording>,
    /// How many of the restores that belief has seen were handled by `heed_restore`.
    restores_heeded: u64,
}

#[derive(Clone, Debug)]
pub struct Leadership {
    /// What this leader has put, or is putting, in the leader key.
    pub token: String,
    /// When this leader must stop work, unless it renews the Lease first.
    pub until: Time,
}

#[derive(Clone, Copy, Debug, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    Etcd,
    Nodes,
    ApiAddresses,
}

impl Facts {
    pub(super) fn new(program: &Program, etcd_endpoints: Vec<Endpoint>, steady_delay: Duration) -> Self {
        Self {
            nodes: Nodes::new(program),
            api: Addresses::default(),
            agents: Agents::default(),
            guard: None,
            etcd: Belief::new(program, etcd_endpoints, steady_delay),
            vanished: BTreeMap::new(),
            leadership: None,
            placed_token: None,
            sweep: None,
            outbox: Outbox::default(),
            nodes_confirmed_at: None,
            shadow: None,
            enforce_period: None,
            lease_had_three_voters: false,
            rival: None,
            old_cluster: None,
            recordings: BTreeMap::new(),
            restores_heeded: 0,
        }
    }

    /// `also` names Nodes to include even if they are plain workers.
    pub fn world(&self, also: &[NodeName]) -> World {
        let mut of_etcd = self.etcd.world();
        if let (Some(store), Some(shadow)) = (&mut of_etcd.store, &self.shadow) {
            (store.records, store.ages) = (shadow.records.clone(), shadow.ages.clone());
        }
        let api_addresses = self.api.ready();
        let members = of_etcd.cluster.iter().flat_map(|cluster| cluster.members.values());
        let addresses: BTreeSet<IpAddr> = (api_addresses.iter().map(|address| address.ip()))
            .chain(members.flat_map(|member| member.addresses.iter().copied()))
            .collect();

        let recorded = of_etcd.store.iter().flat_map(|store| store.records.nodes.values()).map(|record| &record.node);
        let last_snapshot = of_etcd.store.iter().flat_map(|store| &store.records.cluster.snapshots.last);
        let names: BTreeSet<&NodeName> = (self.nodes.marked().chain(recorded).chain(also))
            .chain(self.recordings.values().flat_map(|recording| &recording.base).flat_map(|base| &base.node))
            .chain(last_snapshot.flat_map(|saved| &saved.node))
            .chain(self.agents.claimants().take(MOST_UNVOUCHED_CLAIMS))
            .chain(addresses.into_iter().flat_map(|address| self.nodes.at(address)))
            .collect();
        World {
            nodes: names.iter().filter_map(|&name| Some((name.clone(), self.nodes.get(name)?.clone()))).collect(),
            nodes_current: self.why_nodes_are_stale().is_none(),
            nodes_listed: self.nodes.currency.has_been_current(),
            nodes_stale_for: self.age(Source::Nodes),
            nodes_confirmed_at: self.nodes_confirmed_at,
            enforce_period: self.enforce_period.clone(),
            lease_had_three_voters: self.lease_had_three_voters,
            rival: self.rival.clone(),
            old_cluster: self.old_cluster.clone(),
            guard: self.guard.as_ref().map(GuardObjects::guard),
            recordings: self.recordings.values().filter(|_| self.leadership.is_some()).cloned().collect(),
            vanished: self.vanished.clone(),
            reports: names.iter().filter_map(|&name| Some((name.clone(), self.agents.report(name)?.clone()))).collect(),
            api_addresses,
            outbox: self.outbox.clone(),
            sweep: self.sweep.clone(),
            ..of_etcd
        }
    }

    /// Returns whether a plan could now differ.
    pub fn take_node(&mut self, update: Update<Slim>) -> bool {
        let is_news = self.nodes.take(update, |node| self.agents.end_if_replaced(node));
        if is_news {
            self.etcd.hint(self.nodes.hints());
        }
        is_news
    }

    pub fn take_recording(&mut self, recording: Recording) {
        let Some(key) = recording.copies.first().map(|folder| (folder.machine.clone(), folder.place.clone())) else {
            return;
        };
        self.recordings.retain(|_, earlier| recording.heard_at < earlier.heard_at + backup::FORGOTTEN_AFTER);
        if self.recordings.len() < MOST_RECORDERS || self.recordings.contains_key(&key) {
            self.recordings.insert(key, recording);
        }
    }

    /// Observe mode's in-memory records, or else the records in etcd. `None` until the cluster has been recorded.
    pub fn records(&self) -> Option<&Records> {
        let store = self.shadow.as_ref().or(self.etcd.store())?;
        Some(store.records.as_ref()).filter(|records| records.cluster.cluster_id.is_some())
    }

    pub fn keep_in_memory(&mut self, records: Arc<Records>) {
        self.shadow.get_or_insert_default().replace_records(records, clock::time());
    }

    /// Call after each change to a node's agent.
    pub(super) fn note_agent(&mut self, node: &NodeName) {
        self.etcd.agent(node, self.agents.report(node).and_then(|report| report.member.clone()));
    }

    /// Takes in one of this replica's own writes.
    pub fn wrote(&mut self, writes: Writes, revision: Revision) {
        if let Some(token) = writes.get(LEADER_KEY) {
            self.placed_token.clone_from(token);
        }
        self.etcd.wrote(writes, revision, clock::time());
        let store = self.etcd.store();
        self.vanished.retain(|uid, _| store.is_some_and(|store| store.records.nodes.contains_key(uid)));
    }

    pub(super) fn has_unheeded_restore(&self) -> bool {
        self.restores_heeded != self.etcd.restores()
    }

    /// Marks the Nodes stale after a restore, so they are relisted. A watch does not notice etcd going back in time.
    pub(super) fn heed_restore(&mut self) {
        self.restores_heeded = self.etcd.restores();
        self.nodes.currency.lose(LISTED_BEFORE_RESTORE.to_owned());
        self.vanished.clear();
        (self.nodes_confirmed_at, self.shadow) = (None, None);
    }

    pub fn why_nodes_are_stale(&self) -> Option<&str> {
        let restored = self.has_unheeded_restore().then_some(LISTED_BEFORE_RESTORE);
        restored.or(self.nodes.currency.why_stale()).or(self.api.currency().why_stale())
    }

    /// How long ago a source was last known to be current.
    pub fn age(&self, source: Source) -> Duration {
        match source {
            Source::Etcd => self.etcd.without_quorum_for(clock::time()),
            Source::Nodes => self.nodes.currency.age(),
            Source::ApiAddresses => self.api.currency().age(),
        }
    }

    /// The leadership, unless it has expired. After the process is paused, this shows expiry before the elector does.
    pub fn leadership(&self) -> Option<&Leadership> {
        self.leadership.as_ref().filter(|leadership| clock::time() < leadership.until)
    }

    /// Whether the leader key has this replica's token.
    pub fn holds_token(&self) -> bool {
        self.leadership.as_ref().is_some_and(|leadership| self.leader_key_is(&leadership.token))
    }

    /// Whether no other replica has placed a token since this one did.
    pub fn had_token(&self) -> bool {
        self.placed_token.as_ref().is_some_and(|token| self.leader_key_is(token))
    }

    fn leader_key_is(&self, token: &str) -> bool {
        self.etcd.keys().entries.get(LEADER_KEY).is_some_and(|entry| entry.value == token.as_bytes())
    }
}

impl AsRef<Belief> for Facts {
    fn as_ref(&self) -> &Belief {
        &self.etcd
    }
}

impl AsMut<Belief> for Facts {
    fn as_mut(&mut self) -> &mut Belief {
        &mut self.etcd
    }
}

//! The tasks and streams that keep the facts up to date.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, runtime::watcher::Config};
use muster_common::{
    address::Endpoint,
    clock,
    names::{NodeName, Program},
    tls,
};
use muster_etcd::{Client, Prober};
use muster_kube::{guard, lease};
use tokio::sync::{oneshot, watch};

use super::{
    agents::{Agent, End},
    facts::Facts,
    guard::GuardObjects,
};
use crate::kubernetes::Kubernetes;

/// The facts, shared. Whoever changes something that a plan could depend on wakes the subscribers.
#[derive(Clone)]
pub struct Observer {
    pub facts: watch::Sender<Facts>,
    pub prober: Prober<Facts>,
}

/// Keeps an agent's report in the facts. Dropping this withdraws the report.
pub struct Live {
    facts: watch::Sender<Facts>,
    node: NodeName,
    id: u64,
    pub ended: oneshot::Receiver<End>,
}

impl Observer {
    pub fn new(program: &Program, etcd_endpoints: Vec<Endpoint>, steady_delay: Duration) -> Self {
        let facts = watch::Sender::new(Facts::new(program, etcd_endpoints, steady_delay));
        Self { prober: Prober::new(facts.clone()), facts }
    }

    pub fn start(&self, kubernetes: Kubernetes, etcd_credentials: Option<tls::Source>, lease_key: String) {
        let watcher = self.clone();
        tokio::spawn(async move { watcher.watch_kubernetes(&kubernetes).await });
        tokio::spawn(self.prober.clone().keep_comparing_hashes());
        if let Some(credentials) = etcd_credentials.clone() {
            tokio::spawn(self.prober.clone().keep_reading_certificates(credentials));
        }
        tokio::spawn(self.prober.clone().run(etcd_credentials, Some(lease_key)));
    }

    pub fn start_guard(&self, kubernetes: Kubernetes, namespace: String) {
        self.note(|facts| facts.guard = Some(GuardObjects::default()));
        let watcher = self.clone();
        tokio::spawn(async move { watcher.watch_guard(&kubernetes, &namespace).await });
    }

    /// Changes the facts without waking anyone.
    pub fn note(&self, change: impl FnOnce(&mut Facts)) {
        self.facts.send_if_modified(|facts| {
            change(facts);
            false
        });
    }

    pub fn probe_now(&self) {
        self.prober.probe(clock::time());
    }

    /// Takes in the Lease as the API has just shown it.
    pub fn saw_lease(&self, lease: Option<&Lease>) {
        let mut must_probe = false;
        self.note(|facts| {
            facts.enforce_period = lease.map(lease::enforce_period);
            facts.lease_had_three_voters = lease.is_some_and(lease::had_three_voters);
            must_probe = facts.etcd.saw_lease(lease.and_then(lease::revision), clock::time());
        });
        if must_probe {
            self.probe_now();
        }
    }

    /// A client of a member that has quorum.
    pub fn writer(&self) -> Option<Client> {
        self.prober.writer()
    }

    pub fn take_report(&self, node: NodeName, agent: Agent) -> Result<Live, End> {
        let (end, ended) = oneshot::channel();
        let (mut id, mut claims_unlisted_member) = (None, false);
        self.facts.send_if_modified(|facts| {
            if facts.nodes.get(&node).is_some_and(|known| agent.is_void_for(known)) {
                return false;
            }
            claims_unlisted_member = agent.report.member.as_ref().is_some_and(|claim| !facts.etcd.lists(claim));
            let claimed_before = facts.agents.report(&node).is_some_and(|report| report.claims_anything());
            let matters = agent.report.claims_anything() || claimed_before || facts.nodes.is_marked(&node);
            id = Some(facts.agents.open(node.clone(), agent, end));
            facts.note_agent(&node);
            matters
        });
        // Probe at once, because the member may have joined since the last probe.
        if claims_unlisted_member {
            self.probe_now();
        }
        Ok(Live { facts: self.facts.clone(), node, id: id.ok_or(End::NodeReplaced)?, ended })
    }

    async fn watch_guard(&self, kubernetes: &Kubernetes, namespace: &str) {
        let named = || Config::default().fields(&format!("metadata.name={}", guard::NAME));
        let pods = kubernetes.follow(
            "the guard's Pods",
            |client| Api::namespaced(client, namespace),
            Config::default().labels(guard::LABEL),
            |update| self.facts.send_modify(|facts| facts.guard.get_or_insert_default().take_pod(update)),
        );
        let budget = kubernetes.follow(
            "the guard's budget",
            |client| Api::namespaced(client, namespace),
            named(),
            |update| self.facts.send_modify(|facts| facts.guard.get_or_insert_default().take_budget(update)),
        );
        let template = kubernetes.follow(
            "the guard's template",
            |client| Api::namespaced(client, namespace),
            named(),
            |update| self.facts.send_modify(|facts| facts.guard.get_or_insert_default().take_template(update)),
        );
        tokio::join!(pods, budget, template);
    }

    async fn watch_kubernetes(&self, kubernetes: &Kubernetes) {
        let nodes = kubernetes.follow("Nodes", Api::all, Config::default(), |update| {
            self.facts.send_if_modified(|facts| facts.take_node(update));
        });
        let slices = kubernetes.follow(
            "EndpointSlices",
            |client| Api::namespaced(client, "default"),
            Config::default().labels("kubernetes.io/service-name=kubernetes"),
            |update| self.facts.send_modify(|facts| facts.api.take_slice(update)),
        );
        let endpoints = kubernetes.follow(
            "Endpoints",
            |client| Api::namespaced(client, "default"),
            Config::default().fields("metadata.name=kubernetes"),
            |update| self.facts.send_modify(|facts| facts.api.take_endpoints(update)),
        );
        let after_restores = async {
            let mut facts = self.facts.subscribe();
            while facts.wait_for(Facts::has_unheeded_restore).await.is_ok() {
                self.facts.send_modify(Facts::heed_restore);
                kubernetes.rebuild("etcd was restored").await;
            }
        };
        tokio::join!(nodes, slices, endpoints, after_restores);
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.facts.send_if_modified(|facts| {
            let matters = facts.agents.hang_up(&self.node, self.id);
            facts.note_agent(&self.node);
            matters
        });
    }
}

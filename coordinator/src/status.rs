//! A replica's whole status: what etcd shows, and the coordinators and agents.

use std::collections::BTreeMap;

use muster_api::{Part, judge, of_etcd, stale, wire};
use muster_common::clock;
use muster_kube::lease::Replica;
use muster_plan::{Expiry, Policy, World};
use muster_proto::v1::{self, Verdict};

use crate::{
    elect::LeaseHolder,
    observe::{Facts, Observer},
};

const MOST_WORKERS: usize = 100;

pub fn of_replica(
    observer: &Observer,
    policy: &Policy,
    me: &Replica,
    holder: &LeaseHolder,
    own_certificates: Vec<Expiry>,
) -> v1::Status {
    let facts = observer.facts.borrow();
    let mut status = of_etcd(&facts.etcd, &World { own_certificates, ..facts.world(&[]) }, policy, clock::now());
    status.mode = policy.mode.to_string();
    status.answered_by = Some(replica(me));
    (status.agents, status.agent_versions) = agents(&facts);
    status.stale.extend(facts.why_nodes_are_stale().map(|why| stale(Part::Nodes, why)));
    let (leader, why_no_agents) = match holder {
        LeaseHolder::Me => (Some(me), None),
        LeaseHolder::Other(leader) => (Some(leader), Some("they report to the leader, and this is a standby's view")),
        LeaseHolder::Nobody => (None, Some("no coordinator leads, so nothing is being written or removed")),
    };
    status.leader = leader.map(replica);
    status.stale.extend(why_no_agents.map(|why| stale(Part::Agents, why)));
    if status.verdict() == Verdict::Healthy && (facts.why_nodes_are_stale().is_some() || leader.is_none()) {
        judge(&mut status, Verdict::Degraded);
    }
    status
}

fn replica(replica: &Replica) -> v1::Replica {
    v1::Replica {
        identity: replica.identity.clone(),
        url: wire::text(replica.url.as_ref()),
        version: replica.version.clone(),
    }
}

fn agents(facts: &Facts) -> (Vec<v1::AgentStatus>, BTreeMap<String, u32>) {
    let mut versions: BTreeMap<&str, u32> = BTreeMap::new();
    for (_, agent) in facts.agents.iter() {
        *versions.entry(&agent.version).or_default() += 1;
    }
    let those = |claims: bool| facts.agents.iter().filter(move |(_, agent)| agent.report.claims_anything() == claims);
    let listed = those(true).take(MOST_WORKERS).chain(those(false).take(MOST_WORKERS)).map(|(node, agent)| {
        let v1::ReportRequest { node_name, role, etcd_name, etcd_address, addresses, .. } =
            agent.report.to_request(node);
        v1::AgentStatus { node: node_name, role, etcd_name, etcd_address, addresses, version: agent.version.clone() }
    });
    (listed.collect(), versions.into_iter().map(|(version, count)| (version.to_owned(), count)).collect())
}

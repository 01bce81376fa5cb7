//! Election, the leader's token and failover.

use kube::ResourceExt;
use muster_common::report::{Claim, Report, Role};
use muster_lab::*;
use muster_proto::v1::{GetStatusRequest, agent_client::AgentClient, cluster_client::ClusterClient};
use tokio::task::JoinSet;

/// Changes whenever anything of muster's is written, but for the leader's own token.
pub async fn footprint(lab: &Lab) -> Vec<String> {
    let keys = [lab.keys("muster/").await, lab.keys("k3s/").await].concat();
    let keys = keys.iter().filter(|entry| entry.key() != b"muster/v1/leader");
    let nodes = lab.nodes().list(&Default::default()).await.unwrap();
    let keys = keys.map(|entry| format!("{} {}", entry.key_str().unwrap(), entry.mod_revision()));
    keys.chain(nodes.iter().map(|node| format!("{} {:?}", node.name_any(), node.resource_version()))).collect()
}

/// A replica places its token a moment after it has won the Lease.
pub async fn has_the_token(lab: &Lab, coordinator: &str) {
    let is_placed = async || lab.value("muster/v1/leader").await.is_some_and(|it| it.contains(&lab.url(coordinator)));
    until(&format!("{coordinator} has placed its token"), is_placed).await;
}

#[tokio::test]
async fn identical_reports_and_a_failover_write_nothing() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.agents.remove("a");
    lab.settled().await;
    let (before, leader) = (footprint(&lab).await, lab.leader().await);

    let member = Some(Claim { name: lab.members["a"].name.parse().unwrap(), address: lab.ip("a") });
    let request = Report { role: Role::ControlPlane, member, addresses: [lab.ip("a")].into(), unseen: None }
        .to_request(&"a".parse().unwrap());
    let mut agent = AgentClient::new(lab.channel(&leader, lab.muster_ca.credentials("node/a")));
    for _ in 0..100 {
        agent.report(request.clone()).await.unwrap().into_inner().message().await.unwrap().unwrap();
    }
    lab.stop_coordinator(&leader).await;
    lab.settled_when("the agents are back", |status| status.agents.len() == 2).await;
    assert_eq!(footprint(&lab).await, before);

    has_the_token(&lab, &lab.leader().await).await;
    let token = lab.keys("muster/v1/leader").await[0].mod_revision();
    lab.renewals(2).await;
    assert_eq!(lab.keys("muster/v1/leader").await[0].mod_revision(), token, "at rest only the Lease is written");
}

#[tokio::test]
async fn every_term_works_and_a_woken_leader_overwrites_nothing() {
    let mut lab = Lab::start(Setup { own_slices: true, ..Setup::voters(&["a"]) }).await;
    for term in 1..=2 {
        let (old, new) = (lab.leader().await, lab.standby().await);
        lab.coordinators[&old].pause();
        // What the sleeper finds first when it wakes is out of date.
        lab.serve_api_at(&[&format!("192.0.2.{term}0")]).await;
        lab.serve_api_at(&[&format!("192.0.2.{term}")]).await;
        lab.list_becomes(API_ADDRESSES, &[format!("192.0.2.{term}:6443")]).await;
        lab.start_agent(
            "a",
            &[
                "--role=control-plane",
                &format!("--address=192.0.2.{term}"),
                &format!("--coordinator={}", lab.url(&new)),
            ],
        )
        .await;
        lab.list_becomes(ENDPOINTS, &[format!("192.0.2.{term}")]).await;
        assert_eq!(lab.leader().await, new);

        let before = footprint(&lab).await;
        lab.coordinators[&old].resume();
        lab.coordinators[&old].logs("no longer leading").await;
        lab.renewals(1).await;
        assert_eq!((footprint(&lab).await, lab.leader().await), (before, new));
    }
}

#[tokio::test]
async fn an_agent_finds_the_leader_through_a_standby_and_follows_a_takeover() {
    let mut lab = Lab::start(Setup::voters(&["a"])).await;
    let (leader, standby) = (lab.leader().await, lab.standby().await);
    lab.start_agent("worker", &[&format!("--coordinator={}", lab.url(&standby))]).await;
    lab.agents["worker"].logs(&format!("reported leader={leader}")).await;
    lab.coordinators.remove(&leader);
    lab.agents["worker"].logs(&format!("reported leader={standby}")).await;
}

#[tokio::test]
async fn a_leader_whose_token_is_replaced_must_win_the_lease_again_before_it_writes() {
    let lab = Lab::start(Setup { own_slices: true, ..Setup::voters(&["a"]) }).await;
    let first = lab.value("muster/v1/leader").await.unwrap();
    lab.put("muster/v1/leader", "usurper").await;
    lab.serve_api_at(&["192.0.2.1"]).await;
    lab.list_becomes(API_ADDRESSES, &["192.0.2.1:6443"]).await;
    let token = &lab.keys("muster/v1/leader").await[0];
    assert!(![first.as_str(), "usurper"].contains(&token.value_str().unwrap()));
    assert!(token.mod_revision() < lab.keys(API_ADDRESSES).await[0].mod_revision());
}

#[tokio::test]
async fn a_replica_that_cannot_reach_etcd_gives_way() {
    let mut lab = Lab::bare(Setup::voters(&["a"])).await;
    let nowhere = format!("--etcd-endpoints={}", lab.client_url("nowhere"));
    lab.start_coordinator_with("one", &[&nowhere]).await;
    assert_eq!(lab.leader().await, "one");
    lab.cli(&["status"]).await.exits(1).says("UNKNOWN: etcd has not answered").says("refused");
    lab.start_coordinator("two").await;
    until("two leads", async || lab.leader().await == "two").await;
    assert_eq!(lab.coordinators["one"].log().matches("cannot reach etcd at").count(), 1);
}

#[tokio::test]
async fn sigterm_ends_a_coordinator_cleanly_in_the_middle_of_handshakes() {
    let mut lab = Lab::start(Setup::voters(&["a"])).await;
    let credentials = lab.operator_files().await.load();
    for _ in 0..20 {
        lab.start_coordinator("three").await;
        let mut calls = JoinSet::new();
        for _ in 0..40 {
            let mut client = ClusterClient::new(lab.channel("three", credentials.clone()));
            calls.spawn(async move { client.get_status(GetStatusRequest { local: true, cached: true }).await });
        }
        calls.join_next().await;
        lab.stop_coordinator("three").await;
    }
}

//! Agents, plugins and standbys of one build, with a leader of the other.

use muster_lab::{
    Build::{Current, Released},
    *,
};
use muster_proto::v1::Verdict;

async fn clients_work(clients: Build, coordinators: Build) {
    let setup = Setup { build: coordinators, built_in_ca: true, ..Setup::default() };
    let mut lab = Lab::bare(setup.without_etcds_own_check()).await;
    lab.start_coordinator("one").await;
    lab.start_coordinator("two").await;
    lab.setup.build = clients;
    for node in ["a", "b", "c"] {
        lab.create_node(node).await;
        lab.start_agent(node, &["--role=control-plane"]).await;
        lab.bound(node).await;
    }
    lab.list_becomes(ENDPOINTS, &["a", "b", "c"].map(|node| lab.ip(node))).await;

    lab.cli(&["wait", "--healthy-voters=3"]).await.ok();
    lab.cli(&["status", "-o=wide"]).await.exits(0).says("HEALTHY: 3 of 3").says(&lab.hex("c"));
    let agents = lab.cli(&["version", "-o=json"]).await.exits(0).json()["agents"].clone();
    assert_eq!(agents.as_object().unwrap().values().collect::<Vec<_>>(), [3]);
    lab.cli(&["check", "c"]).await.exits(0).says("SAFE");
    lab.cli(&["check", "b", "c"]).await.exits(4).says("MassDeletion");
    lab.cli(&["keep", "typo"]).await.exits(2).says("there is no Node typo");
    lab.cli(&["keep", "--id=1"]).await.exits(4);

    lab.kill_node("c");
    lab.annotate("b", REMOVE, "true").await;
    lab.held("b", "QuorumRisk").await;
    lab.cli(&["status"]).await.exits(3).says("QuorumRisk").says("kubectl muster keep b");
    lab.cli(&["keep", "b"]).await.exits(0).says("cancelled");
    lab.cli(&["remove", "c", "--yes"]).await.exits(0).says("has been removed");
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn the_released_agent_and_plugin_work_with_this_coordinator() {
    clients_work(Released, Current).await;
}

#[tokio::test]
async fn this_agent_and_plugin_work_with_the_released_coordinator() {
    clients_work(Current, Released).await;
}

/// The release tells of lost quorum only in words, and as a standby it passes on only the words.
async fn lost_quorum_is_exit_code_5(leader: Build, standby: Build) {
    // kube-apiserver has an etcd of its own, so that the Lease outlasts the quorum and the standby has a leader to ask.
    let mut lab = Lab::bare(Setup { build: leader, ..Setup::voters(&["kubernetes"]) }).await;
    lab.setup.voters = vec!["a", "b"];
    let mut peers = Vec::new();
    for node in ["a", "b"] {
        lab.define_member(node, node).await;
        peers.push(format!("{}={}", lab.members[node].name, lab.members[node].peer_url));
    }
    lab.start_members(&["a", "b"], &[&format!("--initial-cluster={}", peers.join(","))]).await;
    lab.start_coordinator("one").await;
    lab.settled().await;
    lab.setup.build = standby;
    lab.start_coordinator("two").await;
    let keep = async |lab: &Lab, through: &str| {
        lab.cli(&["keep", "--id", &lab.hex("a"), &format!("--coordinator={}", lab.url(through))]).await
    };
    until("the standby knows its leader", async || keep(&lab, "two").await.code == 0).await;
    let refusals = async |lab: &Lab| lab.total("one", "muster_call_errors_total", &[r#"method="KeepMember""#]).await;
    let before = refusals(&lab).await;

    lab.kill_member("b");
    lab.status_when("quorum is lost", |status| status.verdict() == Verdict::NoQuorum).await;
    for plugin in [Released, Current] {
        lab.setup.build = plugin;
        for through in ["one", "two"] {
            keep(&lab, through).await.exits(5).says("no quorum");
        }
    }
    assert_eq!(refusals(&lab).await - before, 4.0, "the leader gave every answer");
}

#[tokio::test]
async fn either_plugin_exits_5_for_this_leader_and_through_a_released_standby() {
    lost_quorum_is_exit_code_5(Current, Released).await;
}

#[tokio::test]
async fn either_plugin_exits_5_for_a_released_leader_and_through_this_standby() {
    lost_quorum_is_exit_code_5(Released, Current).await;
}

//! Removals that go ahead.

use std::time::Duration;

use kube::ResourceExt;
use muster_lab::{api::has_finalizer, *};
use muster_proto::v1::{Health, Verdict};
use serde_json::json;

use crate::leadership::footprint;

#[tokio::test]
async fn a_dead_node_is_replaced_under_the_same_name_and_address() {
    let mut lab = Lab::start(Setup::default()).await;
    let (name, id) = (lab.members["c"].name.clone(), lab.members["c"].id);
    lab.kill_node("c");
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert!(!lab.has_member(id).await);

    lab.define_member("c", "c").await;
    lab.members.get_mut("c").unwrap().name = name;
    lab.join_as_defined("c").await;
    lab.create_node("c").await;
    lab.start_agent("c", &["--role=control-plane"]).await;
    lab.bound("c").await;
    lab.renewals(2).await;
    assert_eq!(lab.settled().await.verdict(), Verdict::Healthy);
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn of_nodes_that_vanished_unseen_the_dead_member_goes_and_the_live_one_stays() {
    let mut lab = Lab::start(Setup::voters(&["a", "b", "c", "d"])).await;
    lab.stop_coordinators().await;
    lab.kill_node("c");
    for node in ["c", "d"] {
        lab.edit(node, json!({"finalizers": null})).await;
        lab.delete_node(node).await;
    }
    lab.start_coordinator("one").await;
    lab.roll_becomes("a b d").await;
    assert_eq!(lab.finding("Orphan", "").await.member_id, lab.hex("d"));

    // The binding is lost for good, so its later death removes nothing.
    lab.kill_node("d");
    lab.renewals(2).await;
    assert!(lab.settled().await.removals.is_empty());
    assert_eq!(lab.roll().await, "a b d");
}

#[tokio::test]
async fn members_with_unrelated_names_and_no_agents_are_never_removed() {
    let mut lab = Lab::bare(Setup::default()).await;
    lab.start_coordinator("one").await;
    for host in ["a", "b", "c"] {
        lab.create_node_at(&format!("server-{host}"), &lab.ip(host).to_string(), json!({CONTROL_PLANE: ""})).await;
        lab.finding("Orphan", &format!("server-{host}")).await;
    }
    lab.cli(&["remove", "server-c", "--yes"]).await.exits(4).says(&format!("--id {}", lab.hex("c")));
    lab.kill_member("c");
    for node in ["server-b", "server-c"] {
        lab.delete_node(node).await;
        lab.gone(node).await;
    }
    lab.renewals(2).await;
    assert!(lab.settled().await.removals.is_empty());
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn an_address_that_is_a_prefix_of_others_matches_only_itself() {
    let mut lab = Lab::start(Setup::default()).await;
    assert!(lab.ip("b").to_string().starts_with(&lab.ip("a").to_string()));
    lab.start_api("b").await;
    lab.delete_node("a").await;
    lab.gone("a").await;
    assert_eq!(lab.roll().await, "b c");
}

#[tokio::test]
async fn a_learner_that_starts_late_is_left_alone_and_then_bound() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.define_member("d", "d").await;
    let peers = lab.add_member("d", true).await;
    assert!(lab.finding("Orphan", "").await.message.contains("has never started"));
    lab.renewals(2).await;

    lab.spawn_member("d", &[&peers, "--initial-cluster-state=existing"]);
    lab.create_node("d").await;
    lab.start_agent("d", &[]).await;
    lab.bound("d").await;
    let status = lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
    assert!(status.members[3].learner && status.members[3].health() == Health::Healthy);
    assert_eq!(status.quorum.unwrap().voters, 3);

    lab.delete_node("d").await;
    lab.gone("d").await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn of_two_voters_the_leader_goes_and_the_survivor_restarts_alone() {
    let mut lab = Lab::start(Setup::voters(&["a", "b"])).await;
    lab.make_etcd_leader("b").await;
    lab.annotate("b", REMOVE, "true").await;
    lab.node_when("b", "is told", |node| node.annotations().contains_key(REMOVED)).await;
    lab.kill_member("b");
    lab.restart_member("a").await;
    lab.put("written", "alone").await;
    assert_eq!(lab.roll().await, "a");

    lab.annotate("a", REMOVE, "true").await;
    lab.event("a", "RemovalRefused", "last voter").await;
    lab.node_when("a", "has its request dropped", |node| {
        !node.annotations().contains_key(REMOVE) && has_finalizer(node)
    })
    .await;
    lab.cli(&["remove", "a", "--yes"]).await.exits(4).says("last voter");
    lab.delete_node("a").await;
    lab.held("a", "QuorumRisk").await;
}

#[tokio::test]
async fn two_requests_together_go_one_at_a_time() {
    let lab = Lab::start(Setup::default()).await;
    tokio::join!(lab.annotate("b", REMOVE, "true"), lab.annotate("c", REMOVE, "TRUE"));
    until("both have gone", async || {
        // Longer than an election, so only a loss of quorum can fail it.
        tokio::time::timeout(Duration::from_secs(20), lab.put("written", "throughout")).await.unwrap();
        lab.roll().await == "a"
    })
    .await;
    let status = lab.settled_when("both are closed", |status| status.history.len() == 2).await;
    // The history is in the order that the Nodes were seen to be patched.
    let mut remaining: Vec<_> = status.history.iter().map(|past| past.remaining.unwrap().voters).collect();
    remaining.sort_unstable();
    assert_eq!(remaining, [1, 2]);
}

#[tokio::test]
async fn etcds_refusal_is_retried_and_the_finalizer_stays_until_it_is_done() {
    let at_once = ["--dead-member-delay=0s", "--live-member-delay=0s", "--steady-delay=0s"];
    let mut lab = Lab::start(Setup::flags(&at_once)).await;
    // etcd does not count b until it has been connected for 5 seconds.
    lab.restart_member("b").await;
    lab.delete_node("c").await;
    lab.coordinators[&lab.leader().await].logs("unhealthy cluster").await;
    lab.kill_node("c");
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b", "the Node went before its member");
}

#[tokio::test]
async fn two_dead_of_five_both_go() {
    let mut lab = Lab::start(Setup::voters(&["a", "b", "c", "d", "e"])).await;
    for node in ["d", "e"] {
        lab.kill_node(node);
        lab.delete_node(node).await;
    }
    lab.gone("d").await;
    lab.gone("e").await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn a_member_removed_by_hand_frees_its_node_of_our_finalizer_only() {
    let lab = Lab::start(Setup::default()).await;
    lab.edit("c", json!({"finalizers": [FINALIZER, "example.com/other"]})).await;
    lab.remove_by_hand("c").await;
    lab.delete_node("c").await;
    assert_eq!(lab.node_when("c", "is freed", |node| !has_finalizer(node)).await.finalizers(), ["example.com/other"]);
    lab.cli(&["wait", "--removed", "c"]).await.ok();
}

#[tokio::test]
async fn the_annotation_protocol_is_k3ss_and_a_failover_repeats_none_of_it() {
    let mut lab = Lab::start(Setup::default()).await;
    let labels = lab.node("c").await.labels().clone();
    lab.annotate("c", REMOVE, "True").await;
    let told = lab.node_when("c", "is told", |node| node.annotations().contains_key(REMOVED)).await;
    assert_eq!(json!(told.annotations()), json!({REMOVE: "True", REMOVED: lab.members["c"].name}));
    assert!(told.finalizers().is_empty() && *told.labels() == labels);
    assert_eq!(lab.roll().await, "a b");

    lab.settled_when("it is closed", |status| status.removals.is_empty()).await;
    let (before, standby) = (footprint(&lab).await, lab.standby().await);
    lab.stop_coordinator(&lab.leader().await).await;
    lab.settled_when("the agents are back", |status| status.agents.len() == 3).await;
    assert_eq!(footprint(&lab).await, before);
    let log = lab.coordinators[&standby].log();
    // A standby probes the member that went until it next lists the members, and may find it stopped.
    let misses_the_removed = [
        format!("cannot reach etcd at https://{}:", lab.ip("c")),
        format!("cannot compare the members' hashes member={}", lab.hex("c")),
    ];
    let is_unexpected = |line: &str| line.contains("WARN") && !misses_the_removed.iter().any(|it| line.contains(it));
    assert!(!log.contains("did:") && !log.lines().any(is_unexpected), "{log}");

    lab.join("c").await;
    let rebound = lab.bound("c").await;
    assert_eq!(json!(rebound.annotations()), json!({NODE_NAME: lab.members["c"].name, NODE_ADDRESS: lab.ip("c")}));
    assert!(lab.settled().await.removals.is_empty());
}

#[tokio::test]
async fn keep_member_lets_the_node_go_and_remove_can_be_switched_off() {
    let lab = Lab::start(Setup::flags(&["--remove-annotation=false"])).await;
    lab.annotate("b", REMOVE, "true").await;
    lab.annotate("c", KEEP, "true").await;
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert_eq!(lab.finding("Orphan", "").await.member_id, lab.hex("c"));
    assert!(lab.settled().await.removals.is_empty());
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn a_first_member_that_never_started_goes_with_its_node() {
    let lab = Lab::start(Setup { never_started: vec!["c"], ..Setup::voters(&["a", "b"]) }).await;
    assert!(lab.listed().await.iter().any(|member| !member.name().is_empty() && member.client_urls().is_empty()));
    lab.create_node_at("c", &lab.ip("c").to_string(), json!({CONTROL_PLANE: ""})).await;
    lab.bound("c").await;
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

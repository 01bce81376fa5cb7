//! Which member belongs to which Node, and the marks that say so.

use std::{fs, net::TcpListener};

use kube::ResourceExt;
use muster_lab::{api::has_finalizer, *};
use serde_json::json;

#[tokio::test]
async fn the_agent_coordinator_node_and_name_file_may_come_in_that_order() {
    let mut lab = Lab::bare(Setup::voters(&["a"])).await;
    fs::remove_dir_all(lab.path("a")).unwrap();
    lab.start_agent("a", &[&format!("--etcd-address={}", lab.ip("a"))]).await;
    lab.agents["a"].logs("cannot report to the coordinator").await;
    lab.start_coordinator("two").await;
    lab.agents["a"].logs("reported").await;
    lab.create_node("a").await;
    lab.finding("Orphan", "a").await;
    assert!(lab.node("a").await.labels().is_empty());

    write(lab.path("a/db/etcd/name"), format!("\u{feff} \"{}\" \r\n", lab.members["a"].name));
    let node = lab.bound("a").await;
    assert_eq!(json!(node.labels()), json!({ETCD_LABEL: "true"}), "an unknown role leaves the other labels alone");

    // A file that goes bad changes nothing.
    write(lab.path("a/db/etcd/name"), "two words\x1b[2J");
    lab.agents["a"].logs(r#"etcd name "two words\u001b[2J" is not valid"#).await;
    assert_eq!(lab.settled().await.agents[0].etcd_name, lab.members["a"].name);
    assert_eq!(lab.agents["a"].log().matches("cannot report").count(), 1, "retries are quiet");
}

#[tokio::test]
async fn one_report_corrects_a_role_or_a_name() {
    let mut lab = Lab::start(Setup::default().without_etcds_own_check()).await;
    lab.start_agent("b", &["--role=etcd-only"]).await;
    lab.node_when("b", "is etcd-only", |node| json!(node.labels()) == json!({ETCD_LABEL: "true"})).await;
    lab.list_becomes(ENDPOINTS, &[lab.ip("a"), lab.ip("c")]).await;

    lab.remove_by_hand("c").await;
    lab.join("c").await;
    let c = lab.bound("c").await;
    assert_eq!(json!(c.annotations()), json!({NODE_NAME: lab.members["c"].name, NODE_ADDRESS: lab.ip("c")}));

    lab.annotate("c", "k3s.io/node-args", r#"["server","--disable-apiserver"]"#).await;
    lab.node_when("c", "is etcd-only", |node| !node.labels().contains_key(CONTROL_PLANE)).await;
    lab.list_becomes(ENDPOINTS, &[lab.ip("a")]).await;
}

#[tokio::test]
async fn outside_edits_are_repaired_and_all_else_is_left() {
    let mut lab =
        Lab::bare(Setup { flags: vec!["--master-label=false", "--program=rke2"], ..Setup::voters(&["a"]) }).await;
    lab.create_node_at("a", &lab.ip("a").to_string(), json!({CONTROL_PLANE: "", "team": "x"})).await;
    lab.start_coordinator("one").await;
    lab.start_agent("a", &["--role=control-plane"]).await;
    let right = lab.node_when("a", "is bound", has_finalizer).await;
    assert_eq!(json!(right.labels()), json!({CONTROL_PLANE: "", "team": "x", ETCD_LABEL: "true"}));
    assert_eq!(right.annotations()["etcd.rke2.cattle.io/node-name"], lab.members["a"].name);
    lab.list_becomes("rke2/apiaddresses", &[format!("{}:{}", api::ADVERTISED, api::PORT)]).await;

    let wrong = json!({"etcd.rke2.cattle.io/node-name": "other", "etcd.rke2.cattle.io/node-address": null});
    lab.edit("a", json!({"labels": {ETCD_LABEL: "no"}, "annotations": wrong, "finalizers": ["example.com/other"]}))
        .await;
    let repaired = lab.node_when("a", "is repaired", has_finalizer).await;
    assert_eq!((repaired.labels(), repaired.annotations()), (right.labels(), right.annotations()));
    assert!(repaired.finalizers().contains(&"example.com/other".to_owned()));
}

#[tokio::test]
async fn ipv6_spellings_and_host_names_match() {
    let mut lab = Lab::start(Setup::voters(&["a"]).without_etcds_own_check()).await;
    for (node, listen, host, reported) in
        [("b", "[::1]:0", "[::1]", "0:0:0:0:0:0:0:0001"), ("c", "127.0.0.1:0", "localhost", "127.0.0.1")]
    {
        lab.define_member(node, node).await;
        let member = lab.members.get_mut(node).unwrap();
        member.peer_listen = TcpListener::bind(listen).unwrap().local_addr().unwrap();
        member.peer_url = format!("http://{host}:{}", member.peer_listen.port());
        let ip = member.peer_listen.ip();
        lab.join_as_defined(node).await;
        lab.create_node_at(node, &ip.to_string(), json!({})).await;
        lab.start_agent(node, &[&format!("--etcd-address={reported}")]).await;
        lab.bound(node).await;
    }
    assert_eq!(lab.node("b").await.annotations()[NODE_ADDRESS], "::1");
}

#[tokio::test]
async fn a_node_that_died_before_the_install_is_adopted() {
    let mut lab = Lab::bare(Setup::default()).await;
    lab.kill_member("c");
    lab.create_node_at("c", &lab.ip("c").to_string(), json!({CONTROL_PLANE: ""})).await;
    // Without a role label, the same name and address prove nothing.
    lab.create_node("b").await;
    lab.start_coordinator("one").await;
    lab.bound("c").await;
    lab.finding("Orphan", "b").await;
    lab.delete_node("b").await;
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn a_worker_cannot_claim_a_member_or_a_role() {
    let mut lab = Lab::start(Setup::default()).await;
    let (name, address) = (lab.members["c"].name.clone(), lab.ip("c"));
    lab.create_node("liar").await;
    lab.start_agent(
        "liar",
        &["--role=control-plane", &format!("--etcd-name={name}"), &format!("--etcd-address={address}")],
    )
    .await;
    lab.finding("Unbound", "liar").await;
    lab.edit(
        "liar",
        json!({"annotations": {NODE_NAME: name, NODE_ADDRESS: address, REMOVE: "true"}, "finalizers": [FINALIZER]}),
    )
    .await;
    let liar = lab.node_when("liar", "loses the finalizer", |node| !has_finalizer(node)).await;
    assert!(liar.labels().is_empty());
    lab.delete_node("liar").await;
    lab.gone("liar").await;
    assert!(lab.settled().await.removals.is_empty());
    assert_eq!(lab.roll().await, "a b c");
    lab.list_becomes(ENDPOINTS, &[lab.ip("a"), lab.ip("b"), address]).await;
}

/// A kubelet cannot set a role label, and without one the chart gives the new Node no agent.
async fn with_c_renamed() -> Lab {
    let mut lab = Lab::start(Setup::default()).await;
    lab.agents.remove("c");
    lab.create_node_at("renamed", &lab.ip("c").to_string(), json!({})).await;
    lab
}

async fn a_rename_moves_the_binding(fails_over: bool) {
    let mut lab = with_c_renamed().await;
    lab.start_agent("renamed", &[&flag("data-dir", lab.path("c"))]).await;
    assert!(lab.finding("Conflict", "renamed").await.message.contains("bound to Node c"));
    assert!(!has_finalizer(&lab.node("renamed").await));

    if fails_over {
        lab.agents.remove("renamed");
        lab.stop_coordinator(&lab.leader().await).await;
    }
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b c");
    lab.node_when("renamed", "is bound", has_finalizer).await;
    assert!(lab.settled().await.removals.is_empty());
}

#[tokio::test]
async fn the_first_binding_stands_until_a_rename_moves_it() {
    a_rename_moves_the_binding(false).await;
}

#[tokio::test]
async fn a_new_leader_knows_of_a_rename_before_the_agent_is_back() {
    a_rename_moves_the_binding(true).await;
}

#[tokio::test]
async fn a_renamed_node_with_no_agent_yet_holds_the_old_ones_deletion() {
    let mut lab = with_c_renamed().await;
    lab.delete_node("c").await;
    let hold = lab.held("c", "OtherNode").await;
    lab.renewals(2).await;
    assert_eq!(lab.roll().await, "a b c");

    let label = hold.remedy.lines().find_map(|line| line.strip_prefix("$ kubectl label ")).unwrap();
    lab.kubectl(&["label"].into_iter().chain(label.split(' ')).collect::<Vec<_>>()).await.ok();
    lab.start_agent("renamed", &[&flag("data-dir", lab.path("c"))]).await;
    lab.gone("c").await;
    lab.node_when("renamed", "is bound", has_finalizer).await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn a_rename_survives_a_reboot() {
    let mut lab = with_c_renamed().await;
    lab.start_agent("renamed", &[&flag("data-dir", lab.path("c"))]).await;
    lab.finding("Conflict", "renamed").await;

    lab.agents.remove("renamed");
    lab.kill_member("c");
    lab.delete_node("c").await;
    lab.held("c", "OtherNode").await;
    lab.renewals(1).await;
    lab.restart_member("c").await;
    lab.gone("c").await;
    lab.node_when("renamed", "is bound", has_finalizer).await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn an_annotation_from_before_the_binding_counts_only_if_the_node_names_that_member() {
    let mut lab = Lab::bare(Setup::default()).await;
    for node in ["a", "b", "c"] {
        lab.create_node(node).await;
        lab.start_agent(node, &["--role=control-plane"]).await;
    }
    lab.annotate("b", REMOVE, "true").await;
    // As k3s leaves it.
    lab.edit("c", json!({"annotations": {REMOVE: "true", NODE_NAME: lab.members["c"].name}})).await;
    lab.start_coordinator("one").await;
    lab.node_when("b", "loses it", |node| has_finalizer(node) && !node.annotations().contains_key(REMOVE)).await;
    lab.event("b", "RemovalRefused", "older than the binding").await;
    lab.roll_becomes("a b").await;
    lab.settled_when("nothing is pending", |status| status.removals.is_empty()).await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn a_member_that_moved_is_reported_and_still_goes_with_its_node() {
    let mut lab = Lab::start(Setup::default()).await;
    let (old, new) = (lab.members["c"].peer_url.clone(), lab.ip("elsewhere"));
    lab.move_member("c", "elsewhere").await;
    lab.spawn_member("c", &[]);

    let drift = lab.finding("AddressDrift", "c").await;
    assert!(drift.message.contains(&old) && drift.message.contains(&new.to_string()), "{drift:?}");
    assert!(drift.remedy.ends_with("$ kubectl muster update-address c"));
    lab.seen_healthy("c", true).await;
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

//! Observe mode, and uninstalling.

use kube::ResourceExt;
use muster_lab::{api::has_finalizer, *};

use crate::leadership::footprint;

#[tokio::test]
async fn observe_mode_writes_nothing_and_shows_what_enforce_would_do() {
    let mut lab = Lab::bare(Setup::flags(&["--mode=observe"])).await;
    for node in ["a", "b", "c"] {
        lab.create_node(node).await;
        lab.start_agent(node, &["--role=control-plane"]).await;
    }
    lab.edit("c", serde_json::json!({"annotations": {REMOVE: "true", NODE_NAME: lab.members["c"].name}})).await;
    let before = footprint(&lab).await;
    lab.start_coordinator("one").await;
    for action in
        ["patch Node a: etcd=true".to_owned(), "set apiaddresses".to_owned(), format!("remove member {}", lab.hex("c"))]
    {
        lab.status_when(&action, |status| status.planned.iter().any(|planned| planned.starts_with(&action))).await;
    }
    lab.cli(&["status"]).await.says("Enforce mode would now:");
    lab.cli(&["remove", "b", "--yes"]).await.exits(4).says("observe mode");
    lab.renewals(2).await;
    assert_eq!(footprint(&lab).await, before);
    assert!(lab.keys("muster/").await.is_empty());
    assert_eq!(lab.kubectl(&["get", "events", "--field-selector=source=muster", "-o=name"]).await.ok(), "");
    assert_eq!(lab.roll().await, "a b c");

    let [ca, cert, key] = lab.cluster_ca.issue("admin", &[]).flags("etcd");
    lab.cli(&["status", "--direct", &format!("--etcd-endpoints={}", lab.client_url("a")), &ca, &cert, &key]).await.ok();
    lab.kill_node("b");
    lab.shown_as("b", "HEALTH_SILENT", "LIFE_DEAD").await;
    let printed = shown::joined(&lab.cli(&["status"]).await.exits(3).says("silent yes"));
    assert!(!printed.contains("removes its member"), "{printed}");
}

#[tokio::test]
async fn release_mode_strips_finalizers_and_records_and_removes_no_member() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.stop_coordinators().await;
    lab.delete_node("c").await;
    lab.start_coordinator_with("one", &["--mode=observe"]).await;
    lab.status_when("it warns", |status| status.findings.iter().any(|finding| finding.kind == "LeftoverFinalizer"))
        .await;

    for _ in 0..2 {
        lab.start_coordinator_with("one", &["--mode=release"]).await;
        lab.settled().await;
        lab.gone("c").await;
        assert!(lab.keys("muster/v1/records/").await.is_empty());
    }
    assert!(lab.node("a").await.labels().contains_key(ETCD_LABEL));
    lab.kubectl(&["delete", "nodes", "--all", "--timeout=60s"]).await.ok();
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn after_two_uninstalls_no_deletion_hangs() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.create_node("worker").await;
    lab.cli(&["release", "--timeout=3s"]).await.exits(4).says("still enforcing");
    lab.coordinators.clear();
    assert_eq!(lab.cli(&["release", "--dry-run", "-o=json"]).await.json()["nodes"], serde_json::json!(["a", "b", "c"]));
    assert!(has_finalizer(&lab.node("a").await));

    let by_hand = runbook_command("kubectl patch node").replace("NODE", "a");
    Output::of(
        process::tool("sh")
            .env("KUBECONFIG", lab.kubeconfig("admin"))
            .env("HOME", lab.path("home"))
            .args(["-c", &by_hand]),
    )
    .await
    .ok();
    assert!(!has_finalizer(&lab.node("a").await));

    let manifests = repository().join("deploy/manifests/kubeadm");
    for outcome in ["node/c released", "No Node has"] {
        lab.kubectl(&["delete", "-k", manifests.to_str().unwrap(), "--wait=false", "--ignore-not-found"]).await.ok();
        lab.cli(&["release"]).await.exits(0).says(outcome);
        // The lab has no controller to empty the namespace.
        lab.kubectl(&["delete", "leases", "--all", "-n", NAMESPACE]).await.ok();
    }
    lab.kubectl(&["delete", "nodes", "--all", "--timeout=60s"]).await.ok();
    assert_eq!(lab.roll().await, "a b c");
}

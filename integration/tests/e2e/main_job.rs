//! The main job, from report to removal.

use kube::ResourceExt;
use muster_lab::{api::has_finalizer, *};
use serde_json::json;

async fn reports_become_labels_and_keys_and_a_deleted_node_takes_its_member(etcd: &'static str) {
    let mut lab = Lab::start(Setup { etcd, ..Setup::default() }).await;
    lab.start_agent("c", &["--role=etcd-only"]).await;
    lab.create_node("worker").await;
    lab.start_agent("worker", &["--role=worker"]).await;

    let a = lab.node("a").await;
    assert_eq!(json!(a.labels()), json!({ETCD_LABEL: "true", CONTROL_PLANE: "true", MASTER: "true"}));
    assert_eq!(json!(a.annotations()), json!({NODE_NAME: lab.members["a"].name, NODE_ADDRESS: lab.ip("a")}));
    let c = lab.node_when("c", "is etcd-only", |node| json!(node.labels()) == json!({ETCD_LABEL: "true"})).await;
    assert!(has_finalizer(&c));
    lab.list_becomes(API_ADDRESSES, &[format!("{}:{}", api::ADVERTISED, api::PORT)]).await;
    lab.list_becomes(ENDPOINTS, &[lab.ip("a"), lab.ip("b")]).await;
    lab.settled_when("all four report", |status| status.agents.len() == 4).await;
    let worker = lab.node("worker").await;
    assert!(worker.labels().is_empty() && worker.annotations().is_empty() && worker.finalizers().is_empty());

    // A member that was slow to answer while the lab started is not counted on for a while.
    lab.settled_when("a voter can be spared", |status| status.summary.ends_with("can lose 1 more")).await;
    for replica in ["one", "two"] {
        let output =
            lab.grpcurl(replica, &lab.operator_files().await, "", "muster.v1.Cluster/GetStatus").await.exits(0);
        let status = &output.json()["status"];
        assert!(status["summary"].as_str().unwrap().starts_with("HEALTHY: 3 of 3 voters healthy"), "{status}");
        assert_eq!(status["leader"]["identity"], lab.leader().await);
        assert_eq!(status["members"][1]["id"], lab.hex("b"));
        assert_eq!(status["members"][1]["node"], "b");
        assert!(status["members"][1]["version"].as_str().unwrap().starts_with(&etcd["etcd-".len()..]));
        assert_eq!(status["controlplaneEndpoints"], json!([lab.ip("a"), lab.ip("b")]));
    }

    lab.kill_node("b");
    lab.kubectl(&["delete", "node", "b"]).await.is_quiet();
    assert_eq!(lab.roll().await, "a c");
    lab.list_becomes(ENDPOINTS, &[lab.ip("a")]).await;
    lab.event("b", "MemberBound", &lab.hex("b")).await;
    lab.event("b", "MemberRemoved", "NodeDeleted").await;
    let log = lab.coordinators[&lab.leader().await].log();
    let lines: Vec<&str> = log.lines().filter(|line| line.contains("member removed")).collect();
    assert_eq!(lines.len(), 1, "{log}");
    assert!(
        lines[0].ends_with(r#"node="b" trigger="NodeDeleted" requester="none" voters=2 healthy=2 needed=2"#),
        "{log}"
    );

    // The live leader goes too, by way of a transfer.
    lab.make_etcd_leader("c").await;
    lab.delete_node("c").await;
    lab.held("c", "MassDeletion").await;
    lab.cli(&["remove", "c", "--yes"]).await.ok();
    assert_eq!(lab.roll().await, "a");
    lab.coordinators[&lab.leader().await].logs("did: move etcd's leadership").await;
    lab.stop_coordinators().await;
}

#[tokio::test]
async fn on_etcd_3_4() {
    reports_become_labels_and_keys_and_a_deleted_node_takes_its_member("etcd-3.4").await;
}

#[tokio::test]
async fn on_etcd_3_5() {
    reports_become_labels_and_keys_and_a_deleted_node_takes_its_member("etcd-3.5").await;
}

#[tokio::test]
async fn the_demo_runs_to_its_end_and_cleans_up() {
    let tour = Output::of(&mut process::built("demo")).await.exits(0).says("NOSPACE").says("VERIFIED");
    let tour = tour.says("MemberAlive").says("QuorumRisk").says("s left").says("HEALTHY: 2 of 2").says("has had 3");
    let certificate = tour.stdout.split_whitespace().find(|word| word.ends_with("/me/ca.crt")).unwrap();
    assert!(!std::path::Path::new(certificate).ancestors().nth(2).unwrap().exists());
}

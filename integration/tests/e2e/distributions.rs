//! Where k3s, RKE2, kubespray or a hand-made manifest differ from plain kubeadm.

use kube::ResourceExt;
use muster_lab::{api::has_finalizer, etcd::CLIENT_PORT, *};
use muster_proto::v1::Verdict;
use serde_json::json;

#[tokio::test]
async fn a_server_without_etcd_is_no_finding_and_a_blind_agent_is() {
    let mut lab = Lab::start(Setup::voters(&["a"])).await;
    for node in ["b", "c"] {
        lab.create_node_at(node, &lab.ip(node).to_string(), json!({CONTROL_PLANE: "true"})).await;
    }
    lab.start_agent("b", &["--etcd-name=b-0123abcd", &format!("--etcd-address={}", lab.ip("b"))]).await;
    lab.finding("NotMember", "b").await;
    lab.edit("b", json!({"annotations": {"k3s.io/node-args": r#"["server","--disable-etcd"]"#}})).await;
    lab.settled_when("it is healthy", |status| status.verdict() == Verdict::Healthy).await;

    let pod = "spec: {containers: [{command: [sh, -c, 'etcd --name=$(hostname)']}]}";
    write(lab.path("host/etc/kubernetes/manifests/etcd.yaml"), pod);
    lab.start_agent("c", &[&flag("host-root", lab.path("host"))]).await;
    lab.agents["c"].logs("cannot see etcd's settings").await;
    lab.finding("OutOfSight", "c").await;
    lab.cli(&["status"]).await.exits(3).says("--name is known only when the Pod runs").says("--etcd-name");
}

#[tokio::test]
async fn a_member_that_is_renamed_in_place_keeps_its_node() {
    let mut lab = Lab::start(Setup::default()).await;
    // The agent goes on with the old name, as it does when kubespray replaces the file that it has mounted.
    let (old, address) = (lab.members["c"].name.clone(), lab.ip("c"));
    lab.start_agent("c", &[&format!("--etcd-name={old}"), &format!("--etcd-address={address}")]).await;
    lab.kill_member("c");
    lab.members.get_mut("c").unwrap().name = "etcd2".to_owned();
    lab.restart_member("c").await;
    let is_renamed = |name: Option<&String>| name.is_some_and(|name| name == "etcd2");
    assert!(has_finalizer(
        &lab.node_when("c", "is renamed", |node| is_renamed(node.annotations().get(NODE_NAME))).await
    ));
    lab.settled_when("it is healthy", |status| status.verdict() == Verdict::Healthy).await;
    lab.kill_node("c");
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn etcd_is_found_at_an_address_that_only_the_agent_knows() {
    let mut lab = Lab::bare(Setup::voters(&["a"])).await;
    lab.create_node_at("a", &lab.ip("front").to_string(), json!({CONTROL_PLANE: ""})).await;
    let on_own_node = format!("--etcd-endpoints=https://{}", lab.address("front", CLIENT_PORT));
    for name in ["one", "two"] {
        lab.start_coordinator_with(name, &[&on_own_node]).await;
    }
    lab.start_agent("a", &[]).await;
    lab.bound("a").await;
    let standby = lab.standby().await;
    until("the standby finds it too", async || lab.metric(&standby, "muster_etcd_quorum").await == Some(1.0)).await;

    let page = lab.kubectl(&["get", "--raw=/metrics"]).await.ok();
    let flow = [r#"flow_schema="muster-leader-election""#, r#"priority_level="leader-election""#];
    assert!(muster::total(&page, "apiserver_flowcontrol_dispatched_requests_total", &flow) > 0.0);
}

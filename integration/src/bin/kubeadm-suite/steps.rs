//! What the suite's cases wait for and do again and again.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use muster_lab::{
    ETCD_LABEL, NAMESPACE, NODE_ADDRESS, NODE_NAME, Output, Process, api::has_finalizer, repository,
    shown::printed_command, wait,
};
use serde_json::Value;

use crate::cluster::{Cluster, PATIENCE, name};

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait::within(PATIENCE, what, async || {
        // Each look starts a program or a connection, and the cluster needs the cores.
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        holds().await.then_some(())
    })
    .await;
}

/// The member that each agent has found.
pub fn claims(status: &Value) -> Vec<String> {
    let claim = |agent: &Value| ["etcdName", "etcdAddress"].map(|field| agent[field].as_str().unwrap()).join(" ");
    status["agents"].as_array().unwrap().iter().map(claim).collect()
}

pub async fn bound(cluster: &Cluster, number: u8) {
    until(&format!("n{number} is bound"), async || cluster.node(number).await.is_some_and(|node| has_finalizer(&node)))
        .await;
    let node = cluster.node(number).await.unwrap();
    assert_eq!(node.labels()[ETCD_LABEL], "true");
    assert_eq!(
        (&node.annotations()[NODE_NAME], &node.annotations()[NODE_ADDRESS]),
        (&name(number), &cluster.address(number))
    );
}

pub async fn start_deleting(cluster: &Cluster, number: u8) {
    until("the deletion is taken", async || {
        cluster.run("kubectl", &["delete", "node", &name(number), "--wait=false", "--ignore-not-found"]).await.code == 0
    })
    .await;
}

/// For a Node whose member is dead or has gone. Where status offers to end the wait, its command is pasted.
pub async fn delete(cluster: &Cluster, number: u8, left: &str) {
    start_deleting(cluster, number).await;
    until("the Node is gone", async || {
        let status = cluster.run("kubectl", &["muster", "status"]).await;
        let offered = printed_command(&status, &format!("kubectl muster remove {}", name(number)));
        if let Some(command) = offered.filter(|_| status.stdout.contains("rebooting")) {
            cluster.run("sh", &["-c", &format!("{command} --yes")]).await;
        }
        let found = cluster.run("kubectl", &["get", "node", &name(number), "--ignore-not-found"]).await;
        found.code == 0 && found.stdout.is_empty()
    })
    .await;
    assert_eq!(cluster.members().await, left);
}

/// By the runbook: the machine is off, and so its Node is not Ready.
pub async fn delete_quietly(cluster: &Cluster, number: u8, left: &str) {
    let is_lost = ["wait", "node", &name(number), "--for=condition=Ready=Unknown", "--timeout=3m"];
    cluster.run("kubectl", &is_lost).await.ok();
    cluster.run("kubectl", &["delete", "node", &name(number), "--wait=false"]).await.is_quiet();
    delete(cluster, number, left).await;
}

pub async fn rejoin(cluster: &mut Cluster, number: u8) {
    cluster.join(number).await;
    bound(cluster, number).await;
    healthy(cluster).await;
}

pub async fn healthy(cluster: &Cluster) -> Value {
    healthy_with(cluster, 3).await
}

/// That many voters, as many agents that have read kubeadm's files, as many recorders, every coordinator ready, and no Pod waiting.
pub async fn healthy_with(cluster: &Cluster, voters: u8) -> Value {
    let expected: Vec<String> =
        (1..=voters).map(|number| format!("{} {}", name(number), cluster.address(number))).collect();
    until("all is well", async || {
        let mut pods = cluster.pods().await;
        pods.retain(|pod| !pod.name_any().starts_with("muster-guard") || !is_running(pod));
        let replicas = ["-n", NAMESPACE, "get", "deployment", "muster-coordinator", "-o=jsonpath={.spec.replicas}"];
        let Ok(replicas) = cluster.run("kubectl", &replicas).await.stdout.parse::<usize>() else { return false };
        let status = cluster.run("kubectl", &["muster", "status", "-o=json"]).await;
        pods.len() == 2 * expected.len() + replicas
            && pods.iter().all(is_running)
            && status.code == 0
            && claims(&status.json()) == expected
    })
    .await;
    assert_eq!(cluster.members().await, (1..=voters).map(name).collect::<Vec<_>>().join(" "));
    cluster.run("kubectl", &["muster", "status", "-o=json"]).await.json()
}

fn is_running(pod: &Pod) -> bool {
    pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten()).any(|container| container.ready)
}

/// Waits until the coordinators run on this many different nodes.
pub async fn spread_over(cluster: &Cluster, nodes: usize) {
    until(&format!("the coordinators are on {nodes} nodes"), async || {
        let running = cluster.coordinators().await.into_iter().filter(is_running);
        running.filter_map(|pod| pod.spec?.node_name).collect::<BTreeSet<_>>().len() == nodes
    })
    .await;
}

pub async fn helm(cluster: &Cluster, args: &[&str]) -> Output {
    let chart = repository().join("deploy/chart");
    cluster.run("helm", &[args, &["muster", chart.to_str().unwrap(), "--namespace", NAMESPACE]].concat()).await.exits(0)
}

pub async fn uninstall(cluster: &Cluster, nodes: &[u8]) -> Output {
    let printed = cluster.run("helm", &["uninstall", "muster", "--namespace", NAMESPACE]).await.exits(0);
    for &number in nodes {
        assert!(!has_finalizer(&cluster.node(number).await.unwrap()));
    }
    printed
}

/// The command, with a `systemctl` on its PATH. kubeadm must not find one, or it would use it for much else.
pub fn with_systemd<'a>(command: &[&'a str]) -> Vec<&'a str> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/kubeadm/systemd");
    [&["sh", "-c", r#"PATH=$0:$PATH exec "$@""#, folder], command].concat()
}

pub fn muster<'a>(words: &[&'a str]) -> Vec<&'a str> {
    with_systemd(&[&["kubectl", "muster"], words].concat())
}

/// Waits until a command has said this.
pub async fn reaches(process: &mut Process, step: &str) {
    let look = async || {
        let is_running = process.is_running();
        let has_reached = process.log().contains(step);
        assert!(has_reached || is_running, "it ended before `{step}`:\n{}", process.log());
        has_reached.then_some(())
    };
    wait::within(PATIENCE, step, look).await;
}

pub async fn a_deployment_gets_its_pods(cluster: &Cluster, name: &str) {
    cluster.run("kubectl", &["create", "deployment", name, "--image=localhost/pause:1", "--replicas=2"]).await.ok();
    let anywhere =
        r#"{"spec":{"template":{"spec":{"tolerations":[{"key":"node-role.kubernetes.io/control-plane"}]}}}}"#;
    cluster.run("kubectl", &["patch", "deployment", name, "-p", anywhere]).await.ok();
    cluster.run("kubectl", &["rollout", "status", "deployment", name, "--timeout=3m"]).await.ok();
    cluster.run("kubectl", &["delete", "deployment", name]).await.ok();
}

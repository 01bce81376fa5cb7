//! What the suite's cases wait for and do again and again.

use kube::ResourceExt;
use muster_lab::{ETCD_LABEL, NAMESPACE, NODE_ADDRESS, NODE_NAME, Output, api::has_finalizer, repository, wait};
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

pub async fn delete(cluster: &Cluster, number: u8, left: &str) {
    until("the deletion is taken", async || {
        cluster.run("kubectl", &["delete", "node", &name(number), "--wait=false", "--ignore-not-found"]).await.code == 0
    })
    .await;
    cluster.run("kubectl", &["muster", "wait", "--removed", &name(number), "--timeout=3m"]).await.ok();
    until("the Node is gone", async || cluster.node(number).await.is_none()).await;
    assert_eq!(cluster.members().await, left);
}

/// By the runbook: the machine is off, and so its Node is not Ready.
pub async fn delete_quietly(cluster: &Cluster, number: u8) {
    let is_lost = ["wait", "node", &name(number), "--for=condition=Ready=Unknown", "--timeout=3m"];
    cluster.run("kubectl", &is_lost).await.ok();
    cluster.run("kubectl", &["delete", "node", &name(number), "--timeout=3m"]).await.is_quiet();
}

pub async fn rejoin(cluster: &mut Cluster, number: u8) {
    cluster.join(number).await;
    bound(cluster, number).await;
    healthy(cluster).await;
}

/// Three voters, three agents that have read kubeadm's files, and every coordinator ready.
pub async fn healthy(cluster: &Cluster) -> Value {
    until("all is well", async || {
        let mut pods = cluster.pods().await;
        pods.retain(|pod| !pod.name_any().starts_with("muster-guard"));
        let replicas = ["-n", NAMESPACE, "get", "deployment", "muster-coordinator", "-o=jsonpath={.spec.replicas}"];
        let Ok(replicas) = cluster.run("kubectl", &replicas).await.stdout.parse::<usize>() else { return false };
        let is_ready = |pod: &&k8s_openapi::api::core::v1::Pod| {
            pod.status
                .iter()
                .flat_map(|status| status.container_statuses.iter().flatten())
                .any(|container| container.ready)
        };
        let status = cluster.run("kubectl", &["muster", "status", "-o=json"]).await;
        pods.len() == 3 + replicas
            && pods.iter().filter(is_ready).count() == 3 + replicas
            && status.code == 0
            && claims(&status.json()) == [1, 2, 3].map(|number| format!("{} {}", name(number), cluster.address(number)))
    })
    .await;
    assert_eq!(cluster.members().await, "n1 n2 n3");
    cluster.run("kubectl", &["muster", "status", "-o=json"]).await.json()
}

pub async fn helm(cluster: &Cluster, args: &[&str]) -> Output {
    let chart = repository().join("deploy/chart");
    // On the 31st of February, so that no case depends on the time of day.
    let rest = ["muster", chart.to_str().unwrap(), "--namespace", NAMESPACE, "--set=snapshots.schedule=0 0 31 2 *"];
    cluster.run("helm", &[args, &rest].concat()).await.exits(0)
}

/// The command, with a `systemctl` on its PATH. kubeadm must not find one, or it would use it for much else.
pub fn with_systemd<'a>(command: &[&'a str]) -> Vec<&'a str> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/kubeadm/systemd");
    [&["sh", "-c", r#"PATH=$0:$PATH exec "$@""#, folder], command].concat()
}

//! What an install with no values does.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use muster_lab::{NAMESPACE, prometheus::Prometheus, runbook_command, wait};
use serde_json::Value;

use crate::{
    cluster::{Cluster, PATIENCE, name},
    steps::{bound, healthy, healthy_with, helm, spread_over, start_deleting, uninstall, until, with_systemd},
};

const DEAD_MEMBER_DELAY: Duration = Duration::from_mins(5);

/// The cases that are too long for every change.
pub async fn run(cluster: &mut Cluster, passed: impl Fn(&str)) {
    for voters in 1..=5 {
        if voters > 1 {
            cluster.join(voters).await;
            is_right(cluster, voters).await;
            passed(&format!("n{voters} joins, and the coordinators spread by themselves"));
        }
        if voters == 4 {
            continue;
        }
        if voters > 1 {
            forget_the_install(cluster).await;
        }
        let seconds = install(cluster).await.as_secs_f64();
        is_right(cluster, voters).await;
        passed(&format!(
            "a new install on {voters}: a snapshot in {seconds:.0} s, healthy, no Pod pending and no alert"
        ));
    }

    cluster.power_off(5).await;
    start_deleting(cluster, 5).await;
    let has_gone = async || {
        tokio::time::sleep(Duration::from_secs(5)).await;
        (cluster.members().await == "n1 n2 n3 n4").then_some(())
    };
    wait::within(DEAD_MEMBER_DELAY + PATIENCE, "the dead member goes", has_gone).await;
    is_right(cluster, 4).await;
    passed("n5 loses power and is deleted, and its member goes with nobody's help");
}

/// Its records and its Lease too, so that the next install is a first one.
async fn forget_the_install(cluster: &Cluster) {
    helm(cluster, &["upgrade", "--set=mode=release", "--wait"]).await;
    until("the records have gone", async || {
        cluster.etcdctl(&["get", "muster/v1/records/cluster"]).await.ok().is_empty()
    })
    .await;
    uninstall(cluster, &[1]).await;
    cluster.run("kubectl", &["delete", "namespace", NAMESPACE, "--timeout=3m"]).await.ok();
}

/// Returns the time until status showed a snapshot.
pub async fn install(cluster: &Cluster) -> Duration {
    let began = Instant::now();
    helm(cluster, &["install", "--create-namespace"]).await.is_quiet();
    until("a snapshot is saved", async || status(cluster).await["lastSnapshot"].is_object()).await;
    let took = began.elapsed();
    let saved = status(cluster).await["lastSnapshot"].clone();
    let host: u8 = saved["node"].as_str().unwrap()[1..].parse().unwrap();
    cluster.on(host, &["kubectl-muster", "snapshot", "verify", saved["place"].as_str().unwrap()]).await.ok();
    took
}

/// It is healthy, its coordinators are as far apart as they can be, and no alert's condition holds.
pub async fn is_right(cluster: &Cluster, voters: u8) {
    spread_over(cluster, voters.min(3).into()).await;
    healthy_with(cluster, voters).await;
    let addresses = cluster.coordinators().await.into_iter().filter_map(|pod| pod.status?.pod_ip);
    let targets: Vec<SocketAddr> = addresses.map(|address| SocketAddr::new(address.parse().unwrap(), 9442)).collect();
    let folder = cluster.dir.path().join(format!("prometheus-{:08x}", fastrand::u32(..)));
    Prometheus::start(([127, 0, 0, 1], 29_090).into(), &folder, &targets).await.is_quiet().await;
}

pub async fn a_live_member_outlasts_its_node(cluster: &Cluster, number: u8) {
    start_deleting(cluster, number).await;
    take_back(cluster, number).await;
}

pub async fn a_rebooting_member_outlasts_its_node(cluster: &Cluster, number: u8) {
    cluster.cut_power(number).await;
    start_deleting(cluster, number).await;
    until("10 s of the delay have passed", async || {
        status(cluster).await["removals"][0]["secondsLeft"].as_u64().is_some_and(|left| (1..290).contains(&left))
    })
    .await;
    cluster.restore_power(number).await;
    take_back(cluster, number).await;
}

/// By the runbook. The member must be the one that it was.
async fn take_back(cluster: &Cluster, number: u8) {
    let held = async || {
        let removal = status(cluster).await["removals"][0].clone();
        removal["holds"].to_string().contains("MemberAlive").then(|| removal["memberId"].clone())
    };
    let member = wait::within(PATIENCE, "the removal is held", held).await;
    until("it is kept", async || cluster.run("kubectl", &["muster", "keep", &name(number)]).await.code == 0).await;
    until("the Node is gone", async || cluster.node(number).await.is_none()).await;
    let paste = async |start: &str| {
        let command = runbook_command(start).replace("cp-2", &name(number));
        cluster.on(number, &with_systemd(&["sh", "-c", &command])).await.ok();
    };
    paste("systemctl restart kubelet").await;
    paste("kubeadm init phase mark-control-plane --node-name cp-2").await;
    bound(cluster, number).await;
    assert_eq!(healthy(cluster).await["members"][usize::from(number) - 1]["id"], member);
}

/// Null if no coordinator answers.
async fn status(cluster: &Cluster) -> Value {
    // Each look starts a program, and the cluster needs the cores.
    tokio::time::sleep(Duration::from_millis(200)).await;
    serde_json::from_str(&cluster.run("kubectl", &["muster", "status", "-o=json"]).await.stdout).unwrap_or_default()
}

//! Snapshots, `recover` and `rejoin`. Only the checks use etcdctl.

use std::{os::unix::fs::symlink, panic::AssertUnwindSafe};

use futures::FutureExt;
use muster_lab::{NAMESPACE, Output, Process, process::which, wait};

use crate::{
    backup::Offsite,
    cluster::{Cluster, PATIENCE},
    lost_quorum,
    steps::{a_deployment_gets_its_pods, bound, healthy, helm, muster, until},
};

const HOST_FOLDER: &str = "/var/lib/muster/snapshots";
const RECOVER_STEPS: [&str; 7] = [
    "finding etcdutl",
    "restoring the snapshot",
    "stopping the control plane",
    "moving the old data aside",
    "starting etcd",
    "starting kube-apiserver",
    "the API serves",
];
const OWN_MEMBER_STEPS: [&str; 7] = [
    "finding etcdutl",
    "stopping the control plane",
    "restoring this host's member",
    "moving the old data aside",
    "starting etcd",
    "starting kube-apiserver",
    "the API serves",
];
const REJOIN_STEPS: [&str; 7] = [
    "stopping the control plane",
    "removing member",
    "moving the old data aside",
    "adding a learner",
    "starting etcd",
    "promoting the learner",
    "starting the rest",
];

pub async fn run(cluster: &mut Cluster, passed: impl Fn(&str)) {
    // These cases choose where the coordinators run.
    let values = "--set=preset=basic,snapshots.enabled=true,coordinator.extraArgs={--spread-replicas=false}";
    helm(cluster, &["install", "--create-namespace", "--wait", values]).await;
    bound(cluster, 1).await;
    one_node_goes_back(cluster).await;
    passed(
        "a cluster of one goes back to a revision in its host folder with the etcdutl on PATH, and then to a data folder",
    );

    for number in [2, 3] {
        cluster.join(number).await;
        bound(cluster, number).await;
    }
    healthy(cluster).await;
    cluster.on(2, &muster(&["recover", "--yes"])).await.exits(4).says("has quorum");
    cluster.on(2, &muster(&["rejoin", "--yes"])).await.exits(4).says("is healthy");
    passed("neither command touches a healthy cluster");

    mark(cluster, "last").await;
    all_data_is_lost(cluster).await;
    passed(
        "all three are wiped; recover is killed at each step, and restores a revision from the encrypted copy in a bucket",
    );

    move_the_coordinators_to_n1(cluster).await;
    passed(&format!("n1, with both coordinators, and n3 lose power: {}", lost_quorum::run(cluster).await));
    assert_eq!(marks(cluster).await, "before last");
    a_deployment_gets_its_pods(cluster, "first").await;
    passed("a new Deployment gets its Pods");

    wipe(cluster, 3).await;
    kill_at_each_step(cluster, 3, &muster(&["rejoin", "--yes"]), &REJOIN_STEPS).await;
    healthy(cluster).await;
    passed("n3 is wiped and its etcd fails; rejoin is killed at each step, and mends it");

    rewrite_manifests_and_reboot(cluster).await;
    passed("kubeadm upgrade rewrites the manifests, and every machine reboots");

    cluster.balance_away_from(1);
    wipe(cluster, 1).await;
    until("n1 serves an empty cluster", async || status(cluster).await.stdout.contains("has lost its data")).await;
    cluster.on(1, &muster(&["rejoin", "--yes"])).await.exits(0).says("is back as the voter");
    healthy(cluster).await;
    passed("n1 is wiped and starts an empty cluster, and rejoin mends it");

    mark(cluster, "latest").await;
    only_n2_has_power(cluster).await;
    kill_at_each_step(cluster, 2, &muster(&["recover", "--yes"]), &OWN_MEMBER_STEPS).await;
    assert_eq!((marks(cluster).await.as_str(), cluster.members().await.as_str()), ("before last latest", "n2"));
    passed("two lose power again, and recover from the survivor's own member is killed at each step");
}

async fn status(cluster: &Cluster) -> Output {
    cluster.run("kubectl", &["muster", "status", "-o=json"]).await
}

async fn mark(cluster: &Cluster, name: &str) {
    cluster.run("kubectl", &["create", "configmap", name]).await.ok();
}

async fn marks(cluster: &Cluster) -> String {
    let list = async || {
        let listed = cluster.run("kubectl", &["get", "configmaps", "-o=jsonpath={.items[*].metadata.name}"]).await;
        (listed.code == 0)
            .then(|| listed.stdout.replace("kube-root-ca.crt", "").split_whitespace().collect::<Vec<_>>().join(" "))
    };
    wait::within(PATIENCE, "the API lists them", list).await
}

async fn one_node_goes_back(cluster: &Cluster) {
    until("there is a base", async || status(cluster).await.stdout.contains(".db")).await;
    let saved = status(cluster).await.json()["lastSnapshot"].clone();
    assert_eq!(saved["node"], "n1");
    assert_eq!(cluster.on(1, &["stat", "-c%a", saved["place"].as_str().unwrap()]).await.ok(), "600\n");
    mark(cluster, "before").await;
    let at = format!("--at={}", cluster.revision().await);
    mark(cluster, "undone").await;
    until("that is recorded", async || {
        cluster.on(1, &muster(&["snapshot", "export", HOST_FOLDER, "/run/then.db", &at])).await.code == 0
    })
    .await;
    symlink(which("etcdutl-3.5"), cluster.dir.path().join("etcdutl")).unwrap();
    let path = format!("PATH={}:{}", cluster.dir.path().display(), std::env::var("PATH").unwrap());
    let recover = [&["env", &path][..], &muster(&["recover", "--yes", "--snapshot", HOST_FOLDER, &at])].concat();
    cluster.on(1, &recover).await.exits(0).says("etcdutl from PATH");
    assert_eq!(marks(cluster).await, "before");

    // What that run set aside is a copy of the data folder, with no hash.
    let aside = cluster.on(1, &["sh", "-c", "ls -d /var/lib/muster/old-data/muster-2*"]).await.ok();
    cluster.on(1, &muster(&["recover", "--yes", "--snapshot", aside.trim()])).await.exits(0).says("It has no hash");
    assert_eq!(marks(cluster).await, "before undone");
    cluster.run("kubectl", &["delete", "configmap", "undone"]).await.ok();
}

async fn move_the_coordinators_to_n1(cluster: &Cluster) {
    cluster.run("kubectl", &["cordon", "n2", "n3"]).await.ok();
    cluster
        .run("kubectl", &["-n", NAMESPACE, "delete", "pods", "-l=app.kubernetes.io/component=coordinator"])
        .await
        .ok();
    healthy(cluster).await;
    cluster.run("kubectl", &["uncordon", "n2", "n3"]).await.ok();
    let on_n1 =
        cluster.pods().await.into_iter().filter(|pod| pod.spec.as_ref().unwrap().node_name.as_deref() == Some("n1"));
    assert_eq!(on_n1.count(), 4, "an agent, a recorder and both coordinators");
}

async fn only_n2_has_power(cluster: &Cluster) {
    cluster.cut_power(1).await;
    cluster.cut_power(3).await;
    until("n2 has no quorum", async || cluster.on(2, &muster(&["status", "--direct"])).await.code == 5).await;
}

async fn wipe(cluster: &Cluster, number: u8) {
    // That is the machine's own etcd: it has a PID namespace to itself.
    let wipe = "pid=$(cat /proc/[0-9]*/stat 2>/dev/null | awk '$2 == \"(etcd)\" { print $1 }') && kill -STOP $pid && \
        rm -rf /var/lib/etcd/* && kill -KILL $pid";
    cluster.on(number, &["sh", "-c", wipe]).await.ok();
}

/// Each run is killed as it reaches a later step than the last, and a final one must finish.
async fn kill_at_each_step(cluster: &Cluster, number: u8, command: &[&str], steps: &[&str]) {
    let mut seen = String::new();
    for (at, step) in steps.iter().enumerate() {
        // A quick step may be over before the kill lands.
        if seen.contains(&format!("... {step}")) {
            println!("`{step}` had begun when the last run was killed");
            continue;
        }
        let (log, pid) = (cluster.dir.path().join(format!("killed-{:08x}.log", fastrand::u32(..))), "/run/victim");
        let record = format!("echo $$ >{pid} && exec \"$@\"");
        let mut run =
            Process::spawn(&mut cluster.command_on(number, &[&["sh", "-c", &record, "sh"], command].concat()), log);
        let later = steps[at..].iter().map(|step| format!("... {step}")).collect::<Vec<_>>();
        let has_got_there = async || {
            let is_running = run.is_running();
            let has_reached = later.iter().any(|step| run.log().contains(step));
            assert!(has_reached || is_running, "it ended before `{step}`:\n{}", run.log());
            has_reached.then_some(())
        };
        let has_got_there = AssertUnwindSafe(wait::within(PATIENCE, step, has_got_there)).catch_unwind().await.is_ok();
        assert!(has_got_there, "{}", run.log());
        cluster.on(number, &["sh", "-c", &format!("kill -KILL $(cat {pid})")]).await.ok();
        run.exit_code().await;
        seen = run.log();
    }
    println!("{}", cluster.on(number, command).await.exits(0).stdout);
    cluster.on(number, &["sh", "-c", "test -z \"$(find /etc/kubernetes/muster -type f)\""]).await.ok();
}

async fn rewrite_manifests_and_reboot(cluster: &Cluster) {
    for number in 1..=3 {
        cluster
            .on(number, &["kubeadm", "upgrade", "node", "phase", "control-plane", "--certificate-renewal=false"])
            .await
            .ok();
        let alone = format!("--initial-cluster=n{number}=https://{}:2380$", cluster.address(number));
        cluster.on(number, &["grep", "-e", &alone, "/etc/kubernetes/manifests/etcd.yaml"]).await.ok();
    }
    let before = healthy(cluster).await["clusterId"].clone();
    for number in 1..=3 {
        cluster.cut_power(number).await;
    }
    for number in 1..=3 {
        cluster.restore_power(number).await;
    }
    assert_eq!(healthy(cluster).await["clusterId"], before);
    assert_eq!(marks(cluster).await, "before last");
}

async fn all_data_is_lost(cluster: &Cluster) {
    let offsite = Offsite::start(cluster).await;
    let at = format!("--at={}", offsite.catches_up(cluster).await);
    mark(cluster, "undone").await;
    offsite.catches_up(cluster).await;

    // n2's etcd then fails, so etcdutl must come from a Pod of its own. n1 starts an empty cluster.
    for number in 1..=3 {
        cluster.cut_power(number).await;
        cluster.on(number, &["sh", "-c", "rm -rf /var/lib/etcd/*"]).await.ok();
    }
    for number in 1..=3 {
        cluster.restore_power(number).await;
    }
    cluster.balance_to(2);
    until("n1 serves an empty cluster", async || cluster.has_healthy_member(1).await).await;
    let recover = offsite.recover(&[&at]);
    let recover: Vec<&str> = recover.iter().map(String::as_str).collect();
    kill_at_each_step(cluster, 2, &recover, &RECOVER_STEPS).await;
    for number in [1, 3] {
        cluster.on(number, &muster(&["rejoin", "--yes"])).await.ok();
    }
    healthy(cluster).await;
    assert_eq!(marks(cluster).await, "before last");
    a_deployment_gets_its_pods(cluster, "second").await;
}

//! The chart and the images on a real kubeadm cluster, from install to uninstall. It needs root.
//! Its arguments are muster's image archives. With `CASES` set to `sizes`, `drains`, `joins`, `recovery`,
//! `backup`, `undelete` or `no-balancer`, it runs those instead.

use std::{path::PathBuf, time::Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use muster_lab::{NAMESPACE, Output, Process, api::has_finalizer, flag, wait};

mod backup;
mod cluster;
mod defaults;
mod drains;
mod joins;
mod lost_quorum;
mod recovery;
mod steps;
mod undelete;

use cluster::{Cluster, ETCD_FILES, PATIENCE, name};
use steps::{bound, claims, delete, delete_quietly, healthy, helm, rejoin, spread_over, uninstall, until};

// The load balancer has a thread of its own, so that it still works while a failure is being described.
#[tokio::main(worker_threads = 1)]
async fn main() {
    let started = Instant::now();
    let passed = |what: &str| println!("kubeadm: ok at {:>3}s: {what}", started.elapsed().as_secs());
    let images: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let cases = std::env::var("CASES");
    let mut cluster = Cluster::init(
        &images,
        cases.as_deref() != Ok("no-balancer"),
        matches!(cases.as_deref(), Ok("backup" | "undelete")),
    )
    .await;
    passed("kubeadm init");
    match cases.as_deref() {
        Ok("sizes") => return defaults::run(&mut cluster, passed).await,
        Ok("drains") => return drains::run(&mut cluster, passed).await,
        Ok("joins") => return joins::run(&mut cluster, passed).await,
        Ok("recovery") => return recovery::run(&mut cluster, passed).await,
        Ok("backup") => return backup::run(&mut cluster, passed).await,
        Ok("undelete") => return undelete::run(&mut cluster, passed).await,
        Ok("no-balancer") => {
            cluster.join(2).await;
            cluster.join(3).await;
            helm(&cluster, &["install", "--create-namespace"]).await;
            healthy(&cluster).await;
            lost_quorum::with_no_load_balancer(&mut cluster).await;
            return passed(
                "the host with the API's address is lost; one is recovered, one rejoins, and a new one joins",
            );
        }
        other => {
            assert!(other.is_err(), "CASES must be sizes, drains, joins, recovery, backup, undelete or no-balancer")
        }
    }

    let seconds = defaults::install(&cluster).await.as_secs_f64();
    defaults::is_right(&cluster, 1).await;
    passed(&format!("on one node an install with no values is healthy, and has a snapshot in {seconds:.0} s"));
    bound(&cluster, 1).await;
    another_users_files_are_read(&cluster).await;
    upgrade_to_the_generic_profile(&cluster).await;
    uninstall(&cluster, &[1]).await;
    passed("it reads another user's files, moves to a Secret and the host's network, and uninstalls");

    cluster.join(2).await;
    cluster.join(3).await;
    cluster.power_off(3).await;
    helm(&cluster, &["install"]).await.is_quiet();
    for number in 1..=3 {
        bound(&cluster, number).await;
    }
    delete_quietly(&cluster, 3, "n1 n2").await;
    rejoin(&mut cluster, 3).await;
    defaults::is_right(&cluster, 3).await;
    passed(
        "with no values, a node that died before the install is adopted, removed and replaced, and gets a coordinator",
    );

    defaults::a_live_member_outlasts_its_node(&cluster, 2).await;
    defaults::a_rebooting_member_outlasts_its_node(&cluster, 3).await;
    passed("the Nodes of a live member and of a rebooting one are deleted, and both members stay");

    grpcurl_through_a_port_forward(&cluster).await;
    passed("grpcurl gets status through kubectl port-forward");
    undelete::with_only_a_kubeconfig(&cluster).await;
    passed("history, undelete and top work with only a kubeconfig, and not for an operator");

    let (leader, _) = cluster.leader().await;
    cluster.power_off(leader).await;
    delete(&cluster, leader, &without(leader)).await;
    rejoin(&mut cluster, leader).await;
    passed(&format!(
        "the leader's node, n{leader}, loses power, is deleted, and is replaced under its name and address"
    ));

    let in_use = api_server_of_the_leader(&cluster).await;
    joins::none_was_disturbed(&cluster).await;
    cluster.balance_away_from(in_use);
    until("its member is removed", async || {
        cluster.run("kubectl", &["muster", "remove", &name(in_use), "--yes"]).await.code == 0
    })
    .await;
    delete(&cluster, in_use, &without(in_use)).await;
    cluster.power_off(in_use).await;
    passed(&format!("a healthy node, n{in_use}, goes while the leader is using its kube-apiserver"));

    rejoin(&mut cluster, in_use).await;

    passed(&format!("two of three lose power under a writer, and come back: {}", lost_quorum::run(&cluster).await));

    // After the last join, since a new member would replay all that was written, and be short of space itself.
    a_full_etcd_recovers(&cluster).await;
    passed("etcd runs out of space, and kubectl create works again with nobody touching it");

    upkeep_removes_nothing(&mut cluster).await;
    passed("kubeadm certs renew, a rolling helm upgrade and kubeadm reset remove nothing that they should not");

    uninstall(&cluster, &[1, 2]).await.is_quiet();
    cluster.run("kubectl", &["delete", "node", "n2", "--timeout=30s"]).await.ok();
    assert_eq!(cluster.members().await, "n1 n2");
    passed("after helm uninstall, deleting a Node does not hang");
}

fn without(number: u8) -> String {
    (1..=3).filter(|&other| other != number).map(name).collect::<Vec<_>>().join(" ")
}

/// RKE2's CIS profile gives them to the user etcd.
async fn another_users_files_are_read(cluster: &Cluster) {
    let give_to = async |user: u32| {
        let files = "pki/etcd/ca.crt manifests/etcd.yaml";
        cluster
            .on(1, &["sh", "-c", &format!("cd /etc/kubernetes && chown {user} {files} && chmod 600 {files}")])
            .await
            .ok();
    };
    give_to(999).await;
    cluster.run("kubectl", &["-n", NAMESPACE, "delete", "pods", "--all", "--wait=false"]).await.ok();
    let logs = ["sh", "-c", "cat /var/log/pods/muster-system_*/*/*"];
    until("both say why", async || {
        let said = cluster.on(1, &logs).await.stdout;
        said.contains("set the chart's readAnyOwner") && said.contains("cannot see etcd's settings")
    })
    .await;
    helm(cluster, &["upgrade", "--set=readAnyOwner=true", "--wait"]).await;
    reports_its_member(cluster).await;
    give_to(0).await;
}

async fn reports_its_member(cluster: &Cluster) {
    until("the agent reports its member", async || {
        let status = cluster.run("kubectl", &["muster", "status", "-o=json"]).await;
        status.code == 0 && claims(&status.json()) == [format!("n1 {}", cluster.address(1))]
    })
    .await;
}

/// As the install guide has it. Neither the agent nor the coordinator is then root, or has a host path.
async fn upgrade_to_the_generic_profile(cluster: &Cluster) {
    let secret = "kubectl --kubeconfig=/etc/kubernetes/admin.conf -n muster-system create secret generic muster-etcd \
        --from-file=ca.crt --from-file=tls.crt=healthcheck-client.crt --from-file=tls.key=healthcheck-client.key";
    cluster.on(1, &["sh", "-c", &format!("cd /etc/kubernetes/pki/etcd && {secret}")]).await.ok();
    for values in [
        "profile=generic,agent.extraArgs={--etcd-name=$(NODE_NAME),--etcd-address=$(HOST_IP)}",
        "coordinator.hostNetwork=true,coordinator.replicas=1",
    ] {
        helm(cluster, &["upgrade", "--reset-then-reuse-values", "--set", values, "--wait"]).await;
        reports_its_member(cluster).await;
    }
    let is_recorder = |pod: &Pod| pod.name_any().starts_with("muster-recorder");
    let listed = async || {
        Some(Vec::from_iter(cluster.pods().await.into_iter().filter(|pod| !is_recorder(pod))))
            .filter(|pods| !pods.is_empty())
    };
    let pods = wait::within(PATIENCE, "the API lists the Pods", listed).await;
    assert!(pods.into_iter().all(|pod| pod.spec.unwrap().security_context.unwrap().run_as_user != Some(0)));
}

async fn grpcurl_through_a_port_forward(cluster: &Cluster) {
    let printed = cluster
        .run("kubectl", &["muster", "credentials", &flag("out", cluster.dir.path().join("tess")), "-o=json"])
        .await
        .exits(0)
        .json();
    let [forward, grpcurl] = [0, 1].map(|at| printed["commands"][at].as_str().unwrap());
    let forward = format!("exec {}", forward.split(" &").next().unwrap());
    let forward = Process::spawn(&mut cluster.command("sh", &["-c", &forward]), cluster.dir.path().join("forward.log"));
    forward.logs("Forwarding from").await;
    cluster.run("sh", &["-c", grpcurl]).await.exits(0).says("3 of 3 voters healthy").says("ROLE_CONTROL_PLANE");
    cluster.on(1, &["kubectl-muster", "status", "--direct"]).await.exits(0).says("3 of 3 voters healthy");
}

async fn a_full_etcd_recovers(cluster: &Cluster) {
    let fill = format!("while head -c 1000000 /dev/zero | etcdctl put litter {}; do :; done", ETCD_FILES.join(" "));
    cluster.on(1, &["sh", "-c", &fill]).await.says("database space exceeded");
    until("the API takes a write", async || cluster.run("kubectl", &["create", "configmap", "after"]).await.code == 0)
        .await;
    healthy(cluster).await;
}

async fn api_server_of_the_leader(cluster: &Cluster) -> u8 {
    let find = async || {
        let (_, pod) = cluster.leader().await;
        for number in 1..=3 {
            if cluster
                .on(number, &["ss", "-Htn", "state", "established", "sport = :6443"])
                .await
                .ok()
                .contains(&format!("{pod}]:"))
            {
                return Some(number);
            }
        }
        None
    };
    wait::within(PATIENCE, "the leader has a kube-apiserver", find).await
}

async fn upkeep_removes_nothing(cluster: &mut Cluster) {
    let before = healthy(cluster).await;
    let (leader, _) = cluster.leader().await;
    for number in 1..=3 {
        cluster.on(number, &["kubeadm", "certs", "renew", "all"]).await.ok();
    }
    let logs = |output: Output| output.stdout.contains("reloaded the --etcd files");
    until("the leader reloads its certificate", async || {
        logs(cluster.on(leader, &["sh", "-c", "cat /var/log/pods/muster-system_*/coordinator/*"]).await)
    })
    .await;
    helm(
        cluster,
        &[
            "upgrade",
            "--reset-then-reuse-values",
            "--set=admission=deny,policy.liveMemberDelay=3s,agent.extraArgs={--log-format=json}",
            "--wait",
        ],
    )
    .await;
    assert_eq!(healthy(cluster).await["history"], before["history"]);
    spread_over(cluster, 3).await;
    cluster.run("kubectl", &["delete", "node", "n3"]).await.exits(1).says("kubectl muster remove n3");

    // kubeadm removes its own member, and muster only tidies the Node.
    cluster.balance_away_from(3);
    cluster.on(3, &["kubeadm", "reset", "--force"]).await.ok();
    cluster.run("kubectl", &["muster", "wait", "--removed=n3", "--healthy-voters=2", "--timeout=3m"]).await.ok();
    cluster.power_off(3).await;
    // Until then the admission policy refuses the deletion.
    until("n3 loses the finalizer", async || cluster.node(3).await.is_some_and(|node| !has_finalizer(&node))).await;
    cluster.run("kubectl", &["delete", "node", "n3", "--timeout=2m"]).await.ok();
    assert_eq!(cluster.members().await, "n1 n2");
}

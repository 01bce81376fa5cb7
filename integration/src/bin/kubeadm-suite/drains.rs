//! The drain guard, under the real `kubectl drain`.

use std::{
    cell::Cell,
    process::Command,
    time::{Duration, Instant},
};

use futures::future::join_all;
use muster_lab::{NAMESPACE, Output, Process, wait};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, PATIENCE, name},
    steps::{bound, helm, spread_over, until},
};

const REFUSAL: &str = "violate the pod's disruption budget";

pub async fn run(cluster: &mut Cluster, passed: impl Fn(&str)) {
    let values = "--set=preset=basic,drainGuard.enabled=true,policy.deadMemberDelay=5s";
    helm(cluster, &["install", "--create-namespace", "--wait", values]).await;
    until("n1 has a guard", async || budget(cluster, 1).await["status"]["currentHealthy"] == 1).await;
    Output::of(&mut drain(cluster, 1, 1)).await.exits(0).says("muster-guard");
    uncordon(cluster, 1).await;
    passed("on one node the guard blocks nothing");

    for number in [2, 3] {
        cluster.join(number).await;
        bound(cluster, number).await;
    }
    one_of_two_completes(cluster).await;
    passed("of two drains started together, one completes");

    let follows = async |fault: Fault, what: &str| {
        let seconds = a_drain_waits_for_a_broken_member(cluster, fault).await.as_secs_f64();
        passed(&format!("{what}: drains are refused in {seconds:.1} s, and go on by themselves"));
    };
    follows(Fault::Hang, "a member hangs").await;
    spread_over(cluster, 2).await;
    follows(Fault::PowerCut, "the machine with the leading coordinator loses power").await;
    all_reboot_in_turn(cluster).await;
    passed("three nodes that are told at once drain, reboot and return one at a time");

    cluster.join(4).await;
    bound(cluster, 4).await;
    four_voters_can_spare_one(cluster).await;
    passed("with four voters and one down, a drain waits, and the broken node can be drained");

    it_is_lifted_and_uninstalled(cluster).await;
    passed("it is lifted while muster is down, and goes with an uninstall");
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Hang,
    PowerCut,
}

/// A kubectl that uses one machine's kube-apiserver, whatever becomes of the others.
fn kubectl(cluster: &Cluster, through: u8, args: &[&str]) -> Command {
    let mut command = cluster.command("kubectl", args);
    command.arg(format!("--server=https://{}:6443", cluster.address(through)));
    command
}

fn drain(cluster: &Cluster, through: u8, number: u8) -> Command {
    // The last flag is for a dead kubelet, which never confirms that a coordinator has stopped.
    kubectl(
        cluster,
        through,
        &["drain", &name(number), "--ignore-daemonsets", "--timeout=10m", "--skip-wait-for-delete-timeout=10"],
    )
}

fn start_drain(cluster: &Cluster, through: u8, number: u8) -> Process {
    let log = cluster.dir.path().join(format!("drain-{number}-{:08x}.log", fastrand::u32(..)));
    Process::spawn(&mut drain(cluster, through, number), log)
}

async fn is_refused(drain: &mut Process, times: usize) {
    let refusals =
        |log: String| log.lines().filter(|line| line.contains("muster-guard") && line.contains(REFUSAL)).count();
    until("the guard's eviction is refused", async || {
        assert!(drain.is_running(), "the drain has ended: {}", drain.log());
        refusals(drain.log()) >= times
    })
    .await;
}

async fn completes(drain: &mut Process) {
    until("the drain ends", async || !drain.is_running()).await;
    assert_eq!(drain.exit_code().await, Some(0), "{}", drain.log());
}

async fn uncordon(cluster: &Cluster, number: u8) {
    until("it is uncordoned", async || cluster.run("kubectl", &["uncordon", &name(number)]).await.code == 0).await;
}

async fn budget(cluster: &Cluster, through: u8) -> Value {
    let mut get =
        kubectl(cluster, through, &["-n", NAMESPACE, "get", "pdb", "muster-guard", "-o=json", "--request-timeout=3s"]);
    serde_json::from_str(&Output::of(&mut get).await.stdout).unwrap_or_default()
}

/// Waits until every voter is counted, and both coordinators are ready.
async fn settled(cluster: &Cluster, voters: u64) {
    until("every guard is ready", async || {
        let budget = budget(cluster, 1).await;
        let counts = [
            &budget["spec"]["minAvailable"],
            &budget["status"]["currentHealthy"],
            &budget["status"]["disruptionsAllowed"],
        ];
        json!(counts) == json!([voters / 2 + 1, voters, 1])
            && cluster.run("kubectl", &["muster", "status"]).await.code == 0
    })
    .await;
    cluster
        .run("kubectl", &["-n", NAMESPACE, "rollout", "status", "deployment/muster-coordinator", "--timeout=3m"])
        .await
        .ok();
}

async fn one_of_two_completes(cluster: &Cluster) {
    settled(cluster, 3).await;
    let mut drains = [2, 3].map(|number| (number, start_drain(cluster, number, number)));
    until("one ends", async || drains.iter_mut().any(|(_, drain)| !drain.is_running())).await;
    if drains[0].1.is_running() {
        drains.reverse();
    }
    let [(first, mut winner), (second, mut loser)] = drains;
    completes(&mut winner).await;
    is_refused(&mut loser, 3).await;
    until("status says why", async || {
        let status = cluster.run("kubectl", &["muster", "status"]).await.stdout;
        status.contains(&format!("kubectl uncordon n{first}")) && status.contains("kubectl muster guard off")
    })
    .await;
    cluster.run("kubectl", &["muster", "check", "--stop", "n1"]).await.exits(3).says("drained");
    uncordon(cluster, first).await;
    completes(&mut loser).await;
    uncordon(cluster, second).await;
}

/// The hang is on a machine without muster's leader. The power cut is on the leader's own.
async fn a_drain_waits_for_a_broken_member(cluster: &Cluster, fault: Fault) -> Duration {
    settled(cluster, 3).await;
    let (leader, _) = cluster.leader().await;
    let broken = if fault == Fault::PowerCut { leader } else { leader % 3 + 1 };
    let other = broken % 3 + 1;
    cluster.balance_away_from(broken);
    let began = Instant::now();
    match fault {
        Fault::Hang => signal_etcd(cluster, broken, "STOP").await,
        Fault::PowerCut => cluster.cut_power(broken).await,
    }
    let is_spent =
        async || (budget(cluster, other).await["status"]["disruptionsAllowed"] == 0).then(|| began.elapsed());
    let took = wait::within(PATIENCE, "the budget is spent", is_spent).await;

    let mut waiting = start_drain(cluster, other, other);
    is_refused(&mut waiting, 2).await;
    if fault == Fault::Hang {
        completes(&mut start_drain(cluster, other, broken)).await;
        uncordon(cluster, broken).await;
    }
    match fault {
        Fault::Hang => signal_etcd(cluster, broken, "CONT").await,
        Fault::PowerCut => cluster.restore_power(broken).await,
    }
    completes(&mut waiting).await;
    assert!(cluster.has_healthy_member(broken).await);
    uncordon(cluster, other).await;
    took
}

async fn signal_etcd(cluster: &Cluster, number: u8, signal: &str) {
    cluster.on(number, &["sh", "-c", &format!("kill -{signal} $(pidof etcd)")]).await.ok();
}

async fn all_reboot_in_turn(cluster: &Cluster) {
    settled(cluster, 3).await;
    let away: Cell<Option<u8>> = Cell::new(None);
    let reboot = async |number: u8| {
        // Any drain can meet an error while etcd elects a leader, and whatever runs it tries again.
        wait::within(3 * PATIENCE, "the drain completes", async || {
            (Output::of(&mut drain(cluster, number, number)).await.code == 0).then_some(())
        })
        .await;
        assert_eq!(away.replace(Some(number)), None, "n{number} was drained while another was away");
        cluster.cut_power(number).await;
        for other in (1..=3).filter(|&other| other != number) {
            until("the others keep their quorum", async || cluster.has_healthy_member(other).await).await;
        }
        // Long enough for a removal, or for another drain, if either were going to happen.
        until("muster finds it dead", async || {
            cluster.run("kubectl", &["muster", "status", "-o=json", "--timeout=10s"]).await.stdout.contains("LIFE_DEAD")
        })
        .await;
        cluster.restore_power(number).await;
        // As kured does, it is uncordoned without a look at its member.
        uncordon(cluster, number).await;
        until("its member is back", async || cluster.has_healthy_member(number).await).await;
        away.set(None);
    };
    join_all([1, 2, 3].map(reboot)).await;
    settled(cluster, 3).await;
    assert_eq!(cluster.members().await, "n1 n2 n3");
    assert_eq!(cluster.run("kubectl", &["muster", "status", "-o=json"]).await.json()["history"], json!([]));
}

async fn four_voters_can_spare_one(cluster: &Cluster) {
    settled(cluster, 4).await;
    cluster.cut_power(4).await;
    until("the budget is spent", async || budget(cluster, 1).await["status"]["disruptionsAllowed"] == 0).await;
    is_refused(&mut start_drain(cluster, 1, 2), 2).await;
    until("check says so", async || cluster.run("kubectl", &["muster", "check", "--stop", "n2"]).await.code == 3).await;
    completes(&mut start_drain(cluster, 1, 4)).await;
}

/// n4 is still down, so the budget is spent.
async fn it_is_lifted_and_uninstalled(cluster: &Cluster) {
    let scale = async |replicas: &str| {
        cluster
            .run("kubectl", &["-n", NAMESPACE, "scale", "deployment/muster-coordinator", "--replicas", replicas])
            .await
            .ok();
    };
    scale("0").await;
    until("muster is down", async || cluster.run("kubectl", &["muster", "status", "--timeout=5s"]).await.code == 1)
        .await;
    let mut waiting = start_drain(cluster, 1, 2);
    is_refused(&mut waiting, 1).await;
    cluster.run("kubectl", &["muster", "guard", "off"]).await.ok();
    completes(&mut waiting).await;

    cluster.restore_power(4).await;
    scale("2").await;
    cluster.run("kubectl", &["muster", "guard", "on"]).await.ok();
    until("it is on again", async || budget(cluster, 1).await["spec"]["minAvailable"] == 3).await;
    let mut waiting = start_drain(cluster, 1, 3);
    is_refused(&mut waiting, 1).await;
    cluster.run("helm", &["uninstall", "muster", "--namespace", NAMESPACE]).await.ok();
    completes(&mut waiting).await;
    until("no guard is left", async || {
        cluster
            .run("kubectl", &["-n", NAMESPACE, "get", "pods,pdb", "-o=name"])
            .await
            .ok()
            .lines()
            .all(|line| !line.contains("guard"))
    })
    .await;
}

//! A guided tour on a real cluster on loopback.

use clap::Parser;
use muster_lab::{process::built, *};
use muster_proto::v1::Verdict;
use tokio::signal::unix::{SignalKind, signal};

/// Shows muster at work on a real etcd and kube-apiserver.
#[derive(Parser)]
struct Flags {
    /// Skip the failures, and leave the cluster running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    let flags = Flags::parse();
    let [mut interrupt, mut terminate] =
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).unwrap());
    // Dropping the tour stops its processes and deletes its files.
    let is_complete = tokio::select! {
        () = tour(flags.keep) => true,
        _ = interrupt.recv() => flags.keep,
        _ = terminate.recv() => flags.keep,
    };
    say("The cluster has been stopped and its files deleted.");
    u8::from(!is_complete).into()
}

async fn tour(keep: bool) {
    say(
        "Starting three etcd members, kube-apiserver and its controllers, two coordinators, four agents and a recorder.",
    );
    let mut lab = Lab::demo().await;
    let (controllers, recorder) = (lab.start_controllers(), lab.start_recording().await);

    say("Each agent has reported over mTLS, and the leading coordinator has labelled its Node.");
    kubectl(&lab, &["get", "nodes"]).await;
    say("It keeps two address lists in etcd.");
    for key in [API_ADDRESSES, ENDPOINTS] {
        print!("{key} = {}", lab.value(key).await.unwrap());
    }
    say("Any replica answers grpcurl.");
    let grpcurl = lab.cli(&["credentials", &flag("out", lab.path("me")), "-o=json"]).await.exits(0).json()["commands"]
        [0]
    .as_str()
    .unwrap()
    .to_owned();
    let answer = Output::of(process::tool("sh").args(["-c", &grpcurl])).await.ok();
    println!("$ {grpcurl}\n{}\n    ...", answer.lines().take(4).collect::<Vec<_>>().join("\n"));
    say("The kubectl plugin needs only a kubeconfig.");
    muster(&lab, &["status"], 0).await;
    if keep {
        suggest(&lab, &grpcurl);
        return std::future::pending().await;
    }

    undelete(&lab, controllers, recorder).await;

    say("Something writes until etcd is full, and the cluster takes no more writes.");
    lab.fill().await;
    println!("{} of 3 members have raised NOSPACE.", lab.out_of_space().await.len());
    say("Nobody touches it. muster compacts, defragments one member at a time, and disarms the alarm.");
    lab.has_space_again().await;
    kubectl(&lab, &["create", "configmap", "it-works"]).await;
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;

    say("A snapshot is checked as it is saved, and can be verified later with no cluster.");
    let backups = format!("{}/", lab.path("backups").display());
    muster(&lab, &["snapshot", "save", &backups], 0).await;
    muster(&lab, &["snapshot", "verify", &backups], 0).await;

    say("Someone deletes the Node cp-2 by mistake. Its member is alive, so muster holds the removal.");
    lab.make_etcd_leader("cp-1").await;
    kubectl(&lab, &["delete", "node", "cp-2", "--wait=false"]).await;
    lab.held("cp-2", "MemberAlive").await;
    muster(&lab, &["status"], 3).await;
    say(
        "Now etcd-1 hangs. etcd would still accept the removal of cp-2, and stop. Not even an approval gets past muster.",
    );
    lab.member("etcd-1").pause();
    lab.held("cp-2", "QuorumRisk").await;
    muster(&lab, &["remove", "cp-2", "--yes"], 3).await;
    say("The deletion was a mistake, so keep the member.");
    muster(&lab, &["keep", "cp-2"], 0).await;
    lab.gone("cp-2").await;
    lab.register("cp-2").await;

    say("cp-2 is back. etcd-1 loses power, and its Node is deleted. It may only be rebooting, so muster waits.");
    lab.kill_node("etcd-1");
    kubectl(&lab, &["delete", "node", "etcd-1", "--wait=false"]).await;
    lab.settled_when("the delay runs", |status| status.removals.iter().any(|removal| removal.seconds_left > 0)).await;
    muster(&lab, &["status"], 3).await;
    say("We know that it has gone for good.");
    muster(&lab, &["remove", "etcd-1", "--yes"], 0).await;
    assert_eq!(lab.roll().await, "cp-1 cp-2");
    lab.settled_when("the removal is closed", |status| status.verdict() == Verdict::Healthy).await;
    muster(&lab, &["status"], 0).await;
}

/// It stops the two processes at its end, since the rest of the tour has no use for them.
async fn undelete(lab: &Lab, _controllers: Process, _recorder: Process) {
    say("The Namespace shop has a Deployment, a Service, a Secret and some RBAC. Someone deletes it by mistake.");
    lab.kubectl(&["apply", &objects::shop()]).await.ok();
    lab.has_pods("shop", 2).await;
    let (before, columns) =
        (lab.uids_in("shop").await, "-o=custom-columns=KIND:.kind,NAME:.metadata.name,UID:.metadata.uid");
    kubectl(lab, &["get", "deploy,svc,secret", "-n=shop", columns]).await;
    kubectl(lab, &["delete", "namespace", "shop"]).await;
    say(
        "The recorder has every version of every object. There is no kubelet here, so these get its folder and etcd as flags.",
    );
    print!("$ kubectl muster history --deleted\n{}", lab.look_back(&["history", "--deleted"]).await.ok());
    print!(
        "\n$ kubectl muster undelete namespace/shop --yes\n{}",
        lab.undelete(&["namespace/shop", "--yes"]).await.ok()
    );
    say("The UIDs are the same, and the ReplicaSet has made its Pods again.");
    lab.has_pods("shop", 2).await;
    assert_eq!(lab.uids_in("shop").await, before);
    kubectl(lab, &["get", "deploy,svc,secret,pod", "-n=shop", columns]).await;
}

fn suggest(lab: &Lab, grpcurl: &str) {
    let pid = lab.member("etcd-1").pid().as_raw_pid();
    let folder = |program: &std::path::Path| program.parent().unwrap().display().to_string();
    say("The cluster is running. In another terminal, try these. Ctrl-C here stops it.");
    println!("export KUBECONFIG={}", lab.kubeconfig("admin").display());
    println!(
        "export PATH=\"{}:{}:$PATH\"",
        folder(built("kubectl-muster").get_program().as_ref()),
        folder(&process::which("grpcurl"))
    );
    println!("kubectl muster status -o wide\nkubectl muster check cp-2 etcd-1\n{grpcurl}");
    println!("kill -STOP {pid}   # etcd-1 hangs\nkubectl delete node etcd-1 --wait=false\nkubectl muster status");
}

fn say(text: &str) {
    println!("\n== {text}");
}

async fn kubectl(lab: &Lab, args: &[&str]) {
    print!("$ kubectl {}\n{}", args.join(" "), lab.kubectl(args).await.ok());
}

async fn muster(lab: &Lab, args: &[&str], code: i32) {
    print!("$ kubectl muster {}\n{}", args.join(" "), lab.cli(args).await.exits(code).stdout);
}

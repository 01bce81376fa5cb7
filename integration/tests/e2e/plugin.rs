//! `kubectl muster`, with only a kubeconfig.

use std::os::unix::fs::{PermissionsExt, symlink};

use muster_lab::{
    process::{built, tool},
    *,
};
use serde_json::json;

use crate::enrolment::built_in;

/// A voter that misses one probe on a busy machine would otherwise hold every removal for 10 s.
fn setup() -> Setup {
    Setup { flags: vec!["--steady-delay=0s"], ..built_in(&["a", "b", "c"]) }
}

/// Runs it on a terminal 80 columns wide, typing `keys`.
async fn on_terminal(lab: &Lab, environment: &str, args: &str, keys: &str) -> Output {
    let program = built("kubectl-muster").get_program().display().to_string();
    let script = format!("printf '{keys}' | script -qec 'stty cols 80; {environment} {program} {args}' /dev/null");
    Output::of(tool("sh").env("KUBECONFIG", lab.kubeconfig("admin")).args(["-c", &script])).await
}

#[tokio::test]
async fn a_hold_is_shown_checked_waited_on_and_kept() {
    let mut lab = Lab::start(setup()).await;
    lab.create_node("worker").await;
    lab.cli(&["wait", "--healthy-voters=3"]).await.ok();
    lab.cli(&["status", "-o", "wide"]).await.exits(0).says("HEALTHY: 3 of 3").says("DB SIZE").says(" 3.");
    lab.cli(&["check", "c"]).await.exits(0).says("SAFE");
    lab.cli(&["check", "worker"]).await.exits(0).says("NO MEMBER");
    lab.cli(&["check", "b", "c"]).await.exits(4).says("MassDeletion");
    lab.cli(&["check", "typo"]).await.exits(2).says("there is no Node typo");
    lab.cli(&["keep", "c"]).await.exits(0).says("nothing has changed");
    lab.cli(&["wait", "--removed=typo"]).await.exits(2);
    assert_eq!(lab.cli(&["version", "-o=json"]).await.json()["agents"], json!({env!("CARGO_PKG_VERSION"): 3}));

    lab.member("b").pause();
    lab.seen_healthy("b", false).await;
    lab.cli(&["check", "c"]).await.exits(3).says("QuorumRisk");
    lab.cli(&["remove", "c", "--yes"]).await.exits(3).says("nothing was asked for");
    assert_eq!(lab.cli(&["status", "-o=json"]).await.exits(3).json()["removals"], json!([]));
    lab.delete_node("c").await;
    lab.held("c", "QuorumRisk").await;
    lab.cli(&["wait", "--removed=c", "--timeout=4s"]).await.exits(6).says("still stands");
    lab.cli(&["wait", "--healthy-voters=3", "--timeout=4s"]).await.exits(6).says("2 of 3");

    let screen =
        on_terminal(&lab, "TERM=xterm NO_COLOR=1", "status -o wide", "").await.exits(3).says("kubectl muster keep c");
    assert!(
        screen.stdout.lines().all(|line| line.trim_end().chars().count() <= 80 && !line.contains('\x1b')),
        "{}",
        screen.stdout
    );
    on_terminal(&lab, "TERM=xterm", "status", "")
        .await
        .says("\x1b[1;33mDEGRADED: 2 of 3 voters healthy, can lose 0 more");

    let watch = Process::spawn(&mut lab.cli_command(&["status", "--watch"]), lab.path("watch.log"));
    watch.logs("QuorumRisk").await;
    lab.cli(&["keep", "c"]).await.exits(0).says("systemctl restart kubelet");
    lab.gone("c").await;
    watch.logs("Orphan").await;
    lab.cli(&["remove", "c", "--yes"]).await.exits(4).says(&format!("--id {}", lab.hex("c")));
    lab.cli(&["status", "--watch", "--timeout=4s", "-o=json"]).await.exits(3).says("VERDICT_DEGRADED");
    assert_eq!(lab.roll().await, "a b c");

    lab.coordinators.clear();
    lab.cli(&["status"]).await.exits(1).says("status --direct");
    lab.api_server = None;
    lab.cli(&["status"]).await.exits(1).says("status --direct");
}

#[tokio::test]
async fn a_removal_is_confirmed_followed_and_safe_to_repeat() {
    let mut lab = Lab::start(Setup { proxied: true, ..setup() }).await;
    lab.cli(&["remove", "c"]).await.exits(2).says("--yes");
    on_terminal(&lab, "", "remove c", "n\\n").await.exits(4).says("not confirmed");
    assert_eq!(lab.roll().await, "a b c");
    on_terminal(&lab, "", "remove c", "y\\n").await.exits(0).says("has been removed");
    assert_eq!(lab.roll().await, "a b");
    assert_eq!(lab.cli(&["remove", "c", "-y", "-o=json"]).await.exits(0).json()["alreadyGone"], true);
    lab.delete_node("c").await;
    lab.cli(&["remove", "c"]).await.ok();
    lab.cli(&["remove", "--id", &lab.hex("c")]).await.ok();
    lab.cli(&["wait", "--removed=c", "--healthy-voters=2"]).await.ok();
    lab.cli(&["status"]).await.exits(0).says("c (asked by operator/admin)");

    // The leader dies with the request recorded, and there is no other.
    lab.stop_coordinator(&lab.standby().await).await;
    let (leader, only) = (lab.leader().await, proxy::Write::MemberRemove);
    lab.trap.arm(proxy::Strike { only, skip: 0, moment: proxy::Moment::Before, victim: None });
    let mut remove =
        Process::spawn(&mut lab.cli_command(&["remove", "b", "-y", "--timeout=8s"]), lab.path("remove.log"));
    lab.trap.springs().await;
    remove.logs("... ").await;
    lab.coordinators.clear();
    assert_eq!(remove.exit_code().await, Some(6));
    remove.logs("still stands").await;
    lab.start_coordinator(&leader).await;
    lab.cli(&["wait", "--removed=b"]).await.ok();
    assert_eq!(lab.roll().await, "a");
}

#[tokio::test]
async fn a_keep_that_gets_no_answer_says_that_the_removal_may_stand() {
    let lab = Lab::start(Setup { proxied: true, ..Setup::voters(&["a"]) }).await;
    lab.settled().await;
    // The write is lost, and the leader waits 2 s for it.
    lab.trap.arm(proxy::Strike { only: proxy::Write::Key, skip: 0, moment: proxy::Moment::Before, victim: None });
    lab.cli(&["keep", "a", "--timeout=2s"]).await.exits(6).says("may still stand");
}

#[tokio::test]
async fn rbac_decides_who_enrols_and_the_printed_grpcurl_command_works() {
    let lab = Lab::start(built_in(&["a"])).await;
    lab.kubectl(&["-n", NAMESPACE, "create", "serviceaccount", "val"]).await.ok();
    let kubeconfig =
        flag("kubeconfig", lab.write_kubeconfig("val", api::PORT, json!({"token": lab.token("val", json!({})).await})));
    lab.cli(&["status", &kubeconfig]).await.exits(1).says("muster-viewer");
    let account = format!("--serviceaccount={NAMESPACE}:val");
    lab.kubectl(&["-n", NAMESPACE, "create", "rolebinding", "val", "--role=muster-viewer", &account]).await.ok();
    until("the viewer reads", async || lab.cli(&["status", &kubeconfig, "--context=lab"]).await.code == 0).await;
    lab.cli(&["keep", "a", &kubeconfig]).await.exits(4).says("muster-operator");

    let dir = lab.path("my files");
    let printed = lab.cli(&["credentials", &flag("out", &dir), "--viewer", "--ttl=10m", &kubeconfig]).await.ok();
    assert_eq!(dir.join("client.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let command = printed.lines().last().unwrap();
    Output::of(tool("sh").args(["-c", command])).await.exits(0).says("VERDICT_HEALTHY");
    Output::of(tool("sh").args(["-c", &command.replace("GetStatus", "KeepMember")])).await.says("PermissionDenied");
    lab.cli(&["status", "-n", "default"]).await.exits(1).says("no coordinator is running in the namespace default");
}

#[tokio::test]
async fn usage_errors_completion_and_the_client_version_need_no_cluster() {
    let run = async |args: &[&str]| Output::of(built("kubectl-muster").args(args)).await;
    for args in [
        &[][..],
        &["remove"],
        &["remove", "a", "--id=1"],
        &["remove", "a", "--force"],
        &["remove", "--id=xyz"],
        &["wait"],
        &["check", "A B"],
    ] {
        run(args).await.exits(2);
    }
    run(&["status", "--tls-ca=x"]).await.exits(2).says("together");
    run(&["status", "--kubeconfig=/nonexistent"]).await.exits(1).says("--kubeconfig /nonexistent");
    run(&["version", "--client"]).await.exits(0).says(env!("CARGO_PKG_VERSION"));
    run(&["completion", "bash"]).await.exits(0).says("--healthy-voters");

    let dir = scratch();
    symlink(built("kubectl-muster").get_program(), dir.path().join("kubectl_complete-muster")).unwrap();
    symlink(built("kubectl-muster").get_program(), dir.path().join("kubectl-muster")).unwrap();
    let path = format!("{}:{}", dir.path().display(), std::env::var("PATH").unwrap());
    Output::of(tool("kubectl").env("PATH", path).args(["__complete", "muster", "wait", "--h"]))
        .await
        .says("--healthy-voters");
}

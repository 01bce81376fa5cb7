//! `check --stop`, and the drain guard's objects. With no kubelet here, real drains are in the kubeadm suite.

use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::Api;
use muster_lab::{shown::finding, *};
use serde_json::{Value, json};

#[tokio::test]
async fn stopping_is_judged_apart_from_removing() {
    let setup = Setup { own_slices: true, flags: vec!["--steady-delay=3s"], ..Setup::voters(&["a", "b", "c", "d"]) };
    let mut lab = Lab::start(setup).await;
    lab.cli(&["wait", "--can-stop=c"]).await.ok();
    lab.cli(&["check", "--stop", "c"]).await.exits(0).says("SAFE TO STOP");
    lab.cli(&["check", "--stop", "b", "c"]).await.exits(3).says("QuorumRisk");
    lab.cli(&["check", "--stop", "nowhere"]).await.exits(2);
    lab.cli(&["wait", "--can-stop", "nowhere"]).await.exits(2);
    assert!(!lab.cli(&["check", "c"]).await.ok().contains("WARNING"));

    lab.kill_node("d");
    lab.shown_as("d", "HEALTH_SILENT", "LIFE_DEAD").await;
    lab.cli(&["check", "c"]).await.exits(0).says("about removal").says("NOT safe").says("check --stop c");
    let held = lab.cli(&["check", "--stop", "c", "-o=json"]).await.exits(3).json();
    assert_eq!(held["machines"][0]["holds"][0]["numbers"], json!({"voters": 4, "healthy": 2, "needed": 3}));
    lab.cli(&["check", "--stop", "d"]).await.ok();
    lab.cli(&["wait", "--can-stop=c", "--timeout=2s"]).await.exits(6).says("QuorumRisk");
    assert_eq!(lab.metric(&lab.leader().await, "muster_drains_blocked").await, Some(1.0));
    let (viewer, standby) = (lab.muster_ca.identity("viewer/val", &[]), lab.standby().await);
    lab.grpcurl(&standby, &viewer, r#"{"nodes": ["c"]}"#, "muster.v1.Cluster/CheckStop").await.exits(0).says("HELD");

    // Nothing but time passes between d's return and its being steady.
    let mut waiting = Process::spawn(&mut lab.cli_command(&["wait", "--can-stop=c"]), lab.path("wait.log"));
    lab.restart_member("d").await;
    assert_eq!(waiting.exit_code().await, Some(0));
    lab.cli(&["check", "--stop", "c"]).await.ok();

    lab.create_node_at("api-only", "192.0.2.3", json!({})).await;
    lab.serve_api_at(&["192.0.2.3"]).await;
    until("it is held", async || lab.cli(&["check", "--stop", "api-only"]).await.stdout.contains("LastApiServer"))
        .await;
}

async fn guard(lab: &Lab, node: &str) -> Option<Value> {
    let (pods, name) = (Api::<Pod>::namespaced(lab.kube(), NAMESPACE), format!("muster-guard-{}", lab.hex(node)));
    eventually("the API serves a read", async || pods.get_opt(&name).await.ok()).await.map(|pod| json!(pod))
}

async fn counted(lab: &Lab, node: &str, status: &str) {
    let is_gate = |condition: &Value| condition["type"] == "etcd-muster.dev/steady" && condition["status"] == status;
    until(&format!("the gate on {node} is {status}"), async || {
        guard(lab, node)
            .await
            .is_some_and(|pod| pod["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(is_gate)))
    })
    .await;
}

async fn minimum_becomes(lab: &Lab, minimum: u64) {
    let budgets = Api::<PodDisruptionBudget>::namespaced(lab.kube(), NAMESPACE);
    until(&format!("the minimum is {minimum}"), async || {
        budgets.get("muster-guard").await.is_ok_and(|budget| json!(budget)["spec"]["minAvailable"] == minimum)
    })
    .await;
}

#[tokio::test]
async fn the_guard_follows_the_voters_and_a_drained_node_holds_other_changes() {
    let mut lab = Lab::start(Setup::flags(&["--drain-guard", "--steady-delay=0s"]).without_etcds_own_check()).await;
    lab.finding("GuardMissing", "").await;
    lab.kubectl(&["cordon", "a"]).await.ok();
    // No controller runs here to make it.
    lab.kubectl(&["-n", NAMESPACE, "create", "serviceaccount", "default"]).await.ok();
    let rendered = api::render_chart(&["--set=drainGuard.enabled=true", "--show-only=templates/guard.yaml"]).await.ok();
    let file = flag("filename", write(lab.path("guard.yaml"), rendered));
    lab.kubectl(&["apply", "--server-side", &file]).await.ok();
    for node in ["a", "b", "c"] {
        counted(&lab, node, "True").await;
    }
    minimum_becomes(&lab, 2).await;
    lab.finding("Unguarded", "").await;
    let running = r#"--patch={"status": {"phase": "Running"}}"#;
    let pod = format!("pod/muster-guard-{}", lab.hex("a"));
    lab.kubectl(&["-n", NAMESPACE, "patch", &pod, "--subresource=status", running]).await.ok();
    lab.cli(&["check", "--stop", "c"]).await.ok();

    // As Argo CD and Flux do. A field that both wrote would be a conflict, or a difference.
    lab.add_node("d").await;
    minimum_becomes(&lab, 3).await;
    lab.kubectl(&["diff", "--server-side", &file]).await.ok();
    lab.kubectl(&["apply", "--server-side", &file]).await.ok();
    lab.member("d").pause();
    counted(&lab, "d", "False").await;
    lab.member("d").resume();
    counted(&lab, "d", "True").await;
    lab.cli(&["remove", "d", "--yes"]).await.ok();
    minimum_becomes(&lab, 2).await;
    assert_eq!(guard(&lab, "d").await, None);

    lab.kubectl(&["drain", "b"]).await.ok();
    lab.stop_coordinators().await;
    lab.start_coordinator("one").await;
    let says =
        |status: &_| finding(status, "DrainsBlocked").is_some_and(|found| found.message.contains("b is drained"));
    lab.settled_when("b is drained", says).await;
    assert_eq!(guard(&lab, "b").await, None);
    lab.cli(&["status"]).await.says("kubectl uncordon b").says("kubectl muster guard off");
    lab.annotate("c", REMOVE, "true").await;
    assert!(lab.held("c", "QuorumRisk").await.remedy.contains("uncordon"));

    lab.cli(&["guard", "off"]).await.ok();
    lab.finding("GuardLifted", "").await;
    minimum_becomes(&lab, 0).await;
    lab.cli(&["guard", "on"]).await.ok();
    minimum_becomes(&lab, 2).await;
    lab.kubectl(&["uncordon", "b"]).await.ok();
    lab.roll_becomes("a b").await;

    // Two that are left of three can spare none, until someone says that two is the size.
    assert!(!lab.finding("TooFewVoters", "").await.note);
    minimum_becomes(&lab, 2).await;
    lab.start_coordinator_with("one", &["--expected-voters=2"]).await;
    minimum_becomes(&lab, 0).await;
}

//! Changes with `--direct`, as the runbooks give them for observe mode and for a muster that does not work.

use muster_lab::{process::tool, shown::joined, *};

#[test]
fn no_runbook_needs_etcdctl() {
    assert!(!std::fs::read_to_string(repository().join("docs/runbooks.md")).unwrap().contains("etcdctl"));
}

#[tokio::test]
async fn with_no_coordinator_a_member_is_removed_only_if_that_is_safe_and_its_node_goes() {
    let mut lab = Lab::start(Setup::default().without_etcds_own_check()).await;
    lab.stop_coordinators().await;
    lab.delete_node("c").await;
    let (id, remove) = (lab.hex("c"), "kubectl muster remove --id ID --direct");
    lab.member("b").pause();
    lab.follow_runbook(remove, &[("ID", &id)]).await.exits(3).says("QuorumRisk");
    lab.member("b").resume();
    lab.serving("b").await;
    lab.make_etcd_leader("c").await;
    lab.follow_runbook(remove, &[("ID", &id)]).await.exits(0).says("last kube-apiserver");
    assert_eq!(lab.roll().await, "a b");
    lab.follow_runbook(remove, &[("ID", &id)]).await.exits(0).says("already");

    let patch = runbook_command("kubectl patch node NODE").replace("NODE", "c");
    let mut shell = tool("sh");
    shell.env("KUBECONFIG", lab.kubeconfig("admin")).env("HOME", lab.path("home"));
    Output::of(shell.args(["-c", &patch])).await.ok();
    lab.gone("c").await;
}

#[tokio::test]
async fn observe_modes_commands_promote_a_learner_and_follow_a_move() {
    let mut lab = Lab::bare(Setup::flags(&["--mode=observe"])).await;
    lab.start_coordinator("one").await;
    for node in ["a", "b", "c"] {
        lab.create_node(node).await;
        lab.start_agent(node, &["--role=control-plane"]).await;
    }
    let paste = async |lab: &Lab, start: &str| {
        let find = async || shown::printed_command(&lab.cli(&["status"]).await, start);
        let command = eventually(start, find).await;
        let words = command.strip_suffix(" --direct").unwrap().split(' ').skip(2).chain(["--yes"]);
        lab.directly("a", &Vec::from_iter(words)).await
    };
    let peers = lab.add_learner("d").await;
    lab.directly("a", &["promote", "--id", &lab.hex("d"), "--yes"]).await.exits(3).says("NotCaughtUp");
    lab.start_learner("d", &peers).await;
    paste(&lab, "kubectl muster promote").await.exits(0);
    assert!(lab.votes("d").await);

    let nowhere = format!("http://{}", lab.address("nobody", etcd::PEER_PORT));
    lab.directly("a", &["update-address", "--id", &lab.hex("c"), "--peer-url", &nowhere, "--yes"]).await.exits(3);
    lab.move_member("c", "elsewhere").await;
    lab.restart_member("c").await;
    lab.start_agent("c", &["--role=control-plane", &format!("--etcd-address={}", lab.ip("elsewhere"))]).await;
    paste(&lab, "kubectl muster update-address").await.exits(0);
    assert_eq!(lab.peer_url("c").await, lab.members["c"].peer_url);
}

#[tokio::test]
async fn under_nospace_with_a_dead_voter_each_printed_command_can_be_pasted() {
    let mut lab = Lab::bare(Setup::default().with_small_quota()).await;
    lab.kill_member("c");
    lab.fill().await;
    lab.paste_direct("a", "kubectl muster remove").await.exits(0).says("defrag --direct --etcd-endpoints");
    assert_eq!(joined(&lab.direct("a", &[]).await).matches("Alarm:").count(), 1);
    lab.paste_direct("a", "kubectl muster defrag").await.exits(0);
    lab.put("written", "again").await;
}

//! The coordinator with no flags but those that say where things are.

use kube::ResourceExt;
use muster_lab::{shown::finding, *};
use muster_proto::v1::{Status, Verdict};

#[tokio::test]
async fn no_deletion_or_annotation_costs_a_member_that_lives_or_is_rebooting() {
    let mut lab = Lab::start(Setup::default().with_defaults().without_etcds_own_check()).await;
    lab.delete_node("c").await;
    lab.spared("c", "MemberAlive").await;
    lab.take_back("c").await;

    lab.annotate("c", REMOVE, "true").await;
    lab.finding("AnnotationIgnored", "c").await;
    lab.cli(&["status"]).await.exits(3).says("--remove-annotation=true");
    lab.paste("kubectl muster keep c", &[]).await.ok();
    lab.node_when("c", "loses the annotation", |node| !node.annotations().contains_key(REMOVE)).await;

    lab.kill_node("c");
    lab.delete_node("c").await;
    lab.settled_when("10 s of the 5 minutes have passed", |status| {
        status.removals.iter().any(|removal| (200..290).contains(&removal.seconds_left))
    })
    .await;
    lab.restart_member("c").await;
    assert!(lab.spared("c", "MemberAlive").await.message.contains("rebooting"));
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn the_command_that_status_prints_removes_a_lost_member_at_once() {
    let mut lab = Lab::start(Setup::voters(&["a", "b", "c", "d"]).with_defaults().without_etcds_own_check()).await;
    lab.kill_node("d");
    lab.paste("kubectl muster remove d", &["--yes"]).await.ok();
    assert_eq!(lab.roll().await, "a b c");

    lab.kill_node("c");
    lab.delete_node("c").await;
    until("status says how long is left", async || lab.printed().await.contains("is dead; 4m ")).await;
    lab.paste("kubectl muster remove c", &["--yes"]).await.ok();
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn a_cluster_is_healthy_as_it_grows_and_not_once_it_has_shrunk_from_three() {
    let mut lab = Lab::start(Setup::voters(&["a"]).with_defaults().without_etcds_own_check()).await;
    for node in ["b", "c"] {
        lab.settled_when("it is healthy", |status| status.verdict() == Verdict::Healthy).await;
        lab.add_node(node).await;
    }
    for node in ["c", "b"] {
        until("it can be removed", async || lab.cli(&["check", node]).await.code == 4).await;
        lab.cli(&["remove", node, "--yes"]).await.ok();
        lab.kill_node(node);
        lab.delete_node(node).await;
    }
    lab.stop_coordinators().await;
    lab.direct("a", &[]).await.exits(3).says("TooFewVoters");
    lab.start_coordinator("one").await;
    lab.finding("TooFewVoters", "").await;
    lab.cli(&["status"]).await.exits(3).says("1 of 1 voters healthy, can lose 0 more; 3 are expected");

    lab.start_coordinator_with("one", &["--expected-voters=1"]).await;
    lab.settled_when("it is healthy", |status| status.verdict() == Verdict::Healthy).await;
    lab.direct("a", &[]).await.exits(0);
}

#[tokio::test]
async fn observe_mode_remembers_three_voters_under_a_new_leader() {
    let mut lab = Lab::bare(Setup::flags(&["--mode=observe"]).with_defaults().without_etcds_own_check()).await;
    lab.start_coordinator("one").await;
    let is_noted =
        async || lab.lease().await.is_some_and(|lease| lease.annotations().values().any(|value| value == "true"));
    until("the Lease has it", is_noted).await;
    lab.stop_coordinators().await;
    for node in ["c", "b"] {
        lab.remove_by_hand(node).await;
    }
    lab.start_coordinator("two").await;
    lab.leader().await;
    lab.renewals(2).await;
    let is_short = |status: &Status| finding(status, "TooFewVoters").is_some_and(|found| !found.note);
    lab.status_when("it is short of voters", is_short).await;
}

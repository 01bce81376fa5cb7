//! Members that live and look dead, or that look well and are not.

use std::time::Duration;

use muster_lab::{path::Cut, pki::Authority, shown::hold, *};
use tokio::time::sleep;

fn holding_the_live(voters: &[&'static str]) -> Setup {
    Setup { relayed: true, flags: vec!["--hold-live-members"], ..Setup::voters(voters) }.without_etcds_own_check()
}

/// Waits out the dead-member delay, and then deletes the Nodes of members that muster cannot use.
async fn are_out_of_reach_and_held(lab: &Lab, nodes: &[&str]) {
    for node in nodes {
        lab.seen_healthy(node, false).await;
    }
    lab.renewals(1).await;
    let is_shown = async || Some(lab.printed().await).filter(|printed| printed.contains("out of reach"));
    let before = eventually("status shows them as out of reach", is_shown).await;
    for node in nodes {
        lab.delete_node(node).await;
    }
    for node in nodes {
        lab.spared(node, "MemberAlive").await;
        lab.shown_as(node, "HEALTH_OUT_OF_REACH", "LIFE_ALIVE").await;
    }
    assert!(!before.contains("kubectl delete node") && !before.contains("kubectl muster remove"), "{before}");
}

#[tokio::test]
async fn the_last_member_to_reconnect_after_an_outage_is_not_taken_for_dead() {
    let mut setup = holding_the_live(&["a", "b", "c"]);
    // Shorter than the outage, and longer than c lags behind.
    setup.flags.push("--dead-member-delay=5s");
    let lab = Lab::start(setup).await;
    let all = ["a", "b", "c"];
    lab.settled().await;
    all.iter().for_each(|node| lab.paths.cut(node, Cut::Refuse));
    lab.kubectl(&["delete", "node", "--all", "--wait=false"]).await.ok();
    sleep(Duration::from_secs(8)).await;
    lab.paths.heal("a");
    lab.paths.heal("b");
    // c is late by as long as muster takes to act on the others, which no timer can hit on a busy machine.
    lab.spared("b", "MemberAlive").await;
    lab.paths.heal("c");

    for node in ["c", "a"] {
        lab.spared(node, "MemberAlive").await;
    }
    lab.renewals(1).await;
    assert_eq!(lab.roll().await, "a b c");
}

/// With no agent and no handshake, only etcd's leader can vouch for it.
async fn its_path_is_cut(lab: &mut Lab, cut: Cut) {
    lab.agents.remove("c");
    lab.paths.cut("c", cut);
    are_out_of_reach_and_held(lab, &["c"]).await;
    lab.paths.heal("c");
    lab.take_back("c").await;
}

async fn its_path_is_slow_and_has_one_gap(lab: &mut Lab) {
    lab.seen_healthy("c", true).await;
    lab.paths.delay("c", Duration::from_millis(600));
    lab.paths.stall("c");
    sleep(Duration::from_millis(2500)).await;
    lab.paths.reopen("c");
    lab.renewals(1).await;
    lab.delete_node("c").await;
    lab.spared("c", "MemberAlive").await;
    lab.shown_as("c", "HEALTH_HEALTHY", "LIFE_HEALTHY").await;
    lab.paths.heal("c");
    lab.take_back("c").await;
}

/// With no agent and no peers, only the handshake shows that it runs.
async fn its_certificate_is_rejected(lab: &mut Lab) {
    let files = Authority::new(&lab.path("elsewhere"), "other-ca").issue("etcd-c", &[lab.ip("c")]);
    lab.agents.remove("c");
    lab.spawn_member("c", &[&flag("cert-file", &files.cert), &flag("key-file", &files.key)]);
    lab.status_when("its certificate is rejected", |status| {
        status.members.iter().any(|member| member.node == "c" && member.error.contains("certificate"))
    })
    .await;
    // Only now: etcd serves no client until it has once heard from a quorum.
    lab.partition.isolate(&lab.members["c"]);
    are_out_of_reach_and_held(lab, &["c"]).await;
}

#[tokio::test]
async fn a_member_that_only_muster_has_trouble_with_is_held() {
    let mut lab = Lab::start(Setup { partitionable: true, ..holding_the_live(&["a", "b", "c"]) }).await;
    its_path_is_cut(&mut lab, Cut::Refuse).await;
    its_path_is_cut(&mut lab, Cut::BlackHole).await;
    its_path_is_slow_and_has_one_gap(&mut lab).await;
    its_certificate_is_rejected(&mut lab).await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn two_of_five_are_held_though_one_is_the_leader_that_would_vouch_for_the_other() {
    let lab = Lab::start(holding_the_live(&["a", "b", "c", "d", "e"])).await;
    lab.paths.cut("a", Cut::BlackHole);
    lab.paths.cut("e", Cut::Refuse);
    are_out_of_reach_and_held(&lab, &["a", "e"]).await;
    lab.renewals(1).await;
    assert_eq!(lab.roll().await, "a b c d e");
}

#[tokio::test]
async fn a_member_in_a_long_defragmentation_is_held_and_a_hung_one_is_not() {
    let mut lab = Lab::start(Setup { proxied: true, ..holding_the_live(&["a", "b", "c"]) }).await;
    lab.defragmenting.begin("c");
    are_out_of_reach_and_held(&lab, &["c"]).await;
    lab.defragmenting.end("c");
    lab.take_back("c").await;

    lab.agents.remove("c");
    lab.member("c").pause();
    lab.shown_as("c", "HEALTH_SILENT", "LIFE_DEAD").await;
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn a_member_that_comes_back_while_its_deletion_waits_is_held() {
    let mut lab = Lab::start(Setup::flags(&["--dead-member-delay=10m"]).without_etcds_own_check()).await;
    lab.kill_node("c");
    lab.seen_healthy("c", false).await;
    lab.delete_node("c").await;
    lab.settled_when("its silence is timed", |status| status.removals.iter().any(|it| it.seconds_left > 0)).await;
    lab.renewals(1).await;

    lab.spawn_member("c", &[]);
    lab.start_agent("c", &["--role=control-plane"]).await;
    lab.spared("c", "MemberAlive").await;
    lab.renewals(2).await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn a_voter_that_wakes_for_a_moment_releases_no_hold_until_it_is_steady() {
    let lab = Lab::start(Setup::default().without_etcds_own_check()).await;
    lab.member("c").pause();
    lab.delete_node("b").await;
    lab.held("b", "QuorumRisk").await;
    lab.renewals(1).await;

    lab.member("c").resume();
    lab.seen_healthy("c", true).await;
    sleep(Duration::from_millis(600)).await;
    lab.member("c").pause();
    lab.seen_healthy("c", false).await;
    // a's own list, because there would be no quorum to confirm it.
    assert_eq!(lab.etcd("a").member_list().await.unwrap().members().len(), 3, "b was removed, and quorum is lost");

    lab.member("c").resume();
    lab.seen_healthy("c", true).await;
    lab.renewals(2).await;
    assert!(hold(&lab.settled().await, &lab.hex("b"), "QuorumRisk").is_some());
    lab.gone("b").await;
    assert_eq!(lab.roll().await, "a c");
}

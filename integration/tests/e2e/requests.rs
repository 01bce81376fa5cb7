//! A request means one member, whatever is restored, reinstalled or renamed after it was made.

use std::path::Path;

use kube::ResourceExt;
use muster_lab::{
    proxy::{Moment, Strike, Write},
    *,
};
use serde_json::{Value, json};

const ALL: [&str; 3] = ["a", "b", "c"];

fn on_3_4() -> Setup {
    Setup { etcd: "etcd-3.4", ..Setup::default() }.without_etcds_own_check()
}

/// It keeps every ID.
async fn restore_every_member(lab: &mut Lab, snapshot: &Path) {
    lab.api_server = None;
    lab.restore(&ALL, snapshot).await;
    lab.start_members(&ALL, &[]).await;
    lab.start_api("a").await;
}

/// Waits until muster has dealt with c's `remove` annotation, and demands that it took it off and removed nothing.
async fn the_annotation_is_void(lab: &Lab) {
    let node = lab
        .node_when("c", "has had its answer", |node| {
            !node.annotations().contains_key(REMOVE) || node.annotations().contains_key(REMOVED)
        })
        .await;
    assert!(!node.annotations().contains_key(REMOVED), "c's member was removed");
    lab.bound("c").await;
    lab.renewals(1).await;
    assert_eq!((lab.settled().await.removals, lab.roll().await.as_str()), (Vec::new(), "a b c"));
}

#[tokio::test]
async fn an_annotation_from_observe_mode_does_not_come_back_with_a_snapshot() {
    let mut lab = Lab::bare(on_3_4()).await;
    for node in ALL {
        lab.create_node(node).await;
        lab.start_agent(node, &["--role=control-plane"]).await;
    }
    lab.edit("c", json!({"annotations": {REMOVE: "true", NODE_NAME: lab.members["c"].name}})).await;
    lab.start_coordinator_with("one", &["--mode=observe"]).await;
    lab.status_when("it has seen every agent", |status| status.agents.len() == 3).await;
    let snapshot = lab.snapshot("a").await;
    lab.edit("c", json!({"annotations": {REMOVE: null}})).await;
    lab.stop_coordinators().await;
    lab.start_coordinator("one").await;
    lab.bound("c").await;
    lab.settled().await;

    restore_every_member(&mut lab, &snapshot).await;
    the_annotation_is_void(&lab).await;
}

#[tokio::test]
async fn a_cancelled_request_does_not_come_back_with_a_restore_that_no_coordinator_saw() {
    let mut lab = Lab::start(on_3_4()).await;
    lab.kill_member("b");
    lab.annotate("c", REMOVE, "true").await;
    lab.held("c", "QuorumRisk").await;
    let snapshot = lab.snapshot("a").await;
    lab.cli(&["keep", "c"]).await.ok();
    lab.stop_coordinators().await;

    restore_every_member(&mut lab, &snapshot).await;
    lab.start_coordinator("one").await;
    the_annotation_is_void(&lab).await;
}

#[tokio::test]
async fn an_annotation_does_not_fall_on_a_namesake_that_joined_between_two_installs() {
    let mut lab = Lab::start(Setup::default().without_etcds_own_check()).await;
    lab.stop_coordinators().await;
    lab.annotate("c", REMOVE, "true").await;
    lab.start_coordinator_with("one", &["--mode=release"]).await;
    until("the records have gone", async || lab.keys("muster/v1/records/").await.is_empty()).await;
    lab.settled().await;
    lab.stop_coordinators().await;

    // kubeadm names a member after its host, every time.
    let name = lab.members["c"].name.clone();
    lab.remove_by_hand("c").await;
    lab.define_member("c", "c").await;
    lab.members.get_mut("c").unwrap().name = name;
    lab.join_as_defined("c").await;
    lab.start_coordinator("one").await;
    the_annotation_is_void(&lab).await;
}

/// With no finalizer on it, the Node goes at once. Then the machine is switched off.
async fn a_node_that_went_meanwhile_leaves_an_orphan(lab: &mut Lab) {
    lab.delete_node("c").await;
    lab.gone("c").await;
    lab.kill_node("c");
    lab.stop_coordinators().await;
    lab.start_coordinator("one").await;
    lab.seen_healthy("c", false).await;
    lab.renewals(2).await;
    assert_eq!(lab.roll().await, "a b c", "c's member was removed");
    let status = lab.settled().await;
    assert!(status.findings.iter().any(|found| found.kind == "Orphan" && found.member_id == lab.hex("c")));
    assert_eq!(status.removals, []);
}

#[tokio::test]
async fn enforce_mode_does_no_more_than_observe_mode_showed() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.stop_coordinators().await;
    lab.start_coordinator_with("one", &["--mode=observe"]).await;
    lab.leader().await;
    lab.cli(&["release"]).await.ok();
    lab.annotate("c", KEEP, "true").await;
    a_node_that_went_meanwhile_leaves_an_orphan(&mut lab).await;
}

#[tokio::test]
async fn a_reinstall_does_not_act_on_a_deletion_from_when_muster_was_away() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.stop_coordinators().await;
    lab.cli(&["release"]).await.ok();
    a_node_that_went_meanwhile_leaves_an_orphan(&mut lab).await;
}

#[tokio::test]
async fn anything_but_a_plain_no_keeps_the_member() {
    let mut lab = Lab::start(Setup::flags(&["--live-member-delay=0s"]).without_etcds_own_check()).await;
    let delete_with = async |lab: &Lab, marks: &Value| {
        lab.edit("c", marks.clone()).await;
        lab.delete_node("c").await;
        lab.gone("c").await;
        lab.roll().await
    };
    for (place, value) in [("annotations", "yes"), ("annotations", "1"), ("annotations", "ture"), ("labels", "true")] {
        let marks = json!({place: {KEEP: value}});
        assert_eq!(delete_with(&lab, &marks).await, "a b c", "with {marks}");
        lab.register("c").await;
    }
    assert_eq!(delete_with(&lab, &json!({"annotations": {KEEP: "false"}})).await, "a b");
}

#[tokio::test]
async fn a_removal_that_may_have_been_sent_stays_open_when_its_member_is_renamed() {
    let setup = Setup { proxied: true, ..Setup::flags(&["--live-member-delay=0s"]) };
    let mut lab = Lab::start(setup.without_etcds_own_check()).await;
    lab.stop_coordinator("two").await;
    lab.settled().await;
    let victim = Some(lab.coordinators["one"].pid());
    lab.trap.arm(Strike { only: Write::MemberRemove, skip: 0, moment: Moment::Before, victim });
    lab.delete_node("c").await;
    lab.trap.springs().await;

    lab.members.get_mut("c").unwrap().name = "renamed".to_owned();
    lab.restart_member("c").await;
    assert!(lab.listed().await.iter().any(|member| member.name() == "renamed"));
    // This keeps the next leader from sending it again, so that the intent can be seen.
    lab.member("b").pause();
    lab.start_coordinator("one").await;
    let removals = lab.settled().await.removals;
    assert!(removals.iter().any(|open| open.member_id == lab.hex("c") && open.may_have_been_sent), "it is forgotten");
    lab.cli(&["keep", "--id", &lab.hex("c")]).await.exits(4).says("may have been sent");

    lab.member("b").resume();
    lab.gone("c").await;
    lab.roll_becomes("a b").await;
}

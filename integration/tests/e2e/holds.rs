//! Removals that muster holds back.

use kube::ResourceExt;
use muster_lab::{api::has_finalizer, *};
use muster_proto::v1::{
    CheckRemovalRequest, KeepMemberRequest, Removability, RemoveMemberRequest, WatchStatusRequest, keep_member_request,
    remove_member_request,
};

use crate::leadership::footprint;

#[tokio::test]
async fn deleting_every_node_at_once_removes_nothing_until_a_person_decides() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.kubectl(&["delete", "node", "--all", "--wait=false"]).await.ok();
    for node in ["a", "b", "c"] {
        let hold = lab.held(node, "MassDeletion").await;
        assert!(
            hold.needs_approval
                && hold.numbers["peak"] == 3
                && hold.remedy.contains(&format!("kubectl muster remove {node}"))
        );
    }
    lab.event("b", "RemovalHeld", "MassDeletion").await;

    // Neither the member's death, nor a new leader, nor time ends it.
    lab.kill_node("c");
    lab.stop_coordinators().await;
    lab.start_coordinator("one").await;
    lab.start_coordinator("two").await;
    lab.renewals(2).await;
    lab.held("c", "MassDeletion").await;
    assert_eq!(lab.roll().await, "a b c");

    let mut through_standby = lab.operator(&lab.standby().await).await;
    let keep = KeepMemberRequest { target: Some(keep_member_request::Target::Node("b".into())) };
    assert!(through_standby.keep_member(keep).await.unwrap().get_ref().node_released);
    lab.gone("b").await;
    let approve = RemoveMemberRequest { target: Some(remove_member_request::Target::Node("c".into())) };
    assert_eq!(through_standby.remove_member(approve).await.unwrap().get_ref().member_id, lab.hex("c"));
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
    let status = lab.settled_when("it is closed", |status| !status.history.is_empty()).await;
    assert_eq!(status.history[0].requester, "operator/tess");
}

#[tokio::test]
async fn deleting_nodes_one_by_one_stops_at_two() {
    let lab = Lab::start(Setup::default()).await;
    lab.delete_node("c").await;
    lab.gone("c").await;
    lab.delete_node("b").await;
    assert_eq!(lab.held("b", "MassDeletion").await.numbers["staying"], 1);
    lab.renewals(2).await;
    assert_eq!(lab.roll().await, "a b");
}

async fn a_healthy_member_waits_for_a_sick_one(hung: bool, is_explicit: bool) {
    let mut lab = Lab::start(Setup::default().without_etcds_own_check()).await;
    let mut watch =
        lab.operator(&lab.standby().await).await.watch_status(WatchStatusRequest {}).await.unwrap().into_inner();
    if hung {
        lab.member("b").pause()
    } else {
        lab.kill_member("b")
    }
    if is_explicit {
        // It skips the delay, and so comes while the last probe still calls b healthy.
        lab.annotate("c", REMOVE, "true").await;
    }
    lab.delete_node("c").await;
    // If a has missed a probe, it is not counted at first either.
    let counts_a = async || Some(lab.held("c", "QuorumRisk").await).filter(|hold| hold.numbers["healthy"] > 0);
    let hold = eventually("the hold counts a", counts_a).await;
    assert_eq!((hold.numbers["healthy"], hold.numbers["needed"], hold.needs_approval), (1, 2, false));
    while watch
        .message()
        .await
        .unwrap()
        .unwrap()
        .status
        .unwrap()
        .removals
        .iter()
        .all(|removal| removal.holds.is_empty())
    {}

    lab.start_agent("c", &["--role=control-plane"]).await;
    lab.renewals(2).await;
    lab.held("c", "QuorumRisk").await;
    lab.put("still", "writable").await;
    assert!(has_finalizer(&lab.node("c").await));
    assert_eq!(lab.roll().await, "a b c");

    if hung {
        lab.member("b").resume()
    } else {
        lab.restart_member("b").await
    }
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn a_healthy_member_waits_for_a_hung_one_through_its_agents_restart() {
    a_healthy_member_waits_for_a_sick_one(true, false).await;
}

#[tokio::test]
async fn an_explicit_request_waits_for_a_hung_member_too() {
    a_healthy_member_waits_for_a_sick_one(true, true).await;
}

#[tokio::test]
async fn a_healthy_member_waits_for_a_dead_one() {
    a_healthy_member_waits_for_a_sick_one(false, false).await;
}

#[tokio::test]
async fn the_last_api_server_stays_until_there_is_another() {
    let mut lab = Lab::start(Setup { own_slices: true, ..Setup::default() }).await;
    lab.start_agent("c", &["--role=control-plane", "--address=192.0.2.3"]).await;
    lab.serve_api_at(&["192.0.2.3"]).await;
    lab.list_becomes(ENDPOINTS, &[lab.ip("a").to_string(), lab.ip("b").to_string(), "192.0.2.3".into()]).await;
    lab.list_becomes(API_ADDRESSES, &["192.0.2.3:6443"]).await;
    lab.annotate("c", REMOVE, "true").await;
    lab.held("c", "LastApiServer").await;

    // Keeping cancels the annotation for good.
    lab.cli(&["keep", "c"]).await.exits(0).says("cancelled");
    lab.node_when("c", "no longer asks", |node| !node.annotations().contains_key(REMOVE)).await;
    lab.delete_node("c").await;
    lab.held("c", "LastApiServer").await;
    lab.serve_api_at(&["192.0.2.3", "192.0.2.1"]).await;
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn policy_holds_apply_to_live_members_and_a_check_writes_nothing() {
    let mut lab = Lab::start(Setup {
        flags: vec!["--min-voters=4", "--hold-live-members"],
        ..Setup::voters(&["a", "b", "c", "d"])
    })
    .await;
    lab.settled().await;
    let before = footprint(&lab).await;
    let mut operator = lab.operator(&lab.standby().await).await;
    for (nodes, expected) in [(&["c"][..], Removability::NeedsApproval), (&["a", "b", "c", "d"], Removability::Refused)]
    {
        let request =
            CheckRemovalRequest { nodes: nodes.iter().map(|&node| node.into()).collect(), member_ids: Vec::new() };
        assert_eq!(operator.check_removal(request).await.unwrap().get_ref().removability(), expected);
    }
    assert_eq!(footprint(&lab).await, before);

    lab.delete_node("c").await;
    lab.held("c", "MinVoters").await;
    lab.held("c", "MemberAlive").await;
    lab.kill_node("d");
    lab.delete_node("d").await;
    lab.gone("d").await;
    assert_eq!(lab.roll().await, "a b c");

    // The hold also ends when the member leaves some other way.
    lab.remove_by_hand("c").await;
    lab.gone("c").await;
}

#[tokio::test]
async fn a_hold_that_outlasts_its_node_never_points_at_the_replacement() {
    let mut lab = Lab::start(Setup::flags(&["--hold-live-members"])).await;
    lab.join("d").await;
    lab.delete_node("c").await;
    lab.held("c", "MemberAlive").await;
    lab.kill_node("c");
    lab.settled_when("c is silent", |status| status.quorum.unwrap().healthy == 3).await;
    lab.edit("c", serde_json::json!({"finalizers": null})).await;
    lab.create_node_at("c", &lab.ip("d").to_string(), serde_json::json!({})).await;
    lab.start_agent("c", &[&flag("data-dir", lab.path("d"))]).await;
    lab.node_when("c", "is bound to the replacement", has_finalizer).await;

    lab.cli(&["remove", "c", "--yes"]).await.exits(4).says("an earlier Node named c");
    assert!(lab.held("c", "MemberAlive").await.remedy.contains(&format!("remove --id {}", lab.hex("c"))));
    lab.cli(&["remove", "--id", &lab.hex("c"), "--yes"]).await.ok();
    assert_eq!(lab.roll().await, "a b d");
}

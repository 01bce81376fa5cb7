//! What status prints is safe to paste.

use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use muster_lab::{
    shown::{finding, joined},
    *,
};
use muster_proto::v1::Status;
use serde_json::json;

const DELETE: &str = "kubectl delete node";

async fn the_only_api_server_is_not_called_removable(lab: &mut Lab) {
    lab.start_agent("c", &["--role=control-plane", "--address=192.0.2.3"]).await;
    lab.serve_api_at(&["192.0.2.3"]).await;
    lab.list_becomes(ENDPOINTS, &[lab.ip("a").to_string(), lab.ip("b").to_string(), "192.0.2.3".into()]).await;
    lab.list_becomes(API_ADDRESSES, &["192.0.2.3:6443"]).await;
    let status = lab.direct("a", &["-o=json"]).await.json();
    let c = status["members"].as_array().unwrap().iter().find(|member| member["id"] == lab.hex("c")).unwrap();
    assert!(c["removability"] == "REMOVABILITY_HELD" || c["removability"] == "REMOVABILITY_UNSPECIFIED", "{c}");
}

/// It cannot see whether the Node is cordoned, or has `keep-member`.
async fn no_deletion_is_offered(lab: &mut Lab) {
    lab.kill_node("b");
    let printed = joined(&lab.direct("a", &[]).await);
    assert!(printed.contains("2 of 3") && !printed.contains(DELETE), "{printed}");
}

async fn a_wiped_member_is_not_simply_called_healthy(lab: &mut Lab) {
    lab.wipe_member("b").await;
    lab.direct("b", &[]).await.says("as a wiped member would");
}

async fn no_removal_is_invented_after_a_restore(lab: &mut Lab) {
    lab.coordinators.clear();
    lab.api_server = None;
    ["b", "c"].iter().for_each(|node| lab.kill_node(node));
    lab.spawn_member("a", &["--force-new-cluster"]);
    lab.serving("a").await;
    let printed = joined(&lab.direct("a", &[]).await);
    assert!(printed.contains("1 of 1") && !printed.contains("kubectl muster remove"), "{printed}");
    assert_eq!(lab.direct("a", &["-o=json"]).await.json()["removals"], json!([]));
}

#[tokio::test]
async fn direct_status_takes_the_nodes_for_unknown_and_not_for_absent() {
    let mut lab = Lab::start(Setup { own_slices: true, ..Setup::default() }).await;
    the_only_api_server_is_not_called_removable(&mut lab).await;
    no_deletion_is_offered(&mut lab).await;
    a_wiped_member_is_not_simply_called_healthy(&mut lab).await;
    no_removal_is_invented_after_a_restore(&mut lab).await;
}

async fn deleting_c_is_offered(lab: &Lab, is_offered: bool, when: &str) {
    until(&format!("the offer to delete c is {is_offered} {when}"), async || {
        let printed = lab.printed().await;
        printed.contains("silent") && printed.contains(&format!("{DELETE} c")) == is_offered
    })
    .await;
}

#[tokio::test]
async fn deleting_a_node_is_offered_only_if_it_is_dead_and_nobody_expects_it_back() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.kubectl(&["cordon", "c"]).await.ok();
    lab.kill_node("c");
    lab.seen_healthy("c", false).await;
    lab.renewals(2).await;
    let printed = lab.printed().await;
    assert!(!printed.contains(DELETE), "c is only rebooting: {printed}");

    lab.kubectl(&["uncordon", "c"]).await.ok();
    deleting_c_is_offered(&lab, true, "with no stop planned").await;
    let member = lab.shown_as("c", "HEALTH_SILENT", "LIFE_DEAD").await;
    assert!(member["advice"].as_str().unwrap().contains(DELETE), "{member}");
    lab.annotate("c", KEEP, "true").await;
    deleting_c_is_offered(&lab, false, "with keep-member").await;
    lab.edit("c", json!({"annotations": {KEEP: null}})).await;
    deleting_c_is_offered(&lab, true, "without keep-member").await;
    lab.start_agent("c", &["--role=control-plane"]).await;
    deleting_c_is_offered(&lab, false, "while its agent is connected").await;
}

async fn the_batch_has_one_account(lab: &Lab) {
    let status = lab.settled().await;
    let holds: Vec<_> = status.removals.iter().map(|removal| &removal.holds[..]).collect();
    assert!(matches!(holds[..], [[a], [b], [c]] if a.numbers == b.numbers && b.numbers == c.numbers), "{holds:?}");
    let printed = lab.printed().await;
    assert_eq!(printed.matches("kubectl muster keep --all").count(), 1, "{printed}");
}

async fn an_orphan_is_told_how_to_get_its_node_back(lab: &Lab, node: &str) {
    let find = |status: &Status| {
        status.findings.iter().find(|found| found.kind == "Orphan" && found.member_id == lab.hex(node)).cloned()
    };
    let remedy = find(&lab.settled_when("it is an orphan", |status| find(status).is_some()).await).unwrap().remedy;
    for words in ["systemctl restart kubelet", ETCD_LABEL, CONTROL_PLANE, MASTER] {
        assert!(remedy.contains(words), "`{words}` is not in: {remedy}");
    }
}

#[tokio::test]
async fn deleting_every_node_is_explained_once_and_undone_by_one_command() {
    let mut lab = Lab::start(Setup::flags(&["--steady-delay=0s"])).await;
    let all = ["a", "b", "c"];
    let delete_all = async |lab: &Lab| {
        lab.kubectl(&["delete", "node", "--all", "--wait=false"]).await.ok();
        for node in all {
            lab.spared(node, "MassDeletion").await;
        }
    };
    delete_all(&lab).await;
    the_batch_has_one_account(&lab).await;
    lab.cli(&["keep", "--all"]).await.ok();
    for node in all {
        lab.gone(node).await;
        an_orphan_is_told_how_to_get_its_node_back(&lab, node).await;
    }

    for node in all {
        lab.register(node).await;
    }
    delete_all(&lab).await;
    lab.member("c").pause();
    lab.held("a", "QuorumRisk").await;
    let printed = lab.printed().await;
    assert!(printed.contains("3 Nodes were deleted") && printed.contains("QuorumRisk"), "{printed}");
    lab.member("c").resume();
    lab.cli(&["keep", "a", "b"]).await.ok();
    lab.gone("a").await;
    lab.gone("b").await;
    lab.spared("c", "MassDeletion").await;
    assert_eq!(lab.roll().await, "a b c");
}

async fn an_id_with_a_digit_missing_is_a_usage_error(lab: &Lab) {
    let id = lab.hex("c");
    for typo in [&id[..id.len() - 1], &id[1..], &format!("{}{}", &id[..7], &id[8..])] {
        lab.cli(&["remove", "--id", typo, "--yes"]).await.exits(2);
    }
    assert_eq!(lab.roll().await, "a b c");
}

/// `member update` would make it a voter.
async fn a_learner_that_moved_is_not_to_be_updated(lab: &mut Lab) {
    lab.define_member("d", "d").await;
    let peers = lab.add_member("d", true).await;
    lab.spawn_member("d", &[&peers, "--initial-cluster-state=existing"]);
    lab.register("d").await;
    lab.start_agent("d", &["--role=control-plane", &format!("--etcd-address={}", lab.ip("elsewhere"))]).await;
    let remedy = lab.finding("AddressDrift", "d").await.remedy;
    assert!(!remedy.is_empty() && !remedy.contains("member update") && !remedy.contains("update-address"), "{remedy}");
}

async fn raise(lab: &Lab, kind: AlarmType, member: u64) -> Status {
    let mut options = AlarmOptions::new();
    options.with_member(member);
    lab.etcd("a").alarm(AlarmAction::Activate, kind, Some(options)).await.unwrap();
    let name = kind.as_str_name();
    lab.status_when(name, |status| finding(status, "Alarm").is_some_and(|alarm| alarm.message.contains(name))).await
}

async fn a_full_etcd_says_so_in_the_headline(lab: &Lab) {
    let summary = raise(lab, AlarmType::Nospace, lab.members["a"].id).await.summary;
    assert!(summary.contains("writes fail"), "{summary}");
    let mut options = AlarmOptions::new();
    options.with_member(lab.members["a"].id);
    lab.etcd("a").alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await.unwrap();
    lab.status_when("it is disarmed", |status| finding(status, "Alarm").is_none()).await;
}

/// Member 0 means that etcd cannot tell whose data is bad.
async fn corruption_of_member_zero_blames_nobody(lab: &Lab) {
    let status = raise(lab, AlarmType::Corrupt, 0).await;
    let alarm = finding(&status, "Alarm").unwrap();
    assert_eq!(alarm.member_id, "", "{alarm:?}");
    assert!(alarm.message.contains("names no present member"), "{alarm:?}");
    assert!(status.members.iter().all(|member| member.alarms.is_empty()));
}

#[tokio::test]
async fn a_typo_a_learner_and_alarms_are_each_taken_for_what_they_are() {
    let mut lab = Lab::start(Setup::default().without_etcds_own_check()).await;
    an_id_with_a_digit_missing_is_a_usage_error(&lab).await;
    a_learner_that_moved_is_not_to_be_updated(&mut lab).await;
    a_full_etcd_says_so_in_the_headline(&lab).await;
    corruption_of_member_zero_blames_nobody(&lab).await;
}

//! Joins that do not finish by themselves, and the number of voters.

use kube::ResourceExt;
use muster_lab::{
    api::has_finalizer,
    proxy::{Moment, Strike, Write},
    shown::finding,
    *,
};
use muster_proto::v1::{Status, Verdict};
use serde_json::json;

fn managed() -> Setup {
    Setup::flags(&["--manage-learners", "--learner-delay=3s"]).without_etcds_own_check()
}

/// Runs the last command of a remedy.
async fn paste(lab: &Lab, remedy: &str) -> Output {
    let words: Vec<&str> = remedy.rsplit_once("$ kubectl muster ").unwrap().1.split(' ').chain(["--yes"]).collect();
    lab.cli(&words).await
}

async fn remedy_when(lab: &Lab, kind: &str, words: &str) -> String {
    let says = |status: &Status| finding(status, kind).is_some_and(|found| found.message.contains(words));
    finding(&lab.settled_when(words, says).await, kind).unwrap().remedy.clone()
}

async fn a_learner_that_catches_up_late_is_offered_its_promotion(etcd: &'static str) {
    // On a busy machine a voter can miss a probe, and the wait after that would hold the commands below.
    let setup = Setup { etcd, ..Setup::flags(&["--learner-delay=1s", "--expected-voters=4", "--steady-delay=0s"]) };
    let mut lab = Lab::start(setup.without_etcds_own_check()).await;
    let (peers, leader) = (lab.add_learner("d").await, lab.leader().await);
    lab.create_node("d").await;
    assert!(remedy_when(&lab, "Orphan", "has stalled").await.ends_with(&format!("remove --id {}", lab.hex("d"))));
    lab.cli(&["promote", "--id", &lab.hex("d"), "--yes"]).await.exits(3).says("NotCaughtUp");

    lab.start_learner("d", &peers).await;
    let remedy = remedy_when(&lab, "Orphan", "has caught up").await;
    lab.renewals(2).await;
    assert!(!lab.votes("d").await, "it was promoted unasked");
    lab.cli(&["status"]).await.exits(3).says("4 are expected").says("TooFewVoters");
    assert_eq!(lab.metric(&leader, r#"muster_findings{kind="TooFewVoters"}"#).await, Some(1.0));
    lab.cli(&["promote", "d", "--yes"]).await.exits(4).says(&format!("--id {}", lab.hex("d")));
    lab.cli(&["promote", "--id", &lab.hex("d")]).await.exits(2).says("--yes");
    let viewer = lab.muster_ca.identity("viewer/val", &[]);
    let request = json!({"member_id": lab.hex("d")}).to_string();
    assert!(
        lab.grpcurl(&leader, &viewer, &request, "muster.v1.Cluster/PromoteMember")
            .await
            .stderr
            .contains("PermissionDenied")
    );

    paste(&lab, &remedy).await.exits(0).says("has been promoted");
    assert!(lab.votes("d").await);
    lab.event("d", "MemberPromoted", "by operator/tess").await;
    assert_eq!(lab.metric(&leader, r#"muster_changes_total{kind="Promotion"}"#).await, Some(1.0));
    lab.start_agent("d", &[]).await;
    let status = lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
    assert_eq!((status.past_changes[0].kind.as_str(), status.history.len()), ("Promotion", 0));
    lab.cli(&["status"]).await.exits(0).says("Promotion of d");
    let again = lab.cli(&["promote", "d", "--yes", "-o=json"]).await.exits(0).json();
    assert_eq!(again["decision"]["alreadyDone"], true);
}

#[tokio::test]
async fn promote_finishes_a_join_on_etcd_3_4() {
    a_learner_that_catches_up_late_is_offered_its_promotion("etcd-3.4").await;
}

#[tokio::test]
async fn promote_finishes_a_join_on_etcd_3_5() {
    a_learner_that_catches_up_late_is_offered_its_promotion("etcd-3.5").await;
}

/// With one voter, promoting a learner that cannot vote stops the cluster for good.
#[tokio::test]
async fn a_learner_that_etcd_would_promote_is_held_if_it_is_cut_off_or_dead() {
    let setup = Setup { partitionable: true, ..Setup::voters(&["a"]) };
    let mut lab = Lab::start(setup.without_etcds_own_check()).await;
    for number in 0..3000 {
        lab.etcd("a").put(format!("filler/{number}"), "", None).await.unwrap();
    }
    lab.join_as_learner("b").await;
    remedy_when(&lab, "Learner", "has caught up").await;

    // It is asked for before muster can know, so only the check after the intent stands in the way.
    let mut operator = lab.operator(&lab.standby().await).await;
    lab.partition.isolate(&lab.members["b"]);
    let target = Some(muster_proto::v1::promote_member_request::Target::Node("b".into()));
    let answer = operator.promote_member(muster_proto::v1::PromoteMemberRequest { target, dry_run: false }).await;
    let decision = answer.unwrap().into_inner().decision.unwrap();
    if decision.recorded {
        lab.settled_when("it is held", |status| status.changes.iter().any(|change| !change.holds.is_empty())).await;
    } else {
        // On a busy machine a hold can come first, and then nothing is recorded.
        assert!(!decision.holds.is_empty(), "{decision:?}");
        lab.settled().await;
    }
    lab.cli(&["keep", "b"]).await.ok();
    for number in 0..150 {
        lab.etcd("a").put(format!("filler/{number}"), "", None).await.unwrap();
    }
    lab.cli(&["promote", "b", "--yes"]).await.exits(3).says("over 100 entries behind");

    lab.partition.heal(&lab.members["b"]);
    remedy_when(&lab, "Learner", "has caught up").await;
    lab.kill_member("b");
    lab.cli(&["promote", "b", "--yes"]).await.exits(3).says("does not answer");
    assert!(!lab.votes("b").await && lab.settled().await.changes.is_empty());
    // etcd's own check would not have helped.
    lab.etcd("a").member_promote(lab.members["b"].id).await.unwrap();
}

#[tokio::test]
async fn the_timer_clears_a_failed_join_and_finishes_the_next() {
    let mut lab = Lab::start(Setup { relayed: true, partitionable: true, ..managed() }).await;
    let leader = lab.leader().await;
    lab.create_node("d").await;
    lab.add_learner("d").await;
    lab.roll_becomes("a b c").await;
    lab.event("d", "MemberRemoved", "Timer").await;
    assert_eq!(lab.metric(&leader, r#"muster_removals_total{trigger="Timer"}"#).await, Some(1.0));

    // A voter is down, so it waits. Out of muster's reach it is not taken for stalled.
    lab.kill_member("c");
    lab.join_as_learner("e").await;
    lab.renewals(3).await;
    lab.paths.cut("e", path::Cut::Refuse);
    lab.renewals(3).await;
    assert_eq!((lab.roll().await.as_str(), lab.votes("e").await), ("a b c e", false));
    lab.paths.heal("e");
    lab.restart_member("c").await;
    lab.event("e", "MemberPromoted", "Timer").await;
    assert!(lab.votes("e").await);

    // This one answers muster, and gets nothing from its peers.
    let peers = lab.add_learner("f").await;
    lab.start_learner("f", &peers).await;
    lab.partition.isolate(&lab.members["f"]);
    lab.roll_becomes("a b c e").await;
}

#[tokio::test]
async fn observe_mode_shows_the_timers_changes_and_makes_none() {
    let mut lab = Lab::start(managed()).await;
    lab.stop_coordinators().await;
    lab.start_coordinator_with("one", &["--mode=observe"]).await;
    let peers = lab.add_learner("d").await;
    let plans = |words: &'static str| move |status: &Status| status.planned.iter().any(|step| step.contains(words));
    lab.status_when("a removal is shown", plans("remove the stalled learner")).await;
    lab.renewals(1).await;
    lab.start_learner("d", &peers).await;
    lab.create_node("d").await;
    lab.start_agent("d", &[]).await;
    lab.status_when("a promotion is shown", plans("promote member")).await;
    lab.renewals(1).await;
    assert_eq!((lab.roll().await.as_str(), lab.votes("d").await), ("a b c d", false));
    lab.cli(&["promote", "d", "--yes"]).await.exits(4).says("observe mode");
}

/// The learner has died, and someone promotes it just as muster's removal goes unanswered.
#[tokio::test]
async fn a_removal_is_not_sent_again_once_its_learner_has_been_promoted() {
    let mut lab = Lab::start(Setup { proxied: true, ..managed() }).await;
    let peers = lab.add_learner("d").await;
    // Nothing is timed while nobody leads.
    lab.stop_coordinators().await;
    lab.start_learner("d", &peers).await;
    for number in 0..2000 {
        lab.etcd("a").put(format!("filler/{number}"), "", None).await.unwrap();
    }
    // A write waits only for the voters, and etcd promotes no learner that is far behind.
    let index_of = async |node: &str| lab.etcd(node).status().await.map_or(0, |status| status.raft_index());
    let written = index_of("a").await;
    until("d has caught up", async || index_of("d").await >= written).await;
    lab.member("d").pause();
    lab.start_coordinator("one").await;
    lab.trap.arm(Strike { only: Write::MemberRemove, skip: 0, moment: Moment::Before, victim: None });
    lab.trap.springs().await;
    lab.coordinators["one"].pause();
    lab.promote_by_hand("d").await;
    lab.coordinators["one"].resume();

    lab.settled_when("the removal is no longer wanted", |status| {
        status.removals.iter().any(|removal| removal.step.starts_with("no longer wanted"))
    })
    .await;
    lab.settled_when("it is dropped", |status| status.removals.is_empty()).await;
    assert!(lab.votes("d").await && lab.trap.take_calls().is_empty());
}

#[tokio::test]
async fn a_learner_that_never_started_goes_with_its_node() {
    let mut lab = Lab::start(Setup::default().without_etcds_own_check()).await;
    // Nothing ties this Node to it but an address that its own kubelet wrote.
    lab.add_learner("d").await;
    lab.create_node("d").await;
    lab.finding("Orphan", "d").await;
    lab.delete_node("d").await;
    lab.gone("d").await;
    lab.renewals(1).await;
    assert_eq!(lab.roll().await, "a b c d");

    for (node, labels, has_agent) in [("d", json!({CONTROL_PLANE: ""}), false), ("e", json!({}), true)] {
        lab.create_node_at(node, &lab.ip(node).to_string(), labels).await;
        if has_agent {
            lab.add_learner(node).await;
            lab.start_agent(node, &[&format!("--etcd-name={node}"), &format!("--etcd-address={}", lab.ip(node))]).await;
        }
        let tied = lab.node_when(node, "is tied to the learner", has_finalizer).await;
        assert!(!tied.labels().contains_key(ETCD_LABEL));
        lab.delete_node(node).await;
        lab.gone(node).await;
        assert_eq!(lab.roll().await, "a b c");
    }
}

#[tokio::test]
async fn a_dead_member_is_adopted_though_its_name_has_capitals() {
    let mut lab = Lab::bare(Setup::default().without_etcds_own_check()).await;
    lab.define_member("rack3", "rack3").await;
    lab.members.get_mut("rack3").unwrap().name = "Rack3".to_owned();
    lab.join_as_defined("rack3").await;
    lab.kill_member("rack3");
    lab.create_node_at("rack3", &lab.ip("rack3").to_string(), json!({CONTROL_PLANE: ""})).await;
    lab.start_coordinator("one").await;
    lab.bound("rack3").await;
    lab.delete_node("rack3").await;
    lab.roll_becomes("a b c").await;
}

#[tokio::test]
async fn a_member_whose_data_is_lost_is_not_taken_for_a_dead_machine() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.kill_member("c");
    std::fs::remove_dir_all(&lab.members["c"].data).unwrap();
    lab.shown_as("c", "HEALTH_SILENT", "LIFE_DEAD").await;
    let printed = lab.printed().await;
    assert!(printed.contains("is up, and its etcd is not") && printed.contains("kubectl muster rejoin"), "{printed}");
    assert!(!printed.contains("delete node"), "{printed}");
}

//! One build takes over from the other, a replica at a time, in the middle of its work.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use muster_lab::{
    Build::{Current, Released},
    proxy::{Moment, Strike, Write},
    *,
};
use muster_proto::v1::{
    GetStatusRequest, RemoveMemberRequest, Status, cluster_client::ClusterClient, remove_member_request::Target,
};

/// Replaces the standby and then the leader, and after each waits for the same holds.
async fn roll_out(lab: &mut Lab, build: Build, holds: &[(&str, &str)]) {
    lab.setup.build = build;
    for replica in [lab.standby().await, lab.leader().await] {
        lab.stop_coordinator(&replica).await;
        lab.start_coordinator(&replica).await;
        for (node, reason) in holds {
            lab.held(node, reason).await;
        }
        assert_readable(&lab.settled().await);
    }
}

#[track_caller]
fn assert_readable(status: &Status) {
    let holds = status.removals.iter().flat_map(|removal| &removal.holds).map(|hold| &hold.reason);
    let mut problems = holds.chain(status.findings.iter().map(|finding| &finding.kind));
    assert!(!problems.any(|problem| problem == "UnreadableRecord"), "{status:?}");
}

/// The Nodes of the last removals, newest first, and what set each off.
async fn history(lab: &Lab) -> Vec<String> {
    let status = lab.settled_when("every removal is closed", |status| status.removals.is_empty()).await;
    assert_readable(&status);
    status.history.iter().map(|past| format!("{} {}", past.node, past.trigger)).collect()
}

/// Only the records know of either: c has died since it was found alive, and b was asked for by a call.
async fn holds_carry_over(from: Build, to: Build) {
    let setup = Setup { build: from, ..Setup::flags(&["--hold-live-members"]) };
    let mut lab = Lab::start(setup.without_etcds_own_check()).await;
    lab.delete_node("c").await;
    lab.held("c", "MemberAlive").await;
    lab.kill_node("c");
    let request = RemoveMemberRequest { target: Some(Target::Node("b".into())) };
    lab.operator(&lab.leader().await).await.remove_member(request).await.unwrap();
    let holds = [("c", "MemberAlive"), ("b", "QuorumRisk")];
    lab.held("b", "QuorumRisk").await;

    roll_out(&mut lab, to, &holds).await;
    for node in ["a", "b"] {
        lab.start_agent(node, &["--role=control-plane"]).await;
    }
    lab.renewals(1).await;
    for (node, reason) in holds {
        lab.held(node, reason).await;
    }
    assert_eq!(lab.roll().await, "a b c");

    // Approving the one makes the other safe.
    lab.cli(&["remove", "c", "--yes"]).await.ok();
    lab.gone("c").await;
    lab.roll_becomes("a").await;
    assert_eq!(history(&lab).await, ["b Request", "c NodeDeleted"]);

    // Now the records have passed through both builds.
    roll_out(&mut lab, from, &[]).await;
    assert_eq!(history(&lab).await, ["b Request", "c NodeDeleted"]);
}

#[tokio::test]
async fn held_removals_outlast_an_upgrade() {
    holds_carry_over(Released, Current).await;
}

#[tokio::test]
async fn held_removals_outlast_a_rollback() {
    holds_carry_over(Current, Released).await;
}

/// The last leader of one build sends `MemberRemove`, and dies with no answer.
async fn a_removal_in_flight_carries_over(from: Build, to: Build) {
    let mut lab = Lab::start(Setup { build: from, proxied: true, ..Setup::default() }.without_etcds_own_check()).await;
    let (leader, standby) = (lab.leader().await, lab.standby().await);
    lab.setup.build = to;
    lab.stop_coordinator(&standby).await;
    lab.start_coordinator(&standby).await;
    let victim = Some(lab.coordinators[&leader].pid());
    lab.trap.arm(Strike { only: Write::MemberRemove, skip: 0, moment: Moment::Before, victim });
    lab.delete_node("c").await;
    lab.trap.springs().await;
    // This keeps the successor from finishing before the test has seen what it knows.
    lab.member("b").pause();
    lab.start_coordinator(&leader).await;

    lab.held("c", "QuorumRisk").await;
    lab.cli(&["keep", "c"]).await.exits(4).says("may have been sent");
    lab.member("b").resume();
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
    assert_eq!(history(&lab).await, ["c NodeDeleted"]);
}

#[tokio::test]
async fn a_removal_in_flight_outlasts_an_upgrade() {
    a_removal_in_flight_carries_over(Released, Current).await;
}

#[tokio::test]
async fn a_removal_in_flight_outlasts_a_rollback() {
    a_removal_in_flight_carries_over(Current, Released).await;
}

#[tokio::test]
async fn the_release_stops_for_a_promotion_in_flight_and_not_for_one_that_is_over() {
    let mut lab = Lab::start(Setup { proxied: true, ..Setup::default() }.without_etcds_own_check()).await;
    lab.stop_coordinator("two").await;
    lab.join_as_learner("d").await;
    lab.settled_when("it has caught up", |status| {
        status.findings.iter().any(|found| found.message.contains("caught up"))
    })
    .await;
    let victim = Some(lab.coordinators["one"].pid());
    lab.trap.arm(Strike { only: Write::MemberPromote, skip: 0, moment: Moment::Before, victim });
    lab.cli(&["promote", "d", "--yes", "--timeout=5s"]).await;
    lab.trap.springs().await;

    lab.setup.build = Released;
    lab.start_coordinator("one").await;
    lab.status_when("the release stops", |status| shown::finding(status, "UnreadableRecord").is_some()).await;
    lab.setup.build = Current;
    lab.cli(&["promote", "d", "--yes"]).await.exits(1).says("too old");
    lab.stop_coordinator("one").await;
    lab.start_coordinator("one").await;
    lab.start_coordinator("two").await;
    lab.event("d", "MemberPromoted", "").await;

    roll_out(&mut lab, Released, &[]).await;
    lab.cli(&["remove", "d", "--yes"]).await.ok();
    assert_eq!(history(&lab).await, ["d Request"]);
}

#[tokio::test]
async fn what_this_build_records_of_a_restore_outlasts_a_rollback_and_the_next_upgrade() {
    let mut lab = Lab::start(Setup::default().without_etcds_own_check()).await;
    lab.kill_node("b");
    lab.delete_node("a").await;
    lab.held("a", "QuorumRisk").await;
    lab.kill_node("c");
    lab.force_new_cluster("a").await;
    lab.held("a", "Restored").await;

    roll_out(&mut lab, Released, &[("a", "Restored")]).await;
    // The release rewrites the records, without whatever it does not know of.
    lab.add_node("d").await;
    roll_out(&mut lab, Current, &[("a", "Restored")]).await;
    assert_eq!(lab.roll().await, "a d");
}

async fn the_ca_carries_over(from: Build, to: Build) {
    let mut lab = Lab::start(Setup { build: from, built_in_ca: true, ..Setup::voters(&["a"]) }).await;
    let secrets: Api<Secret> = Api::namespaced(lab.kube(), NAMESPACE);
    let (secret, bundle) = (secrets.get("muster-ca").await.unwrap(), lab.project_bundle().await);
    let issued_before = lab.operator_files().await.load();
    // Without its token, the agent has only the certificate that it holds.
    write(lab.path("a/token"), "spent");

    roll_out(&mut lab, to, &[]).await;
    let status = async |lab: &Lab, replica: &str| {
        let mut client = ClusterClient::new(lab.channel(replica, issued_before.clone()));
        client.get_status(GetStatusRequest::default()).await.unwrap().into_inner().status.unwrap()
    };
    lab.create_node("worker").await;
    lab.start_agent("worker", &["--role=worker"]).await;
    for replica in ["one", "two"] {
        until("both agents report", async || status(&lab, replica).await.agents.len() == 2).await;
    }
    assert_eq!(lab.project_bundle().await, bundle);
    assert!(secrets.get("muster-ca").await.unwrap() == secret, "the Secret was rewritten");

    // A replica that starts while the API is down has only the Secret's volume.
    secret.data.unwrap().iter().for_each(|(name, value)| drop(write(lab.path("volume").join(name), &value.0)));
    lab.api_server = None;
    lab.start_coordinator_with("one", &[&flag("ca-dir", lab.path("volume"))]).await;
    assert_eq!(status(&lab, "one").await.members.len(), 1);
}

#[tokio::test]
async fn the_ca_and_its_certificates_outlast_an_upgrade() {
    the_ca_carries_over(Released, Current).await;
}

#[tokio::test]
async fn the_ca_and_its_certificates_outlast_a_rollback() {
    the_ca_carries_over(Current, Released).await;
}

//! The last release is upgraded in the middle of its work, and all that it stored is found whole.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use muster_lab::{
    Build::{Current, Released},
    proxy::{Moment, Strike, Write},
    snapshots::age_key,
    *,
};
use muster_proto::v1::{
    GetStatusRequest, RemoveMemberRequest, cluster_client::ClusterClient, remove_member_request::Target,
};
use serde_json::{Value, json};

/// Only the records know of these. e has died since it was found alive, and the call for d has had no answer.
async fn put_removals_in_flight(lab: &mut Lab) {
    lab.delete_node("e").await;
    lab.held("e", "MemberAlive").await;
    lab.kill_node("e");

    let (leader, standby) = (lab.leader().await, lab.standby().await);
    let mut operator = lab.operator(&leader).await;
    lab.setup.build = Current;
    lab.stop_coordinator(&standby).await;
    lab.start_coordinator(&standby).await;
    let victim = Some(lab.coordinators[&leader].pid());
    lab.trap.arm(Strike { only: Write::MemberRemove, skip: 0, moment: Moment::Before, victim });
    // The leader may be killed before its answer has left.
    let _ = operator.remove_member(RemoveMemberRequest { target: Some(Target::Node("d".into())) }).await;
    lab.trap.springs().await;
    // This keeps the successor from finishing before the test has seen what it knows.
    lab.member("c").pause();
    lab.start_coordinator(&leader).await;
}

async fn the_removals_carry_over(lab: &Lab) {
    lab.held("d", "QuorumRisk").await;
    lab.cli(&["keep", "d"]).await.exits(4).says("may have been sent");
    lab.member("c").resume();
    lab.roll_becomes("a b c e").await;
    lab.held("e", "MemberAlive").await;
    lab.cli(&["remove", "e", "--yes"]).await.ok();
    let status = lab.settled_when("every removal is closed", |status| status.removals.is_empty()).await;
    let history: Vec<String> = status.history.iter().map(|past| format!("{} {}", past.node, past.trigger)).collect();
    assert_eq!(history, ["e NodeDeleted", "d Request"]);
}

async fn the_snapshots_carry_over(lab: &Lab, saved: [Value; 2]) {
    let (folder, places) = (lab.path("backups/"), saved.each_ref().map(|one| one["place"].as_str().unwrap()));
    assert_eq!(lab.settled().await.last_snapshot.unwrap().place, places[1]);
    for (place, saved) in places.iter().zip(&saved) {
        let verified = lab.cli(&["snapshot", "verify", place, &flag("identity", lab.path("age.key")), "-o=json"]).await;
        let verified = verified.exits(0).json();
        assert!(
            ["sha256", "time", "clusterId"]
                .iter()
                .all(|field| saved[field].is_string() && verified[field] == saved[field]),
            "{verified}"
        );
    }
    let pruned = lab.save(&folder, &["--keep=2", "-o=json"]).await.exits(0).json()["pruned"].clone();
    assert_eq!(pruned, json!([places[0]]));
}

#[tokio::test]
async fn changes_in_flight_snapshots_and_the_ca_outlast_an_upgrade() {
    let setup =
        Setup { build: Released, proxied: true, built_in_ca: true, ..Setup::voters(&["a", "b", "c", "d", "e"]) };
    let mut lab = Lab::start(Setup { flags: vec!["--hold-live-members"], ..setup }.without_etcds_own_check()).await;
    let secrets: Api<Secret> = Api::namespaced(lab.kube(), NAMESPACE);
    let (secret, issued_before) = (secrets.get("muster-ca").await.unwrap(), lab.operator_files().await.load());
    let plain = lab.save(lab.path("backups/"), &["-o=json"]).await.exits(0).json();
    let recipient = age_key(&lab.path("age.key"));
    let encrypted = lab.save(lab.path("backups/"), &["--encrypt-to", &recipient, "-o=json"]).await.exits(0).json();

    put_removals_in_flight(&mut lab).await;
    the_removals_carry_over(&lab).await;
    the_snapshots_carry_over(&lab, [plain, encrypted]).await;
    for node in ["a", "b", "c"] {
        lab.start_agent(node, &["--role=control-plane"]).await;
        lab.bound(node).await;
    }
    assert!(secrets.get("muster-ca").await.unwrap() == secret, "the CA's Secret was rewritten");

    // A replica that starts while the API is down has only the Secret's volume.
    secret.data.unwrap().iter().for_each(|(name, value)| drop(write(lab.path("volume").join(name), &value.0)));
    lab.api_server = None;
    lab.start_coordinator_with("one", &[&flag("ca-dir", lab.path("volume"))]).await;
    let status = ClusterClient::new(lab.channel("one", issued_before)).get_status(GetStatusRequest::default()).await;
    assert!(status.is_ok(), "{status:?}");
}

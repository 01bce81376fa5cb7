//! Adding a learner through the ledger.

use muster_lab::{
    proxy::{Moment, Strike, Write},
    *,
};
use muster_proto::v1::{AddLearnerRequest, Decision, Status};
use serde_json::json;

async fn ask(lab: &Lab, node: &str) -> Option<Decision> {
    let request = AddLearnerRequest { peer_url: lab.members[node].peer_url.clone(), dry_run: false };
    lab.operator("one").await.add_learner(request).await.ok()?.into_inner().decision
}

/// Waits until etcd has it, and tells the lab its ID.
async fn added(lab: &mut Lab, node: &str) {
    let is_there = |member: &etcd_client::Member| member.peer_urls() == [lab.members[node].peer_url.clone()];
    let member = eventually("etcd has the learner", async || lab.listed().await.into_iter().find(is_there)).await;
    assert!(member.is_learner());
    lab.members.get_mut(node).unwrap().id = member.id();
}

#[tokio::test]
async fn one_learner_is_added_at_a_time_and_never_over_a_voter() {
    for etcd in ["etcd-3.4", "etcd-3.5"] {
        let mut lab = Lab::start(Setup { etcd, ..Setup::default() }).await;
        for node in ["d", "e"] {
            lab.define_member(node, node).await;
        }
        lab.create_node_at("d", &lab.ip("d").to_string(), json!({"node-role.kubernetes.io/control-plane": ""})).await;
        let (standby, files) = (lab.standby().await, lab.operator_files().await);
        let call = async |lab: &Lab, node: &str, dry_run: bool| {
            let request = json!({"peer_url": lab.members[node].peer_url, "dry_run": dry_run}).to_string();
            lab.grpcurl(&standby, &files, &request, "muster.v1.Cluster/AddLearner").await
        };
        call(&lab, "c", false).await.says("PEER_URL_TAKEN");
        // A voter that was slow to answer as the lab started is not relied on for a while.
        let is_unheld = async || {
            let decision = call(&lab, "e", true).await.json()["decision"].clone();
            assert_eq!(decision["recorded"], json!(null));
            decision["holds"].is_null()
        };
        until("nothing would hold an addition", is_unheld).await;
        assert_eq!(call(&lab, "d", false).await.json()["decision"]["recorded"], true);
        call(&lab, "e", false).await.says("OtherLearner");
        added(&mut lab, "d").await;
        let again = ask(&lab, "d").await.unwrap();
        assert!(again.already_done && again.member_id == lab.hex("d"), "{again:?}");
        call(&lab, "e", false).await.says("OtherLearner");
        let status = lab.settled_when("it is in the history", |status| !status.past_changes.is_empty()).await;
        assert_eq!((status.past_changes[0].member_id.clone(), lab.roll().await), (lab.hex("d"), "a b c d".to_owned()));
        lab.event("d", "LearnerAdded", &lab.members["d"].peer_url).await;
    }
}

#[tokio::test]
async fn the_leader_dies_at_each_write_of_an_addition() {
    let mut lab = Lab::start(Setup { proxied: true, ..Setup::default() }.without_etcds_own_check()).await;
    lab.stop_coordinator("two").await;
    // The request, the intent, the close and the call.
    let writes = [(Write::Key, 0), (Write::Key, 1), (Write::Key, 2), (Write::MemberAdd, 0)];
    for ((only, skip), moment) in writes.into_iter().flat_map(|write| [(write, Moment::Before), (write, Moment::After)])
    {
        lab.define_member("d", "d").await;
        let before = lab.settled().await.past_changes.len();
        lab.trap.arm(Strike { only, skip, moment, victim: Some(lab.coordinators["one"].pid()) });
        let is_taken = async |lab: &Lab| ask(lab, "d").await.is_some_and(|decision| decision.recorded);
        until("the request is taken", async || lab.trap.sprung().is_some() || is_taken(&lab).await).await;
        lab.trap.springs().await;
        lab.start_coordinator("one").await;
        if (only, skip, moment) == (Write::Key, 0, Moment::Before) {
            until("the lost request is made again", async || is_taken(&lab).await).await;
        }
        added(&mut lab, "d").await;
        let is_over = |status: &Status| status.changes.is_empty() && status.past_changes.len() > before;
        let status = lab.settled_when(&format!("it ends after a crash {moment:?} {only:?} {skip}"), is_over).await;
        assert_eq!((status.past_changes.len(), lab.roll().await.as_str()), (before + 1, "a b c d"));
        lab.remove_by_hand("d").await;
    }
}

#[tokio::test]
async fn keep_all_cancels_an_addition_that_is_pending() {
    let mut lab = Lab::start(Setup::flags(&["--steady-delay=1s"])).await;
    // etcd's own check refuses any addition while a voter is down, so muster's request stays pending.
    lab.join("d").await;
    lab.kill_member("d");
    lab.define_member("e", "e").await;
    until("the request is taken", async || ask(&lab, "e").await.is_some_and(|decision| decision.recorded)).await;
    until("it is cancelled", async || {
        lab.cli(&["keep", "--all"]).await.stdout.contains("addition of a learner is cancelled")
    })
    .await;
    assert_eq!(lab.settled().await.changes, []);
}

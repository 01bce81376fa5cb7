//! etcd goes back in time, or is replaced under muster's feet.

use muster_lab::*;
use muster_proto::v1::{GetStatusRequest, Verdict, WatchStatusRequest};

fn on_3_4() -> Setup {
    Setup { etcd: "etcd-3.4", ..Setup::default() }
}

#[tokio::test]
async fn a_deletion_from_before_a_restore_does_not_fall_on_the_only_survivor() {
    let mut lab = Lab::start(on_3_4()).await;
    lab.stop_coordinators().await;
    lab.delete_node("a").await;
    let snapshot = lab.snapshot("a").await;
    lab.api_server = None;
    lab.restore(&["a"], &snapshot).await;
    lab.restart_member("a").await;
    lab.start_api("a").await;
    lab.start_coordinator("one").await;
    lab.settled().await;
    lab.add_node("d").await;
    lab.renewals(2).await;
    let status = lab.settled().await;
    assert!(status.removals.iter().all(|removal| !removal.holds.is_empty()), "{status:?}");
    assert_eq!(lab.roll().await, "a d");
}

#[tokio::test]
async fn force_new_cluster_keeps_the_ids_and_still_voids_an_approved_removal() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.kill_node("b");
    lab.annotate("a", REMOVE, "true").await;
    lab.delete_node("a").await;
    lab.held("a", "QuorumRisk").await;

    lab.kill_node("c");
    lab.force_new_cluster("a").await;
    lab.held("a", "Restored").await;
    lab.add_node("d").await;
    lab.renewals(2).await;
    lab.held("a", "Restored").await;
    assert_eq!(lab.roll().await, "a d");
}

#[tokio::test]
async fn after_a_restore_onto_a_new_member_deleting_the_old_nodes_removes_nothing() {
    let mut lab = Lab::start(on_3_4()).await;
    let old = lab.settled().await.cluster_id;
    let snapshot = lab.snapshot("a").await;
    lab.api_server = None;
    lab.agents.clear();
    lab.kill_member("b");
    lab.define_member("new", "b").await;
    lab.restore(&["new"], &snapshot).await;
    lab.restart_member("new").await;
    lab.start_api("new").await;

    for node in ["b", "c"] {
        lab.finding("NotMember", node).await;
        lab.delete_node(node).await;
        lab.gone(node).await;
    }
    let status = lab.settled().await;
    assert!(status.cluster_id != old && status.removals.is_empty());
    assert_eq!(lab.listed().await.len(), 1);
}

async fn a_restore_of_every_member_does_not_revive_a_cancelled_removal(is_bumped: bool) {
    let mut lab = Lab::start(on_3_4()).await;
    lab.kill_member("b");
    lab.delete_node("c").await;
    lab.held("c", "QuorumRisk").await;
    let snapshot = lab.snapshot("a").await;
    lab.cli(&["keep", "c"]).await.ok();
    lab.gone("c").await;
    let cluster_id = lab.settled().await.cluster_id;
    // Either replica may lead afterwards, and it can only miss what it has seen.
    let standby = lab.operator(&lab.standby().await).await;
    until("the standby has seen it", async || {
        let answer = standby.clone().get_status(GetStatusRequest { local: true, cached: false }).await;
        answer.is_ok_and(|answer| answer.into_inner().status.unwrap().removals.is_empty())
    })
    .await;

    lab.api_server = None;
    lab.restore(&["a", "b", "c"], &snapshot).await;
    lab.coordinators.values().filter(|_| is_bumped).for_each(Process::pause);
    lab.start_members(&["a", "b", "c"], &[]).await;
    // What `--bump-revision` does, which this etcd lacks.
    for _ in 0..if is_bumped { 200 } else { 0 } {
        lab.put("filler", "").await;
    }
    lab.coordinators.values().for_each(Process::resume);
    lab.start_api("a").await;

    lab.held("c", "Restored").await;
    lab.renewals(2).await;
    assert_eq!((lab.settled().await.cluster_id, lab.roll().await.as_str()), (cluster_id, "a b c"));

    // What is asked for afterwards counts, under either replica.
    lab.stop_coordinator(&lab.leader().await).await;
    until("the member that started last is steady", async || {
        lab.cli(&["check", "c"]).await.stdout.contains("NEEDS APPROVAL")
    })
    .await;
    lab.cli(&["remove", "c", "--yes"]).await.ok();
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn a_restore_that_keeps_every_id_shows_in_the_revision() {
    a_restore_of_every_member_does_not_revive_a_cancelled_removal(false).await;
}

#[tokio::test]
async fn a_restore_with_a_higher_revision_shows_in_the_records() {
    a_restore_of_every_member_does_not_revive_a_cancelled_removal(true).await;
}

#[tokio::test]
async fn muster_outlives_every_endpoint_that_it_was_given() {
    let mut lab = Lab::start(Setup::voters(&["a"]).without_etcds_own_check()).await;
    lab.add_node("b").await;
    lab.start_api("b").await;
    lab.annotate("a", REMOVE, "true").await;
    lab.roll_becomes("b").await;
    lab.kill_node("a");
    lab.delete_node("a").await;
    lab.gone("a").await;

    // After a restart only the Nodes can say where etcd is.
    lab.stop_coordinators().await;
    lab.start_coordinator("one").await;
    lab.settled_when("it finds b", |status| status.verdict() == Verdict::Healthy && status.members[0].node == "b")
        .await;
}

#[tokio::test]
async fn another_clusters_answers_are_never_mixed_in() {
    let mut lab = Lab::start(Setup::voters(&["a"])).await;
    let ours = lab.settled().await.cluster_id;
    lab.stop_coordinators().await;
    lab.define_member("stranger", "stranger").await;
    let member = &lab.members["stranger"];
    lab.spawn_member("stranger", &[&format!("--initial-cluster={}={}", member.name, member.peer_url)]);
    lab.serving("stranger").await;

    lab.start_coordinator_with(
        "one",
        &[&format!("--etcd-endpoints={},{}", lab.client_url("a"), lab.client_url("stranger"))],
    )
    .await;
    lab.finding("OtherCluster", "").await;
    assert_eq!(lab.settled().await.cluster_id, ours);
    assert_eq!(
        lab.etcd("stranger").get("", Some(etcd_client::GetOptions::new().with_all_keys())).await.unwrap().count(),
        0
    );
}

/// The revisions of muster's keys in a's cluster and in b's.
async fn writes_to_each_half(lab: &Lab) -> [Vec<i64>; 2] {
    let revisions = async |node: &str| {
        let keys = lab.etcd(node).get("muster/", Some(etcd_client::GetOptions::new().with_prefix())).await.unwrap();
        keys.kvs().iter().map(etcd_client::KeyValue::mod_revision).collect()
    };
    [revisions("a").await, revisions("b").await]
}

#[tokio::test]
async fn members_that_come_back_after_force_new_cluster_are_named_and_ignored() {
    let mut lab = Lab::start(Setup { partitionable: true, ..Setup::default() }).await;
    lab.settled().await;
    for node in ["b", "c"] {
        lab.kill_node(node);
    }
    lab.force_new_cluster("a").await;
    lab.settled_when("a is alone", |status| status.members.len() == 1).await;
    // If they could reach a, it would tell them to stop.
    lab.partition.isolate(&lab.members["a"]);
    lab.start_members(&["b", "c"], &[]).await;
    // One replica saw it happen, and the other starts from the wrong half.
    let seeds = format!("--etcd-endpoints={},{}", lab.client_url("b"), lab.client_url("c"));
    let (leader, standby) = (lab.leader().await, lab.standby().await);
    lab.start_coordinator_with(&standby, &[&seeds]).await;

    for (node, replica) in [("b", leader), ("c", standby)] {
        assert!(lab.finding("OtherCluster", "").await.message.contains("split-off copy"));
        lab.delete_node(node).await;
        lab.gone(node).await;
        lab.settled().await;
        let before = writes_to_each_half(&lab).await;
        let mut watch = lab.operator(&replica).await.watch_status(WatchStatusRequest {}).await.unwrap().into_inner();
        let mut stays_with_a = async || loop {
            assert_eq!(watch.message().await.unwrap().unwrap().status.unwrap().members.len(), 1, "it flaps");
        };
        tokio::select! { () = lab.renewals(2) => {}, () = stays_with_a() => {} }
        assert_eq!(writes_to_each_half(&lab).await, before, "it flaps");
        lab.stop_coordinator(&replica).await;
    }
    assert_eq!(lab.etcd("b").member_list().await.unwrap().members().len(), 3);
}

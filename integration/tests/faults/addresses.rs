//! Members whose peer URLs are not at their nodes' addresses.

use muster_lab::{process::tool, shown::finding, *};
use muster_proto::v1::{Status, Verdict};
use serde_json::json;

async fn offered(lab: &Lab, words: &str) -> Status {
    let offers = |status: &Status| {
        finding(status, "AddressDrift")
            .is_some_and(|drift| drift.remedy.contains(words) && drift.remedy.contains("update-address"))
    };
    let status = lab.settled_when(words, offers).await;
    let printed = lab.printed().await;
    assert!(!printed.contains("delete node") && !printed.contains("muster remove"), "{printed}");
    status
}

async fn a_member_that_moved_gets_its_new_address(etcd: &'static str) {
    let mut lab = Lab::start(Setup { etcd, ..Setup::flags(&["--steady-delay=0s"]) }).await;
    let (old, address) = (lab.members["c"].peer_url.clone(), lab.ip("elsewhere"));
    lab.cli(&["update-address", "c", "--yes"]).await.exits(0).says("already");
    lab.move_member("c", "elsewhere").await;
    lab.start_agent("c", &[&format!("--etcd-address={address}")]).await;
    lab.shown_as("c", "HEALTH_SILENT", "LIFE_DEAD").await;
    offered(&lab, "Once the member answers there").await;
    lab.cli(&["update-address", "c", "--yes"]).await.exits(3).says("NotAtAddress");

    lab.restart_member("c").await;
    offered(&lab, "The member answers there").await;
    lab.member("b").pause();
    lab.cli(&["update-address", "c", "--yes"]).await.exits(3).says("QuorumRisk");
    lab.member("b").resume();
    lab.seen_healthy("b", true).await;
    let request = json!({"node": "c", "peer_url": "http://127.0.0.1:1"}).to_string();
    let refused = lab
        .grpcurl(&lab.standby().await, &lab.operator_files().await, &request, "muster.v1.Cluster/UpdateAddress")
        .await;
    assert!(refused.stderr.contains("OTHER_PEER_URL"), "{refused:?}");
    assert_eq!(lab.peer_url("c").await, old);

    let new = lab.members["c"].peer_url.clone();
    lab.cli(&["update-address", "c", "--yes"]).await.exits(0).says(&new);
    assert_eq!(lab.peer_url("c").await, new);
    lab.event("c", "AddressUpdated", &new).await;
    let status = lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
    assert_eq!(status.past_changes[0].peer_url, new);
    assert_eq!(kube::ResourceExt::annotations(&lab.node("c").await)[NODE_ADDRESS], address.to_string());
    // Its vote now counts.
    lab.kill_member("b");
    lab.put("written", "with c").await;
}

#[tokio::test]
async fn update_address_follows_a_move_on_etcd_3_4() {
    a_member_that_moved_gets_its_new_address("etcd-3.4").await;
}

#[tokio::test]
async fn update_address_follows_a_move_on_etcd_3_5() {
    a_member_that_moved_gets_its_new_address("etcd-3.5").await;
}

#[tokio::test]
async fn another_member_at_the_new_address_is_not_taken_for_it() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.define_member("stranger", "elsewhere").await;
    let stranger = &lab.members["stranger"];
    let peers = format!("--initial-cluster={}={}", stranger.name, stranger.peer_url);
    lab.start_members(&["stranger"], &[&peers]).await;
    lab.start_agent("c", &[&format!("--etcd-address={}", lab.ip("elsewhere"))]).await;
    lab.finding("OtherCluster", "").await;
    lab.cli(&["update-address", "c", "--yes"]).await.exits(3).says("NotAtAddress");
}

/// It goes on advertising its old address to clients, so muster has to look for it.
#[tokio::test]
async fn a_member_that_moved_before_the_install_is_found_at_its_nodes_address() {
    let mut lab = Lab::bare(Setup::default()).await;
    let stale = format!("--advertise-client-urls={}", lab.client_url("c"));
    lab.move_member("c", "elsewhere").await;
    lab.start_members(&["c"], &[&stale]).await;
    lab.start_coordinator("one").await;
    lab.register("a").await;
    lab.register("b").await;
    lab.create_node_at("c", &lab.ip("elsewhere").to_string(), json!({CONTROL_PLANE: ""})).await;
    lab.start_agent("c", &[]).await;
    let status = offered(&lab, "The member answers there").await;
    assert_eq!(status.findings.iter().filter(|finding| !finding.note).count(), 1);
    lab.cli(&["update-address", "c", "--yes"]).await.ok();
    assert_eq!(lab.peer_url("c").await, lab.members["c"].peer_url);
    lab.bound("c").await;
}

#[tokio::test]
async fn the_only_member_is_mended_after_a_restore_with_etcds_default_peer_url() {
    let mut lab = Lab::start(Setup { etcd: "etcd-3.4", ..Setup::voters(&["a"]) }).await;
    let snapshot = lab.snapshot("a").await;
    lab.api_server = None;
    lab.kill_member("a");
    std::fs::remove_dir_all(&lab.members["a"].data).unwrap();
    let mut restore = tool("etcdctl-3.4");
    Output::of(restore.args(["snapshot", "restore"]).arg(snapshot).arg(flag("data-dir", &lab.members["a"].data)))
        .await
        .ok();
    lab.restart_member("a").await;
    lab.start_api("a").await;
    assert_eq!(lab.peer_url("a").await, "http://localhost:2380");

    offered(&lab, "The member answers there").await;
    lab.cli(&["update-address", "a", "--yes"]).await.ok();
    assert_eq!(lab.peer_url("a").await, format!("https://{}:2380", lab.ip("a")));
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
}

async fn moves(lab: &mut Lab, moved: &[(&str, &str)]) {
    for (node, host) in moved {
        lab.move_member(node, host).await;
    }
    lab.start_members(&Vec::from_iter(moved.iter().map(|(node, _)| *node)), &[]).await;
    for (node, host) in moved {
        lab.start_agent(node, &[&format!("--etcd-address={}", lab.ip(host))]).await;
    }
}

async fn updated(lab: &Lab, node: &str) -> Output {
    let update = async || Some(lab.follow_runbook("kubectl muster update-address cp-3", &[("cp-3", node)]).await);
    let is_made = |output: &Output| output.code == 0 && !output.stdout.contains("already");
    eventually(&format!("{node} is updated"), async || update().await.filter(is_made)).await
}

#[tokio::test]
async fn two_that_have_moved_reach_each_other_only_through_the_third_so_it_must_not_stop() {
    let mut lab = Lab::start(Setup::flags(&["--steady-delay=0s"])).await;
    moves(&mut lab, &[("b", "here"), ("c", "there")]).await;
    let status = lab.status_when("it is found", |status| finding(status, "NoPeerLink").is_some()).await;
    assert!(status.summary.contains("3 of 3 voters healthy, can lose 0 more") && status.drains_blocked, "{status:?}");
    lab.cli(&["check", "--stop", "a"]).await.exits(3).says("cannot reach each other");
    lab.cli(&["remove", "a", "--yes"]).await.exits(3).says("cannot reach each other");
    lab.directly("a", &["remove", "--id", &lab.hex("a"), "--yes"]).await.exits(3).says("cannot reach each other");

    updated(&lab, "b").await;
    lab.status_when("they are linked", |status| status.spare_voters == Some(1)).await;
    lab.kill_member("a");
    lab.put("written", "by b and c").await;
}

#[tokio::test]
async fn one_of_two_voters_gets_its_new_address() {
    let mut lab = Lab::start(Setup { flags: vec!["--steady-delay=0s"], ..Setup::voters(&["a", "b"]) }).await;
    moves(&mut lab, &[("b", "elsewhere")]).await;
    updated(&lab, "b").await;
    assert_eq!(lab.peer_url("b").await, lab.members["b"].peer_url);
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
}

#[tokio::test]
async fn two_that_have_swapped_addresses_are_parted_by_parking_one() {
    let mut lab = Lab::start(Setup::flags(&["--steady-delay=0s"])).await;
    moves(&mut lab, &[("b", "c"), ("c", "b")]).await;
    offered(&lab, "swapped addresses").await;
    updated(&lab, "b").await.says("parked");
    for node in ["c", "b"] {
        updated(&lab, node).await;
        assert_eq!(lab.peer_url(node).await, lab.members[node].peer_url);
    }
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
}

#[tokio::test]
async fn one_that_cannot_answer_at_its_new_address_is_removed_and_rejoins() {
    let mut lab = Lab::start(Setup::flags(&["--steady-delay=0s"])).await;
    lab.move_member("c", "elsewhere").await;
    lab.furnish("c", &[]);
    lab.seen_healthy("c", false).await;
    lab.follow_runbook("kubectl muster remove cp-3 ", &[("cp-3", "c")]).await.exits(0);
    lab.on_host("c", &["rejoin", "--yes"]).await.exits(0);
    lab.serving("c").await;
    assert_eq!(lab.peer_url("c").await, lab.members["c"].peer_url);
}

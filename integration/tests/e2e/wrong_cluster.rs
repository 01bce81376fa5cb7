//! Another etcd that looks like ours, ours looking like another, and another muster.

use std::fs;

use etcd_client::GetOptions;
use muster_lab::{api::has_finalizer, shown::finding, *};
use muster_proto::v1::{GetStatusRequest, Status, Verdict};

/// Restarts the coordinators from these endpoints, of which the first is a wiped member's.
async fn follows_the_survivors(lab: &mut Lab, endpoints: &[&str], survivors: [&str; 2]) {
    let urls: Vec<String> = endpoints.iter().map(|node| lab.client_url(node)).collect();
    lab.stop_coordinators().await;
    for name in ["one", "two"] {
        lab.start_coordinator_with(name, &[&format!("--etcd-endpoints={}", urls.join(","))]).await;
    }
    lab.settled().await;
    lab.renewals(1).await;
    for node in survivors {
        assert!(has_finalizer(&lab.node(node).await), "{node} has lost its finalizer:\n{}", lab.printed().await);
    }

    let is_told = |status: &Status| status.summary.contains("2 of 3") && finding(status, "OtherCluster").is_some();
    let status = lab.settled_when("the wiped member is named", is_told).await;
    let wiped = finding(&status, "OtherCluster").unwrap();
    assert!(wiped.message.contains("lost its data") && wiped.remedy.contains("kube-apiserver"), "{wiped:?}");
    let printed = lab.printed().await;
    assert!(survivors.iter().all(|node| !printed.contains(&format!("kubectl delete node {node}"))), "{printed}");
    let written = lab.etcd(endpoints[0]).get("", Some(GetOptions::new().with_all_keys())).await.unwrap();
    assert_eq!((written.count(), lab.roll().await.as_str()), (0, "a b c"));
}

#[tokio::test]
async fn a_wiped_member_is_not_followed_though_it_is_the_first_or_only_endpoint() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.stop_coordinators().await;
    lab.wipe_member("c").await;
    follows_the_survivors(&mut lab, &["c", "a", "b"], ["a", "b"]).await;
    follows_the_survivors(&mut lab, &["c"], ["a", "b"]).await;
}

#[tokio::test]
async fn a_wiped_founder_is_not_followed_though_it_has_its_old_ids() {
    let mut lab = Lab::start(Setup { partitionable: true, ..Setup::voters(&["a"]) }.without_etcds_own_check()).await;
    lab.add_node("b").await;
    lab.add_node("c").await;
    lab.make_etcd_leader("b").await;
    let ours = lab.settled().await.cluster_id;
    lab.stop_coordinators().await;
    lab.start_api("b").await;
    // Otherwise the others might take it back.
    lab.partition.isolate(&lab.members["a"]);
    lab.wipe_member("a").await;
    assert_eq!(format!("{:x}", lab.etcd("a").status().await.unwrap().header().unwrap().cluster_id()), ours);

    follows_the_survivors(&mut lab, &["a", "b", "c"], ["b", "c"]).await;
    follows_the_survivors(&mut lab, &["a"], ["b", "c"]).await;
}

#[tokio::test]
async fn members_far_apart_in_revision_have_diverged_and_were_not_restored() {
    let all = ["a", "b", "c"];
    let mut lab = Lab::bare(Setup { etcd: "etcd-3.4", ..Setup::default() }).await;
    // Before muster has ever run, c is given an older snapshot than the others.
    let (older, aside) = (lab.path("older.db"), lab.path("aside"));
    fs::rename(lab.snapshot("a").await, &older).unwrap();
    let mut etcd = lab.etcd("a");
    for _ in 0..2_000 {
        etcd.put("filler", "", None).await.unwrap();
    }
    let newer = lab.snapshot("a").await;
    lab.api_server = None;
    lab.restore(&all, &older).await;
    fs::rename(&lab.members["c"].data, &aside).unwrap();
    lab.restore(&all, &newer).await;
    fs::remove_dir_all(&lab.members["c"].data).unwrap();
    fs::rename(&aside, &lab.members["c"].data).unwrap();
    lab.start_members(&all, &[]).await;
    lab.start_api("a").await;

    lab.start_coordinator("one").await;
    lab.renewals(2).await;
    assert_eq!(lab.logged("restore"), [""; 0]);
    let status = lab.status_when("it is reported", |status| finding(status, "Diverged").is_some()).await;
    assert_eq!(status.verdict(), Verdict::Degraded);
    assert_eq!(lab.logged("restore"), [""; 0]);
}

#[tokio::test]
async fn an_outside_removal_of_one_of_two_voters_is_not_a_restore() {
    let lab = Lab::start(Setup::voters(&["a", "b"]).without_etcds_own_check()).await;
    lab.settled().await;
    lab.remove_by_hand("b").await;
    lab.settled_when("it is noticed", |status| status.history.iter().any(|past| past.trigger == "Outside")).await;
    lab.renewals(1).await;
    assert_eq!(lab.logged("restore"), [""; 0]);
}

#[tokio::test]
async fn the_later_of_two_installs_stands_down_and_both_say_why() {
    const LATER: &str = "second-install";
    let mut lab = Lab::start(Setup::default()).await;
    lab.settled().await;
    let token = lab.value("muster/v1/leader").await;
    lab.kubectl(&["create", "namespace", LATER]).await.ok();
    // Not among the lab's coordinators, any of which may answer for the first install.
    let mut command = lab.coordinator_command("later");
    command.args(["--namespace", LATER, &flag("kubeconfig", lab.kubeconfig("admin"))]);
    let _later = Process::spawn(&mut command, lab.path("coordinator-later.log"));
    let later = lab.operator("later").await;
    let its_status = async || later.clone().get_status(GetStatusRequest::default()).await.ok()?.into_inner().status;
    until("it has found etcd", async || its_status().await.is_some_and(|status| !status.members.is_empty())).await;
    lab.renewals(2).await;
    assert_eq!(lab.value("muster/v1/leader").await, token, "the token was taken");

    let names = |status: &Status, other: &str| {
        status.verdict() == Verdict::Degraded
            && finding(status, "OtherInstall").is_some_and(|found| found.message.contains(other))
    };
    lab.status_when("the earlier names the later", |status| names(status, LATER)).await;
    until("the later names the earlier", async || its_status().await.is_some_and(|status| names(&status, NAMESPACE)))
        .await;

    lab.kill_node("c");
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert_eq!((lab.roll().await.as_str(), lab.value("muster/v1/leader").await), ("a b", token));
}

//! A request moves, or status says why not.

use std::time::Duration;

use etcd_client::{DeleteOptions, Permission, UserAddOptions};
use muster_lab::{
    shown::{finding, hold},
    *,
};
use muster_proto::v1::{Status, Verdict, WatchStatusRequest};

async fn dies_and_goes(lab: &mut Lab, node: &str, left: &str) {
    lab.kill_node(node);
    lab.delete_node(node).await;
    lab.settled_when(&format!("{node} is removed"), |status| status.history.iter().any(|past| past.node == node)).await;
    lab.gone(node).await;
    assert_eq!(lab.roll().await, left);
}

#[tokio::test]
async fn a_dead_member_goes_though_a_voter_that_must_stay_is_far_away() {
    let mut lab = Lab::start(Setup { relayed: true, ..Setup::default() }).await;
    lab.paths.delay("b", Duration::from_millis(600));
    dies_and_goes(&mut lab, "c", "a b").await;
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
}

#[tokio::test]
async fn a_cluster_that_is_over_a_second_away_is_healthy_and_loses_its_dead() {
    let mut lab = Lab::start(Setup { relayed: true, ..Setup::default() }).await;
    ["a", "b", "c"].iter().for_each(|node| lab.paths.delay(node, Duration::from_millis(1200)));
    // Until no answer from before the delay counts.
    lab.renewals(3).await;
    lab.status_when("all is still well", |status| status.verdict() == Verdict::Healthy).await;

    // A new one has to connect at that distance too.
    lab.stop_coordinators().await;
    lab.start_coordinator("one").await;
    lab.status_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
    dies_and_goes(&mut lab, "c", "a b").await;
}

#[tokio::test]
async fn a_dead_member_with_only_unix_client_urls_goes() {
    const SOCKET: &str = "unix://etcd-c:0";
    let mut lab = Lab::start(Setup::default()).await;
    lab.spawn_member("c", &[&format!("--advertise-client-urls={SOCKET}")]);
    lab.status_when("c has only the socket", |status| {
        status.members.iter().any(|member| member.client_urls == [SOCKET])
    })
    .await;
    // As on a host where muster was never given c's address.
    let endpoints = format!("--etcd-endpoints={}", lab.client_url("a"));
    lab.stop_coordinators().await;
    lab.start_coordinator_with("one", &[&endpoints]).await;
    dies_and_goes(&mut lab, "c", "a b").await;
}

/// Waits until c's removal is held because the records cannot be read, and status gives this cause.
async fn the_records_are_unreadable(lab: &Lab, cause: &str) {
    let status = lab
        .status_when(&format!("status says `{cause}`"), |status| {
            finding(status, "UnreadableRecord").is_some_and(|found| found.message.contains(cause))
                && hold(status, &lab.hex("c"), "UnreadableRecord").is_some_and(|hold| hold.message.contains(cause))
        })
        .await;
    assert_eq!(status.verdict(), Verdict::Degraded);
    assert!(finding(&status, "NoQuorum").is_none(), "{status:?}");
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn too_much_under_musters_prefix_is_not_a_loss_of_quorum() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.settled().await;
    for part in 0..5 {
        lab.put(&format!("muster/v1/junk/{part}"), &"x".repeat(1 << 20)).await;
    }
    lab.kill_node("c");
    lab.delete_node("c").await;
    the_records_are_unreadable(&lab, "4 MiB").await;

    lab.etcd("a").delete("muster/v1/junk/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

/// etcd's users are the common names of the certificates.
const COORDINATORS: [&str; 2] = ["muster-one", "muster-two"];

/// The coordinators get the role `muster`, which allows nothing yet.
async fn turn_auth_on(lab: &Lab) {
    let mut etcd = lab.etcd("a");
    for (role, users) in [("root", &["root", "lab", "kube-apiserver"][..]), ("muster", &COORDINATORS)] {
        etcd.role_add(role).await.unwrap();
        for &user in users {
            etcd.user_add(user, "", Some(UserAddOptions::new().with_no_pwd())).await.unwrap();
            etcd.user_grant_role(user, role).await.unwrap();
        }
    }
    etcd.auth_enable().await.unwrap();
}

async fn the_keys_alone_are_not_enough(lab: &Lab) {
    for prefix in ["muster/", "k3s/"] {
        lab.etcd("a").role_grant_permission("muster", Permission::read_write(prefix).with_prefix()).await.unwrap();
    }
    // Until then the hold is the one from the record that could not be written, and it does lapse.
    until("the deletion is recorded", async || {
        lab.value("muster/v1/records/cluster").await.is_some_and(|record| record.contains("NodeDeleted"))
    })
    .await;
    let is_told =
        |status: &Status| hold(status, &lab.hex("c"), "NoAccess").is_some_and(|hold| hold.remedy.contains("root"));
    lab.status_when("c is held by NoAccess", is_told).await;
    let mut leader = lab.operator(&lab.leader().await).await;
    let mut updates = leader.watch_status(WatchStatusRequest {}).await.unwrap().into_inner();
    let never_lapses = async {
        loop {
            let status = updates.message().await.unwrap().unwrap().status.unwrap();
            assert!(is_told(&status), "the hold comes and goes: {status:?}");
        }
    };
    tokio::select! { () = lab.renewals(3) => {}, () = never_lapses => {} }
}

#[tokio::test]
async fn what_etcds_auth_denies_is_named_until_it_is_granted() {
    let lab = c_is_deleted_under_auth("etcd-3.5").await;
    the_records_are_unreadable(&lab, "permission denied").await;
    the_keys_alone_are_not_enough(&lab).await;
    c_goes_once_root_is_granted(&lab).await;
}

/// This etcd gives even its status only to root.
#[tokio::test]
async fn an_etcd_that_denies_everything_is_not_taken_for_lost() {
    let lab = c_is_deleted_under_auth("etcd-fixed").await;
    let names_the_role = |status: &Status| {
        finding(status, "NoQuorum").is_some_and(|found| found.remedy.contains("role root"))
            && status.members.iter().any(|member| member.error.contains("permission denied"))
    };
    let status = lab.status_when("status names the role", names_the_role).await;
    assert!(!format!("{status:?}").contains("muster recover"), "{status:?}");
    assert_eq!(lab.roll().await, "a b c");
    c_goes_once_root_is_granted(&lab).await;
}

async fn c_is_deleted_under_auth(etcd: &'static str) -> Lab {
    let mut lab = Lab::start(Setup { etcd, ..Setup::default() }).await;
    lab.settled().await;
    turn_auth_on(&lab).await;
    lab.kill_node("c");
    lab.delete_node("c").await;
    lab
}

async fn c_goes_once_root_is_granted(lab: &Lab) {
    for user in COORDINATORS {
        lab.etcd("a").user_grant_role(user, "root").await.unwrap();
    }
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn a_dead_member_goes_once_the_apis_floating_address_has_moved_on() {
    const FLOATING: &str = "192.0.2.100";
    let mut lab = Lab::start(Setup { own_slices: true, ..Setup::default() }).await;
    let takes_it = async |lab: &mut Lab, node: &str| {
        let addresses = [format!("--address={}", lab.ip(node)), format!("--address={FLOATING}")];
        lab.start_agent(node, &["--role=control-plane", &addresses[0], &addresses[1]]).await;
        lab.settled_when(&format!("{node} has the address"), |status| {
            status.agents.iter().any(|agent| agent.node == node && agent.addresses.iter().any(|ip| ip == FLOATING))
        })
        .await;
    };
    lab.serve_api_at(&[FLOATING]).await;
    takes_it(&mut lab, "c").await;
    lab.kill_node("c");
    takes_it(&mut lab, "b").await;
    dies_and_goes(&mut lab, "c", "a b").await;
}

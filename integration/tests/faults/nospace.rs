//! An etcd that has really run out of space.

use std::time::Duration;

use muster_lab::{ledger::Ledger, space::MIB, *};
use muster_proto::v1::{GetStatusRequest, Status, Verdict};

const AUTOMATIC: [&str; 2] = ["--defragment", "--steady-delay=1s"];

fn setup(flags: &[&'static str]) -> Setup {
    Setup { etcd: "etcd-fixed", proxied: true, ..Setup::flags(flags) }.with_small_quota()
}

async fn works_again(lab: &Lab) {
    lab.has_space_again().await;
    lab.kubectl(&["create", "configmap", &format!("after-{}", fastrand::u32(..))]).await.ok();
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
}

/// As it is once the Lease has run out.
async fn leaderless(lab: &Lab) {
    lab.status_when("nobody leads", |status| status.leader.is_none()).await;
}

async fn recovers_by_itself(etcd: &'static str) {
    let lab = Lab::start(Setup { etcd, ..setup(&AUTOMATIC) }).await;
    let (stock, ledger) = (lab.stock(12 * MIB).await, Ledger::open(&lab, Default::default()).await);
    let leader = lab.leader().await;
    // Long enough for the Lease to run out on the way.
    lab.defragmenting.stretch(Duration::from_secs(3));
    lab.fill().await;
    lab.kubectl(&["create", "configmap", "during"]).await.exits(1).says("space exceeded");
    works_again(&lab).await;

    // A routine turn may have begun while it filled.
    let order = lab.defragmenting.order();
    assert!(order.ends_with("b c a") || order.ends_with("c b a"), "{order}");
    assert_eq!(lab.metric(&leader, "muster_space_recoveries_total").await, Some(1.0));
    let before = ledger.acknowledged().len();
    until("the writer goes on", async || ledger.acknowledged().len() > before).await;
    ledger.has_lost_nothing(&lab).await;
    lab.has_stock(stock).await;
}

#[tokio::test]
async fn etcd_3_4_recovers_by_itself() {
    recovers_by_itself("etcd-3.4").await;
}

#[tokio::test]
async fn etcd_3_5_16_recovers_by_itself() {
    recovers_by_itself("etcd-3.5").await;
}

#[tokio::test]
async fn etcd_3_5_30_recovers_by_itself() {
    recovers_by_itself("etcd-fixed").await;
}

#[tokio::test]
async fn without_the_flag_it_waits_for_the_printed_command() {
    let mut lab = Lab::start(Setup { built_in_ca: true, ..setup(&["--steady-delay=1s"]) }).await;
    lab.fill().await;
    leaderless(&lab).await;
    lab.cli(&["status"]).await.exits(3).says("NOSPACE").says("disarms: kubectl muster defrag");
    assert_eq!(lab.defragmenting.order(), "");
    lab.cli(&["defrag", "--yes"]).await.exits(0).says("OUT OF SPACE").says("DONE: etcd takes writes again");
    works_again(&lab).await;

    // With no coordinator either.
    lab.stop_coordinators().await;
    lab.fill().await;
    lab.directly("b", &["defrag", "--yes"]).await.exits(0).says("DONE: etcd takes writes again");
    assert!(lab.out_of_space().await.is_empty());
}

#[tokio::test]
async fn live_data_stops_it_until_some_is_deleted() {
    let lab = Lab::start(setup(&AUTOMATIC)).await;
    lab.kubectl(&["create", "configmap", "spare"]).await.ok();
    let is_stuck = |status: &Status| status.recovery.as_ref().is_some_and(|it| !it.remedy.is_empty());
    // The file outgrows its data, so the first recovery may find room.
    let stock = eventually("it has stopped", async || {
        let stock = lab.stock(u64::MAX).await;
        is_stuck(&lab.status_when("any", |_| true).await).then_some(stock)
    })
    .await;
    lab.defragmenting.take_turns();
    lab.cli(&["status"]).await.exits(3).says("live data").says("--quota-backend-bytes");
    leaderless(&lab).await;
    assert_eq!(lab.defragmenting.order(), "", "it must not try again and again");
    assert_eq!(lab.logged("has stopped").len(), 1);
    lab.cli(&["defrag", "--yes"]).await.exits(3).says("STOPPED").says("live data");
    assert!(!lab.out_of_space().await.is_empty());
    lab.has_stock(stock).await;

    // The remedy tells people to delete, with the alarm still raised.
    lab.kubectl(&["delete", "configmap", "spare"]).await.ok();
    lab.destock(stock / 2).await;
    // And then to ask: etcd may not count the freed pages before its next write, so muster may see no gain by itself.
    until("the recovery ends", async || lab.cli(&["defrag", "--yes"]).await.code == 0).await;
    works_again(&lab).await;
    lab.has_stock(stock / 2).await;
}

#[tokio::test]
async fn an_alarm_whose_member_has_gone_is_disarmed() {
    let mut lab = Lab::start(setup(&["--steady-delay=1s"]).without_etcds_own_check()).await;
    // Its own small quota is what raises the alarm, so the others have no reason to.
    lab.define_member("d", "d").await;
    let peers = lab.add_member("d", false).await;
    lab.spawn_member("d", &[&peers, "--initial-cluster-state=existing", "--quota-backend-bytes=8388608"]);
    lab.serving("d").await;
    lab.fill().await;
    assert_eq!(lab.out_of_space().await, [lab.members["d"].id]);
    lab.remove_by_hand("d").await;
    lab.kill_member("d");
    assert_eq!(lab.out_of_space().await, [lab.members["d"].id]);

    lab.stop_coordinators().await;
    lab.start_coordinator("one").await;
    until("it is disarmed", async || lab.cli(&["defrag", "--yes"]).await.code == 0).await;
    works_again(&lab).await;
}

#[tokio::test]
async fn a_single_voter_recovers_too() {
    let lab = Lab::start(Setup { voters: vec!["a"], ..setup(&AUTOMATIC) }).await;
    let stock = lab.stock(4 * MIB).await;
    lab.fill().await;
    works_again(&lab).await;
    assert_eq!(lab.defragmenting.order(), "a");
    lab.has_stock(stock).await;
}

#[tokio::test]
async fn a_member_that_dies_in_its_turn_holds_the_rest_until_it_is_back() {
    let mut lab = Lab::start(setup(&AUTOMATIC)).await;
    let (stock, ledger) = (lab.stock(8 * MIB).await, Ledger::open(&lab, Default::default()).await);
    lab.defragmenting.stretch(Duration::from_hours(1));
    lab.fill().await;
    let busy = eventually("it begins", async || Some(lab.defragmenting.order()).filter(|it| !it.is_empty())).await;
    lab.kill_member(&busy);
    lab.defragmenting.stretch(Duration::ZERO);

    lab.status_when("it waits", |status| status.recovery.as_ref().is_some_and(|it| !it.holds.is_empty())).await;
    leaderless(&lab).await;
    assert_eq!(lab.defragmenting.order(), busy);
    lab.restart_member(&busy).await;
    // The defragmentation may be what killed it, so only a person tries again.
    until("it is asked for", async || lab.paste("kubectl muster defrag", &["--yes"]).await.code == 0).await;
    works_again(&lab).await;
    ledger.has_lost_nothing(&lab).await;
    lab.has_stock(stock).await;
}

#[tokio::test]
async fn the_standby_takes_over_from_a_leader_that_dies_on_the_way() {
    let mut lab = Lab::start(setup(&AUTOMATIC)).await;
    let (stock, ledger) = (lab.stock(8 * MIB).await, Ledger::open(&lab, Default::default()).await);
    let leader = lab.leader().await;
    lab.defragmenting.stretch(Duration::from_hours(1));
    lab.fill().await;
    until("it begins", async || !lab.defragmenting.order().is_empty()).await;
    lab.coordinators.remove(&leader);
    lab.defragmenting.stretch(Duration::ZERO);

    let ended = async || lab.out_of_space().await.is_empty().then_some(());
    wait::within(Duration::from_mins(3), "the standby has recovered it", ended).await;
    works_again(&lab).await;
    assert!(lab.defragmenting.order().ends_with(" a"));
    ledger.has_lost_nothing(&lab).await;
    lab.has_stock(stock).await;
}

/// etcd can fill up after a replica has won the Lease and before it has placed its token.
#[tokio::test]
async fn requests_reach_the_replica_with_the_token_even_if_the_lease_names_another() {
    let lab = Lab::start(setup(&AUTOMATIC)).await;
    let (leader, standby) = (lab.leader().await, lab.standby().await);
    let passed_on = serde_json::json!({
        "metadata": { "annotations": { "etcd-muster.dev/address": lab.url(&standby) } },
        "spec": { "holderIdentity": "next", "leaseDurationSeconds": 3600 },
    });
    lab.kubectl(&["patch", "lease", "muster", "--namespace", NAMESPACE, "--type=merge", "-p", &passed_on.to_string()])
        .await
        .ok();
    lab.defragmenting.stretch(Duration::from_hours(1));
    lab.fill().await;
    until("it begins", async || !lab.defragmenting.order().is_empty()).await;

    let through_standby = lab.operator(&standby).await;
    until("the replica that is recovering etcd answers", async || {
        let answer = through_standby.clone().get_status(GetStatusRequest::default()).await;
        answer.ok().and_then(|it| it.into_inner().status?.answered_by).is_some_and(|it| it.identity == leader)
    })
    .await;
}

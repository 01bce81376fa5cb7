//! Many deletions that are one mistake, however they reach muster.

use std::time::Duration;

use muster_lab::{clock::WallClock, path::API, *};
use tokio::time::sleep;

#[tokio::test]
async fn a_batch_is_still_one_when_the_path_to_the_api_stalls_after_its_first_deletion() {
    let lab = Lab::start(Setup { relayed: true, ..Setup::default() }.without_etcds_own_check()).await;
    lab.settled().await;
    // Straight after a renewal, so that the leader's term outlasts the stall.
    lab.renewals(1).await;
    lab.delete_node("c").await;
    until("the first deletion is on record", async || {
        lab.value("muster/v1/records/cluster").await.is_some_and(|record| record.contains("NodeDeleted"))
    })
    .await;
    lab.paths.stall(API);
    lab.delete_node("b").await;
    lab.delete_node("a").await;
    sleep(Duration::from_secs(3)).await;
    lab.paths.heal(API);

    for node in ["c", "b", "a"] {
        lab.spared(node, "MassDeletion").await;
    }
    assert_eq!(lab.roll().await, "a b c");
}

async fn restart_under(clock: &WallClock, lab: &mut Lab) {
    lab.stop_coordinators().await;
    let process = Process::spawn(clock.govern(&mut lab.coordinator_command("one")), lab.path("coordinator-one.log"));
    lab.coordinators.insert("one".to_owned(), process);
    lab.settled_when("every agent has reported", |status| status.agents.len() == lab.agents.len()).await;
    assert!(clock.governs(&lab.coordinators["one"]));
}

#[tokio::test]
async fn a_loop_of_deletions_stops_at_two_though_the_wall_clock_jumps() {
    let clock = WallClock::build().await;
    let mut lab = Lab::start(Setup::flags(&["--live-member-delay=500ms"]).without_etcds_own_check()).await;
    restart_under(&clock, &mut lab).await;
    lab.delete_node("c").await;
    lab.gone("c").await;
    lab.kill_node("c");
    lab.settled().await;

    clock.set_ahead(Duration::from_secs(11 * 60)).await;
    lab.delete_node("b").await;
    lab.spared("b", "MassDeletion").await;

    // The next leader has only the records, whose times are from before the jump.
    lab.take_back("b").await;
    restart_under(&clock, &mut lab).await;
    lab.delete_node("b").await;
    lab.spared("b", "MassDeletion").await;
    assert_eq!(lab.roll().await, "a b");
}

async fn keep_cancels_an_unseen_deletion(whom: &str) {
    let lab = Lab::start(Setup { relayed: true, ..Setup::flags(&["--hold-live-members"]) }).await;
    lab.settled().await;
    lab.renewals(1).await;
    lab.paths.stall(API);
    lab.delete_node("c").await;
    let keep = ["keep", whom];
    let heal = async {
        sleep(Duration::from_secs(1)).await;
        lab.paths.heal(API);
    };
    let (kept, ()) = tokio::join!(lab.cli(&keep), heal);
    kept.exits(0).says("stays in etcd");
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn keep_cancels_a_deletion_that_the_watch_has_yet_to_show() {
    keep_cancels_an_unseen_deletion("c").await;
}

#[tokio::test]
async fn keep_all_cancels_a_deletion_that_the_watch_has_yet_to_show() {
    keep_cancels_an_unseen_deletion("--all").await;
}

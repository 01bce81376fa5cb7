//! A member or a recorder stalls just as muster looks at it.

use std::time::Duration;

use muster_lab::{disks::TRUE_VALUE, *};
use tokio::time::sleep;

/// Longer than a probe may take.
const STALL: Duration = Duration::from_millis(2500);

/// Runs a command, and wakes a paused process a while after it has begun.
async fn while_stalled(process: &Process, command: impl Future<Output = Output>) -> Output {
    let wake = async {
        sleep(STALL).await;
        process.resume();
    };
    tokio::join!(command, wake).0
}

#[tokio::test]
async fn a_direct_change_waits_until_the_voter_is_steady() {
    let lab = Lab::bare(Setup { etcd: "etcd-fixed", ..Setup::default() }).await;
    for words in [&["defrag", "--yes"][..], &["remove", "--id", &lab.hex("c"), "--yes"]] {
        lab.member("b").pause();
        while_stalled(lab.member("b"), lab.directly("a", words)).await.exits(0);
    }
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn a_direct_save_still_finds_that_its_source_has_diverged() {
    let mut lab = Lab::bare(Setup { etcd: "etcd-fixed", ..Setup::default() }).await;
    lab.flip_a_value("c", "precious").await;
    lab.make_etcd_leader("a").await;
    let file = lab.path("saved.db");
    let save = ["snapshot", "save", file.to_str().unwrap()];
    lab.member("b").pause();
    while_stalled(lab.member("b"), lab.directly("c", &save)).await.exits(0);
    assert!(std::fs::read(&file).unwrap().windows(TRUE_VALUE.len()).any(|it| it == TRUE_VALUE.as_bytes()));
}

#[tokio::test]
async fn undelete_waits_for_the_recorder() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    let recorder = lab.start_recording().await;
    recorder.pause();
    lab.run("create configmap settings").await;
    lab.run("delete configmap settings").await;
    while_stalled(&recorder, lab.undelete(&["cm/settings", "-y"])).await.exits(0).says("Put back 1 object.");
}

#[tokio::test]
async fn no_member_is_paused_if_another_dies_during_the_last_look() {
    let setup = Setup { etcd: "etcd-fixed", proxied: true, ..Setup::flags(&["--steady-delay=0s"]) };
    let mut lab = Lab::start(setup).await;
    lab.fragment(12 * space::MIB).await;
    // Pages are read often only while the connections are new.
    lab.renewals(3).await;
    lab.defragmenting.hold_pages(true);
    let mut command = Process::spawn(&mut lab.cli_command(&["defrag", "b", "--yes"]), lab.path("defrag.log"));
    until("muster takes its last look", async || lab.defragmenting.holds_page_of("b")).await;
    lab.kill_member("c");
    lab.seen_healthy("c", false).await;
    lab.defragmenting.hold_pages(false);
    assert_eq!(command.exit_code().await, Some(3), "{}", command.log());
    assert_eq!(lab.defragmenting.order(), "");
}

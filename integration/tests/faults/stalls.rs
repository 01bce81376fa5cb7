//! A member or a recorder stalls just as a command starts, so that the command's first look at it fails.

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

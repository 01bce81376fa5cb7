//! Defragmenting a member whose disk really has no room for a second copy.

use muster_lab::{disks::SmallDisk, shown::finding, space::MIB, *};
use muster_proto::v1::{Status, Verdict};

/// b's disk has room to grow to the quota, and none for a copy.
async fn cramped(etcd: &'static str, flags: &[&'static str]) -> (Lab, SmallDisk) {
    let flags = [flags, &["--steady-delay=1s"]].concat();
    let mut lab = Lab::start(Setup { etcd, ..Setup::flags(&flags) }.with_small_quota()).await;
    let disk = lab.move_to_small_disk("b").await;
    lab.stock(18 * MIB).await;
    // A burst of writes grows the file by more than its own size, and could reach the quota.
    until("the file has grown", async || {
        lab.litter(MIB / 4).await;
        lab.sizes("b").await.0 >= 26 * MIB
    })
    .await;
    lab.compact().await;
    disk.leave_free(12 * MIB);
    (lab, disk)
}

async fn is_stuck_on_b(lab: &Lab, words: &str) {
    let names_it = |status: &Status| {
        finding(status, "Alarm").is_some_and(|it| it.message.contains(words) && it.message.contains(&lab.hex("b")))
    };
    lab.status_when("the recovery stops at b's disk", names_it).await;
}

async fn recovers_with_room(lab: &mut Lab, disk: &SmallDisk) {
    assert!(lab.members.get_mut("b").unwrap().process.as_mut().unwrap().is_running());
    disk.empty();
    until("it recovers", async || lab.cli(&["defrag", "--yes"]).await.code == 0).await;
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
}

#[tokio::test]
async fn where_the_recorder_knows_the_room_it_is_not_tried() {
    let (mut lab, disk) = cramped("etcd-3.5", &["--defragment"]).await;
    let _recorder = lab.record_and_report("b", &lab.path("backup"), &[&flag("etcd-data-dir", &lab.members["b"].data)]);
    lab.status_when("the room is known", |status| status.members.iter().any(|it| it.disk_free_bytes.is_some())).await;
    until("a request is held", async || lab.cli(&["defrag", "b", "--yes"]).await.stdout.contains("NoRoom")).await;
    lab.fill().await;
    is_stuck_on_b(&lab, "free, and defragmenting it needs").await;
    recovers_with_room(&mut lab, &disk).await;
}

#[tokio::test]
async fn a_member_that_it_has_crashed_is_not_crashed_again() {
    let (mut lab, disk) = cramped("etcd-3.5", &["--defragment"]).await;
    lab.fill().await;
    lab.members.get_mut("b").unwrap().process.as_mut().unwrap().exit_code().await;
    // etcd leaves the half-written copy behind, and needs some room to start.
    std::fs::read_dir(lab.members["b"].data.join("member/snap")).unwrap().flatten().for_each(|file| {
        if file.file_name().to_string_lossy().starts_with("db.tmp") {
            std::fs::remove_file(file.path()).unwrap();
        }
    });
    lab.restart_member("b").await;
    // It may or may not have given its error before it died, and either way the disk is named.
    is_stuck_on_b(&lab, "its disk is").await;
    lab.status_when("nobody leads", |status| status.leader.is_none()).await;
    recovers_with_room(&mut lab, &disk).await;
}

#[tokio::test]
async fn the_cause_of_a_routine_failure_stays_in_status() {
    let (mut lab, disk) = cramped("etcd-fixed", &[]).await;
    until("it fails", async || lab.cli(&["defrag", "b", "--yes"]).await.stdout.contains("INCOMPLETE")).await;
    lab.stop_coordinators().await;
    lab.start_coordinator("one").await;
    assert!(lab.finding("DiskFull", "b").await.message.contains("its disk was full"));
    assert_eq!(lab.metric("one", "muster_findings{kind=\"DiskFull\"}").await, Some(1.0));
    recovers_with_room(&mut lab, &disk).await;
}
